"""Writes a model for use elsewhere: its vectors as Parquet, and an MLflow model."""

import os
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from torch import Tensor

from data_pipeline.atomic import scratch_beside
from data_pipeline.ownership import Owned, parquet_columns, read_ledger, starts_with
from models.vectors import VectorScorer
from orchestrator.errors import UserError
from orchestrator.packages import PACKAGES
from orchestrator.plugins.source import distributions, in_main
from orchestrator.serving.loading import SAVED
from orchestrator.serving.recommender import Recommender
from orchestrator.serving.saved import RECORD, TENSORS, write_saved
from orchestrator.tracking.backend.location import environment

ITEMS, USERS, MODEL = "items.parquet", "users.parquet", SAVED.parts[0]
_OF_MODEL = "conda.yaml", "python_env.yaml", "requirements.txt", "MLmodel"
FILES = (
    ITEMS,
    USERS,
    *((SAVED / name).as_posix() for name in (RECORD, TENSORS)),
    *(f"{MODEL}/{name}" for name in _OF_MODEL),
)
USERS_PER_GROUP = 1 << 15


def export_model(model: Recommender, folder: str | Path) -> list[Path]:
    """Returns what it wrote. An earlier export is replaced once the new one is complete. Other files stay."""
    folder = Path(folder)
    owned = check_output(folder)
    own = model.settings.plugins if model.settings.traits.user_code else ()
    for plugin in filter(in_main, own):
        raise UserError(f"{plugin} is a class of this script or notebook. To export it, move it to a module.")
    os.environ.update(environment(), MLFLOW_UV_AUTO_DETECT="false")
    from orchestrator.serving.pyfunc import save

    needs = distributions(own, model.fitted.source.values()) | {"cloudpickle"} if own else set()
    with scratch_beside(folder / MODEL) as made, scratch_beside(folder / MODEL) as scratch:
        made.mkdir()
        scratch.mkdir()
        write_saved(model, scratch / SAVED.name)
        save(scratch / SAVED.name, made / MODEL, model.description, needs)
        if isinstance(model.scorer, VectorScorer):
            _write_items(model, made / ITEMS)
            _write_users(model, made / USERS)
        owned.take_over(made, last=f"{SAVED.as_posix()}/{RECORD}", tops=(ITEMS, USERS, MODEL))
    return [folder / entry for entry in (ITEMS, USERS, MODEL) if (folder / entry).exists()]


def check_output(folder: Path) -> Owned:
    def looks_ours(name: str) -> bool:
        return unrecorded and (
            name in FILES or name.startswith(tuple(f"{MODEL}/code/{each}/" for each in PACKAGES))
        )

    record = folder / SAVED / RECORD
    is_export = record.is_file() and starts_with(record, b'{\n "format_version"')
    unrecorded = is_export and FILES[-1] not in read_ledger(folder)
    owned = Owned(folder, looks_ours, UserError)
    owned.check([*FILES, *owned.recorded(MODEL)])
    if (folder / ITEMS).exists() and "vector" not in (parquet_columns(folder / ITEMS) or ["vector"]):
        raise UserError(
            f"{folder} holds prepared data, which an export would replace. Choose another --output."
        )
    return owned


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
