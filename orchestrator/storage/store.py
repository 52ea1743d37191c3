"""Writes a sweep's output folder. Only the driver does, and only while it holds the folder's lock.

A trial's folder is named by its identity, so changed settings never touch an earlier result. Its record is
written last: a trial without one is unfinished, whatever else its folder holds.
"""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from filelock import FileLock, Timeout

from data_pipeline.atomic import PARTIAL, replacing, write_atomically
from data_pipeline.dataset import Dataset
from data_pipeline.load import damaged_file
from data_pipeline.ownership import set_aside
from orchestrator import results
from orchestrator.errors import UserError
from orchestrator.results import CURVE, PLAN, RANKS, RECORD, RUNNING, WEIGHTS, versioned
from orchestrator.storage.layout import (
    CONFIG,
    LOCKS,
    SUMMARIES,
    TABLES,
    TRACEBACK,
    check_is_output,
    config_text,
    is_identity,
    summaries,
)
from orchestrator.storage.repair import is_sound, repair_plan, repair_trials
from orchestrator.training.records import Epoch, Finished


@contextmanager
def open_store(folder: Path, config: Path | None = None) -> Iterator["Store"]:
    """Refuses a folder in which anything of the user's is in the way. `config` is the file that is run."""
    if folder.is_file():
        raise UserError(f"{folder} is a file, and a sweep's output is a folder. Choose another --output.")
    is_input = config is not None and config.resolve() == (folder / CONFIG).resolve()
    repaired = repair_plan(folder)
    check_is_output(folder)
    summaries(folder).check([*TABLES, *([] if is_input else [CONFIG])])
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCKS[0])
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another sweep is running on {folder}. Wait for it, stop it, or choose another --output."
        ) from None
    try:
        store = Store(folder, writes_config=not is_input)
        store.repaired += [*repaired, *repair_trials(folder)]
        try:
            yield store
        finally:
            store.mark_all_idle()
            for unclaimed in folder.glob(f"trials/.{'[0-9a-f]' * 32}{PARTIAL}"):
                unclaimed.unlink(missing_ok=True)
    finally:
        lock.release()


