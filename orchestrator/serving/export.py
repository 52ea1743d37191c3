"""Writes a model for use elsewhere: its vectors as Parquet, and an MLflow model."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from torch import Tensor

from models.scorers import VectorScorer
from orchestrator.errors import UserError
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
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        scratch = Path(name)
        write_saved(model, scratch / SAVED.name)
        if isinstance(model.scorer, VectorScorer):
            _write_items(model, scratch / ITEMS)
            _write_users(model, scratch / USERS)
        os.environ.update(environment(), MLFLOW_UV_AUTO_DETECT="false")
        from orchestrator.serving.pyfunc import save

        save(scratch / SAVED.name, scratch / MODEL, model.description)
        for entry in (MODEL, ITEMS, USERS):
            if (folder / entry).exists():
                (folder / entry).rename(scratch / f"earlier-{entry}")
            if (scratch / entry).exists():
                (scratch / entry).rename(folder / entry)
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
    log, ids, vectors = model.log, pa.array(model.labels.items), model.user_vectors()

    def table(rows: slice) -> pa.Table:
        first = log.first[rows]
        length = (log.end[rows] - first) * (not model.repeats)
        bounds = np.r_[0, length.cumsum()]
        seen = log.items[np.repeat(first - bounds[:-1], length) + np.arange(bounds[-1])]
        exclude = pa.ListArray.from_arrays(bounds, ids.take(seen))
        users = pa.array(model.labels.users[rows], pa.string())
        return pa.table({"id": users, "vector": _column(vectors[rows]), "exclude": exclude})

    with pq.ParquetWriter(path, table(slice(1)).schema) as writer:
        for start in range(0, len(vectors), USERS_PER_GROUP):
            writer.write_table(table(slice(start, start + USERS_PER_GROUP)))


def _column(rows: Tensor) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.numpy().ravel(), rows.shape[1])
