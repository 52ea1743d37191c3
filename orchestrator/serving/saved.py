"""A finished model as one JSON and one safetensors file. Reading them executes nothing."""

from pathlib import Path

import safetensors.torch
import torch

from data_pipeline.load import Labels
from models.scorers import VectorScorer
from orchestrator.errors import UserError
from orchestrator.results import read_versioned
from orchestrator.serving.recommender import Log, Recommender
from orchestrator.training.settings import TrialSettings
from orchestrator.training.stack import Tensors, make_scorer, prefixed

CPU = torch.device("cpu")
RECORD, TENSORS = "model.json", "model.safetensors"
REMEDY = "Export the model again."


def write_saved(model: Recommender, folder: Path) -> None:
    from orchestrator.store import versioned

    tensors = {f"log/{name}": torch.from_numpy(array.copy()) for name, array in model.log._asdict().items()}
    if isinstance(scorer := model.scorer, VectorScorer):
        tensors |= {"vectors": scorer.vectors, "targets": scorer.targets, "users": model.user_vectors()}
        tensors |= prefixed("network/query.", scorer.query.state_dict())
    record = {
        "description": model.description,
        "settings": model.settings.model_dump(mode="json"),
        "repeats": model.repeats,
        "labels": model.labels._asdict(),
    }
    folder.mkdir()
    (folder / RECORD).write_text(versioned(record))
    (folder / TENSORS).write_bytes(safetensors.torch.save(tensors))


def read_saved(folder: Path) -> Recommender:
    record, tensors = read_versioned(folder / RECORD, REMEDY), read_tensors(folder / TENSORS, REMEDY)
    if record is None:
        raise UserError(f"{folder / RECORD} is missing. {REMEDY}")
    settings, scorer = TrialSettings.model_validate(record["settings"]), None
    if not settings.deterministic:
        query = make_scorer(settings, tensors, CPU).query
        scorer = VectorScorer(tensors["vectors"], tensors["targets"], query, settings.query.window)
    labels, log = Labels(**record["labels"]), Log(*(tensors[f"log/{name}"].numpy() for name in Log._fields))
    return Recommender(
        settings, labels, log, record["repeats"], scorer, record["description"], tensors.get("users")
    )


def read_tensors(path: Path, remedy: str) -> Tensors:
    """Copies them into memory, so that a later export over this one does not touch a model in use."""
    try:
        return safetensors.torch.load(path.read_bytes())
    except (FileNotFoundError, safetensors.SafetensorError):
        raise UserError(f"{path} is missing or damaged. {remedy}") from None