class Store:
    def __init__(self, folder: Path, writes_config: bool = True) -> None:
        self.folder, self._writes_config = folder, writes_config
        self.plan = results.read_plan(folder)
        self.repaired: list[Path] = []
        """Files that were found damaged or missing, and are to be made again."""
        (folder / "trials").mkdir(exist_ok=True)
        self._written_config = None
        self.mark_all_idle()

    def keep_data(self, prepared: Path, data: Dataset) -> None:
        """Keeps the prepared set, so that the output stays usable when the cache is gone. It is a copy, since
        a write through a link would change the cache."""
        kept = results.data_folder(self.folder, data.manifest)
        if kept.exists() and (damaged := damaged_file(kept)):
            self._set_aside(kept, damaged)
        if not kept.exists():
            with replacing(kept) as new:
                shutil.copytree(prepared, new, copy_function=shutil.copyfile)
        self.keep_held_out(data)

    def keep_held_out(self, data: Dataset) -> None:
        path = results.held_out_file(self.folder, data.manifest)
        if is_sound(path):
            return
        if path.exists():
            self._set_aside(path, path)
        user_events = np.bincount(data.train.user, minlength=data.n_users).astype(np.int32)
        item_events = np.bincount(data.train.item, minlength=data.n_items).astype(np.int32)
        arrays: dict[str, np.ndarray] = {}
        for split, events in (("val", data.val), ("test", data.test)):
            held = results.HeldOut(
                events.user, events.item, user_events[events.user], item_events[events.item], events.basket
            )
            own = {name: array for name, array in vars(held).items() if array is not None}
            arrays |= {f"{split}.{name}": np.ascontiguousarray(array) for name, array in own.items()}
        write_atomically(path, safetensors.numpy.save(arrays))

    def write_plan(self, plan: dict[str, Any]) -> None:
        """`plan` has the fields of `results.Sweep` but `folder` and `id`. Its `trials` and `candidates` are
        mappings of `variant`, `seed`, `identity` and, for a candidate, `params`."""
        plan = {"id": self.plan["id"] if self.plan else uuid.uuid4().hex, **plan}
        if self.plan and not trial_keys(self.plan) <= trial_keys(plan):
            self._retire_summaries()
        # A search writes its plan for each candidate.
        if self._writes_config and plan["config"] != self._written_config:
            summaries(self.folder).write({CONFIG: config_text(plan["config"])})
            self._written_config = plan["config"]
        write_atomically(self.folder / PLAN, versioned(plan))
        self.plan = plan

    def _retire_summaries(self) -> None:
        """Moves aside the tables and report of a plan whose trials the new one no longer lists."""
        earlier = self.folder / "earlier"
        numbers = [int(path.name) for path in earlier.glob("*") if path.name.isdecimal()]
        target = earlier / str(max(numbers, default=0) + 1)
        target.mkdir(parents=True)
        shutil.copyfile(self.folder / PLAN, target / PLAN)
        for name in SUMMARIES:
            if (self.folder / name).exists() and (self._writes_config or name != CONFIG):
                (self.folder / name).replace(target / name)
        self._written_config = None

    def _set_aside(self, path: Path, damaged: Path) -> None:
        self.repaired.append(damaged)
        set_aside(self.folder, path.relative_to(self.folder).as_posix())

    def trial(self, identity: str) -> Path:
        return results.trial_folder(self.folder, identity)

    def record(self, identity: str) -> dict[str, Any] | None:
        return results.read_record(self.trial(identity))

    def checkpoint_epoch(self, identity: str) -> int:
        """The epoch from which the trial can go on: that of its latest sound checkpoint, or 0."""
        checkpoints = self._checkpoints(identity)
        return next((epoch for epoch in sorted(checkpoints, reverse=True) if is_sound(checkpoints[epoch])), 0)

    def checkpoint(self, identity: str, epoch: int) -> Path:
        return self._checkpoints(identity)[epoch].absolute()  # A worker has another working folder.

    def begin(self, identity: str, epoch: int = 0) -> None:
        """Marks the trial as running from `epoch`, and forgets what an earlier attempt did after it."""
        folder = self.trial(identity)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / RUNNING).write_text(str(os.getpid()))
        for stale in (folder / RECORD, folder / TRACEBACK, *folder.glob(f"*{PARTIAL}")):
            stale.unlink(missing_ok=True)
        self._drop_checkpoints(identity, keep=epoch)
        if (folder / CURVE).exists():
            write_atomically(folder / CURVE, "".join(map(_line, results.read_curve(folder)[:epoch])))

    def add_epoch(self, identity: str, epoch: Epoch) -> None:
        with (self.trial(identity) / CURVE).open("a") as file:
            file.write(_line({"epoch": epoch.epoch, **epoch.values}))

    def add_checkpoint(self, identity: str, epoch: int, checkpoint: Path | bytes) -> None:
        """A file is moved."""
        self._flush_curve(identity)
        with replacing(self.trial(identity) / f"checkpoint-{epoch}.safetensors") as new:
            if isinstance(checkpoint, Path):
                checkpoint.rename(new)
            else:
                new.write_bytes(checkpoint)
        self._drop_checkpoints(identity, keep=epoch)

    def finish(self, identity: str, outcome: Finished, model: bool = True) -> None:
        """Without `model`, only the figures are kept, and no weights or ranks."""
        if model:
            arrays = outcome.ranks | outcome.details
            ranks = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
            write_atomically(self.trial(identity) / WEIGHTS, outcome.weights)
            write_atomically(self.trial(identity) / RANKS, safetensors.numpy.save(ranks))
        figures = {
            key: value
            for key, value in vars(outcome).items()
            if key not in ("seed", "ranks", "details", "weights")
        }
        self.end(identity, "done", **figures)

    def fail(self, identity: str, cause: str, traceback: str = "") -> None:
        """The checkpoint stays: the next run tries the trial again from there."""
        self.trial(identity).mkdir(parents=True, exist_ok=True)
        if traceback:
            write_atomically(self.trial(identity) / TRACEBACK, traceback)
        self.end(identity, "failed", cause=cause)

    def end(self, identity: str, status: results.Status, **fields: Any) -> None:
        self._flush_curve(identity)
        write_atomically(self.trial(identity) / RECORD, versioned({"status": status, **fields}))
        if status != "failed":
            self._drop_checkpoints(identity)
        self.mark_idle(identity)

    def mark_idle(self, identity: str) -> None:
        (self.trial(identity) / RUNNING).unlink(missing_ok=True)

    def mark_all_idle(self) -> None:
        for marker in self.folder.glob(f"trials/*/{RUNNING}"):
            if is_identity(marker.parent.name):
                marker.unlink()

    def _checkpoints(self, identity: str) -> dict[int, Path]:
        paths = self.trial(identity).glob("checkpoint-*.safetensors")
        return {int(epoch): path for path in paths if (epoch := path.stem.partition("-")[2]).isdecimal()}

    def _drop_checkpoints(self, identity: str, keep: int = 0) -> None:
        for epoch, path in self._checkpoints(identity).items():
            if epoch != keep:
                path.unlink()

    def _flush_curve(self, identity: str) -> None:
        """After a power cut, a checkpoint or record must not be ahead of its curve."""
        with (self.trial(identity) / CURVE).open("a") as file:
            os.fsync(file.fileno())


def _line(row: dict[str, float]) -> str:
    return json.dumps(row, default=np.generic.item) + "\n"


def trial_keys(plan: dict[str, Any]) -> set[tuple[str, int, str]]:
    return {(each["variant"], each["seed"], each["identity"]) for each in plan["trials"] + plan["candidates"]}
