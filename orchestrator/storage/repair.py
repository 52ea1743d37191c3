"""Finds the files of an output that are cut short or missing, and clears the way for making them again.

Nothing is deleted: what is damaged is set aside.
"""

from collections.abc import Iterator
from pathlib import Path

import safetensors

from data_pipeline.ownership import read_ledger, set_aside
from orchestrator.results import (
    CURVE,
    PLAN,
    RANKS,
    WEIGHTS,
    Damaged,
    read_curve,
    read_plan,
    read_record,
)
from orchestrator.storage.layout import CONFIG, is_identity


def is_sound(tensors: Path) -> bool:
    try:
        with safetensors.safe_open(tensors, "numpy"):
            return True
    except (safetensors.SafetensorError, FileNotFoundError):
        return False


def repair_plan(folder: Path) -> list[Path]:
    """Where no ledger shows that a sweep has run, a file of that name may be the user's."""
    try:
        read_plan(folder)
    except Damaged:
        if CONFIG not in read_ledger(folder):
            raise
        set_aside(folder, PLAN)
        return [folder / PLAN]
    return []


def repair_trials(folder: Path) -> Iterator[Path]:
    for trial in folder.glob("trials/*"):
        if is_identity(trial.name) and (damaged := _damaged_file(trial)):
            set_aside(folder, f"trials/{trial.name}")
            yield damaged


def _damaged_file(trial: Path) -> Path | None:
    try:
        record, epochs = read_record(trial) or {}, len(read_curve(trial))
    except Damaged as damage:
        return damage.path
    # Only a search's candidate ends without test figures, and it keeps no model.
    if any(name.startswith("test_") for name in record.get("metrics", ())):
        for path in (trial / name for name in (RANKS, WEIGHTS) if not is_sound(trial / name)):
            return path
    saved = (path.stem.partition("-")[2] for path in trial.glob("checkpoint-*.safetensors"))
    reached = [record.get("epochs") or 0, *(int(epoch) for epoch in saved if epoch.isdecimal())]
    return trial / CURVE if epochs < max(reached) else None
