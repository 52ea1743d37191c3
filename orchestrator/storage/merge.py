"""Takes a copy of a sweep that ran elsewhere into a local output, losing no finished work on either side."""

from pathlib import Path

from data_pipeline.ownership import digest
from orchestrator.results import RECORD, data_folder, held_out_file
from orchestrator.storage.layout import SUMMARIES, is_work, summaries
from orchestrator.storage.store import Store, trial_keys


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
        if _is_further(other, store, trial.name):
            _replace_trial(trial, store.trial(trial.name))
    if other.plan is None:
        return
    # The plan is sent last, so only the data that it names is sure to be whole.
    for path_in in (data_folder, held_out_file):
        _move_if_new(*(path_in(folder, other.plan["manifest"]) for folder in (copy, store.folder)))
    for earlier in copy.glob("earlier/*"):
        _move_if_new(earlier, store.folder / "earlier" / earlier.name)
    if store.plan is None or not trial_keys(other.plan) <= trial_keys(store.plan):
        store.write_plan(other.plan | {"id": (store.plan or other.plan)["id"]})
        _take_summaries(copy, store.folder)


def _is_further(other: Store, store: Store, identity: str) -> bool:
    """A failed trial is tried again from its checkpoint, so it is only as far as that."""
    name = f"trials/{identity}"
    if is_settled(store, name):
        return False
    lead = other.checkpoint_epoch(identity) - store.checkpoint_epoch(identity)
    return is_settled(other, name) or lead > 0 or (lead == 0 and other.record(identity) is not None)


def _replace_trial(source: Path, target: Path) -> None:
    for path in _trial_files(target)[::-1]:
        path.unlink()
    for path in _trial_files(source):
        _move_if_new(path, target / path.name)


def _trial_files(trial: Path) -> list[Path]:
    """Ours alone. A checkpoint vouches for the curve, and the record for all, so they come last."""
    paths = [path for path in trial.glob("*") if is_work(f"trials/{trial.name}/{path.name}")]
    return sorted(paths, key=lambda path: (path.name == RECORD, path.name.startswith("checkpoint-")))


def _take_summaries(copy: Path, folder: Path) -> None:
    new = [name for name in SUMMARIES if (copy / name).exists() and not (folder / name).exists()]
    summaries(folder).record({name: digest(copy / name) for name in new})
    for name in new:
        (copy / name).replace(folder / name)


def _move_if_new(source: Path, target: Path) -> None:
    if source.exists() and not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
