"""A finished model as one JSON and one safetensors file, with the source of a user's own beside them."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from data_pipeline.dataset import Dataset, Feature, Numbers, Tokens
from data_pipeline.load import Labels
from models.base import Tensors
from models.vectors import VectorScorer
from orchestrator.errors import UserError
from orchestrator.evaluation.timelines import Timelines, training_data
from orchestrator.plugins.importing import make_ready_from
from orchestrator.plugins.source import source_files
from orchestrator.results import Damaged, read_versioned, versioned
from orchestrator.serving.recommender import Fitted, Recommender
from orchestrator.training.settings import TrialSettings

RECORD, TENSORS, SOURCE = "model.json", "model.safetensors", "source"
REMEDY = "Export the model again."
OURS = "log/", "column/"
"""Every other tensor is the model's."""


def write_saved(model: Recommender, folder: Path) -> None:
    settings, data, weights, source = model.fitted
    parts: dict[str, Any] = {"log": model.log._asdict()}
    if settings.traits.user_code:
        for role, columns in ("item", data.item_features), ("user", data.user_features):
            parts |= {f"column/{role}/{n}": vars(each) for n, each in enumerate(columns.values())}
    tensors, plain = dict(settings.model.exported(weights)), {}
    for prefix, fields in parts.items():
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        tensors |= {f"{prefix}/{name}": torch.from_numpy(array.copy()) for name, array in arrays.items()}
        plain[prefix] = {name: value for name, value in fields.items() if name not in arrays}
    if isinstance(model.scorer, VectorScorer):
        tensors["users"] = model.user_vectors()
    record = {
        "description": model.description,
        "settings": settings.stored(),
        "repeats": model.repeats,
        "labels": model.labels._asdict(),
        "parts": plain,
        "user_code": settings.traits.user_code,
    }
    folder.mkdir()
    (folder / RECORD).write_text(versioned(record))
    (folder / TENSORS).write_bytes(safetensors.torch.save(tensors))
    for name, file in source.items():
        (folder / SOURCE / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / SOURCE / name)


def read_saved(folder: Path) -> Recommender:
    record, tensors = read_versioned(folder / RECORD, REMEDY), read_tensors(folder / TENSORS, REMEDY)
    if record is None:
        raise Damaged(folder / RECORD, REMEDY)
    settings, labels, source = TrialSettings.from_stored(record["settings"]), Labels(**record["labels"]), {}
    if record.get("user_code"):
        try:
            make_ready_from(settings, (folder / SOURCE).resolve())
        except ValueError as error:
            raise UserError(f"{folder}: {error}") from None
        source = source_files(settings.plugins, [folder / SOURCE])
    parts = record.get("parts", {"log": {}})
    for key in [key for key in tensors if key.startswith(OURS)]:
        prefix, _, name = key.rpartition("/")
        parts[prefix][name] = tensors.pop(key).numpy()
    log = Timelines(**parts["log"])
    events = log.events()
    train = events[np.arange(len(events)) < log.trained[events.user]]
    columns = _columns(parts, "item"), _columns(parts, "user")
    data = Dataset(
        len(labels.users), len(labels.items), train, train[:0], train[:0], *columns, record["repeats"], {}
    )
    return Recommender(
        Fitted(settings, training_data(data), tensors, source), labels, log, record["description"]
    )


def _columns(parts: dict[str, dict[str, Any]], role: str) -> tuple[Feature, ...]:
    own = (fields for prefix, fields in parts.items() if prefix.startswith(f"column/{role}/"))
    return tuple(Tokens(**fields) if "token" in fields else Numbers(**fields) for fields in own)


def read_tensors(path: Path, *remedy: str) -> Tensors:
    """Copies them into memory, so that a later export over this one does not touch a model in use."""
    try:
        return safetensors.torch.load(path.read_bytes())
    except (FileNotFoundError, safetensors.SafetensorError):
        raise Damaged(path, *remedy) from None
