"""Takes a copy of a sweep that ran elsewhere into a local output, losing no finished work on either side."""

import shutil
from pathlib import Path

from orchestrator.results import data_folder, held_out_file, read_record
from orchestrator.storage.store import SUMMARIES, Store, trial_keys


def is_settled(store: Store, name: str) -> bool:
    """Whether the file `name` belongs to a trial or data set that the store has in its final form."""
    top, *rest = name.split("/")
    if top == "trials" and rest:
        record = store.record(rest[0])
        return record is not None and record["status"] != "failed"
    return top == "data" and (store.folder / name).exists()


def absorb(store: Store, copy: Path) -> None:
    """Moves what is new in `copy`, which is on the same file system, into the store."""
    other = Store(copy)
    for trial in copy.glob("trials/*"):
        identity = trial.name
        further = read_record(trial) or other.checkpoint_epoch(identity) > store.checkpoint_epoch(identity)
        if further and not is_settled(store, f"trials/{identity}"):
            shutil.rmtree(store.trial(identity), ignore_errors=True)
            _move_if_new(trial, store.trial(identity))
    if other.plan is None:
        return
    # The plan is sent last, so only the data that it names is sure to be whole.
    for path_in in (data_folder, held_out_file):
        _move_if_new(*(path_in(folder, other.plan["manifest"]) for folder in (copy, store.folder)))
    for earlier in copy.glob("earlier/*"):
        _move_if_new(earlier, store.folder / "earlier" / earlier.name)
    if store.plan is None or not trial_keys(other.plan) <= trial_keys(store.plan):
        store.write_plan(other.plan | {"id": (store.plan or other.plan)["id"]})
        for name in SUMMARIES:
            _move_if_new(copy / name, store.folder / name)


def _move_if_new(source: Path, target: Path) -> None:
    if source.exists() and not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
