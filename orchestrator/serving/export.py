"""Writes a model for use elsewhere: its vectors as Parquet, and an MLflow model."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from torch import Tensor

from data_pipeline.atomic import replacing, scratch_beside
from models.vectors import VectorScorer
from orchestrator.errors import UserError
from orchestrator.plugins.source import distributions, in_main
from orchestrator.serving.loading import SAVED
from orchestrator.serving.recommender import Recommender
from orchestrator.serving.saved import write_saved
from orchestrator.tracking.location import environment

ITEMS, USERS, MODEL = "items.parquet", "users.parquet", SAVED.parts[0]
USERS_PER_GROUP = 1 << 15


def export_model(model: Recommender, folder: str | Path) -> list[Path]:
    """Returns what it wrote. An earlier export is replaced only once the new one is complete."""
    folder = Path(folder)
    check_output(folder)
    own = model.settings.plugins if model.settings.traits.user_code else ()
    for plugin in filter(in_main, own):
        raise UserError(f"{plugin} is a class of this script or notebook. To export it, move it to a module.")
    os.environ.update(environment(), MLFLOW_UV_AUTO_DETECT="false")
    from orchestrator.serving.pyfunc import save

    vectors = isinstance(model.scorer, VectorScorer)
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_beside(folder / MODEL))
        scratch.mkdir()
        write_saved(model, scratch / SAVED.name)
        if vectors:
            _write_items(model, stack.enter_context(replacing(folder / ITEMS)))
            _write_users(model, stack.enter_context(replacing(folder / USERS)))
        needs = distributions(own, model.fitted.source.values()) | {"cloudpickle"} if own else set()
        save(scratch / SAVED.name, stack.enter_context(replacing(folder / MODEL)), model.description, needs)
    for entry in () if vectors else (ITEMS, USERS):
        (folder / entry).unlink(missing_ok=True)
    return [folder / entry for entry in (ITEMS, USERS, MODEL) if (folder / entry).exists()]


def check_output(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, and an export is a folder. Choose another --output.")
    for entry in () if (folder / SAVED).is_dir() else (ITEMS, USERS, MODEL):
        if (folder / entry).exists():
            raise UserError(
                f"{folder} is not an export, and its {entry} would be overwritten. Choose another --output."
            )


def _write_items(model: Recommender, path: Path) -> None:
    scorer, likeness = model.scorer, model.likeness
    assert isinstance(scorer, VectorScorer) and isinstance(likeness, VectorScorer)
    columns = {"id": model.labels.items, "title": model.labels.titles}
    vectors = {"vector": _column(scorer.targets), "similarity_vector": _column(likeness.vectors)}
    pq.write_table(pa.table(columns | vectors), path)


def _write_users(model: Recommender, path: Path) -> None:
    ids, vectors = pa.array(model.labels.items), model.user_vectors()

    def table(rows: slice) -> pa.Table:
        asked = model.everyone[rows]
        bounds, seen = (replace(asked, end=asked.first) if model.repeats else asked).bags()
        exclude = pa.ListArray.from_arrays(bounds, ids.take(seen))
        users = pa.array(model.labels.users[rows], pa.string())
        return pa.table({"id": users, "vector": _column(vectors[rows]), "exclude": exclude})

    with pq.ParquetWriter(path, table(slice(1)).schema) as writer:
        for start in range(0, len(vectors), USERS_PER_GROUP):
            writer.write_table(table(slice(start, start + USERS_PER_GROUP)))


def _column(rows: Tensor) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.numpy().ravel(), rows.shape[1])
