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
import yaml
from filelock import FileLock, Timeout

from data_pipeline.atomic import PARTIAL, replacing, write_atomically
from data_pipeline.dataset import Dataset
from orchestrator import results
from orchestrator.errors import UserError
from orchestrator.results import CURVE, PLAN, RANKS, RECORD, RUNNING, WEIGHTS, versioned
from orchestrator.training.records import Epoch, Finished

LOCK = ".lock"
SUMMARIES = (
    "config.yaml",
    "results.csv",
    "results.parquet",
    "curves.parquet",
    "search.csv",
    "report.html",
)
TRACEBACK = "traceback.txt"


@contextmanager
def open_store(folder: Path) -> Iterator["Store"]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another sweep is running on {folder}. Wait for it, stop it, or choose another --output."
        ) from None
    try:
        store = Store(folder)
        try:
            yield store
        finally:
            store.mark_all_idle()
    finally:
        lock.release()


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan = results.read_plan(folder)
        if self.plan is None and not (folder / "trials").exists():
            for name in SUMMARIES:
                if (folder / name).exists():
                    raise UserError(
                        f"{folder} is not a sweep's output, and its {name} would be overwritten. "
                        "Choose another --output."
                    )
        (folder / "trials").mkdir(exist_ok=True)
        self._written_config = None
        self.mark_all_idle()

    def keep_data(self, prepared: Path, data: Dataset) -> None:
        """Keeps the prepared set, so that the output stays usable when the cache is gone."""
        kept = results.data_folder(self.folder, data.manifest)
        if not kept.exists():
            with replacing(kept) as new:
                shutil.copytree(prepared, new, copy_function=_link)
        self.keep_held_out(data)

    def keep_held_out(self, data: Dataset) -> None:
        path = results.held_out_file(self.folder, data.manifest)
        if path.exists():
            return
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
        if plan["config"] != self._written_config:  # A search writes its plan for each candidate.
            config = yaml.safe_dump(plan["config"], sort_keys=False, allow_unicode=True)
            write_atomically(self.folder / "config.yaml", config)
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
            if (self.folder / name).exists():
                (self.folder / name).replace(target / name)

    def trial(self, identity: str) -> Path:
        return results.trial_folder(self.folder, identity)

    def record(self, identity: str) -> dict[str, Any] | None:
        return results.read_record(self.trial(identity))

    def checkpoint_epoch(self, identity: str) -> int:
        """The epoch from which the trial can go on: that of its latest sound checkpoint, or 0."""
        checkpoints = self._checkpoints(identity)
        return next((epoch for epoch in sorted(checkpoints, reverse=True) if _sound(checkpoints[epoch])), 0)

    def checkpoint(self, identity: str, epoch: int) -> bytes:
        return self._checkpoints(identity)[epoch].read_bytes()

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

    def add_checkpoint(self, identity: str, epoch: int, checkpoint: bytes) -> None:
        self._flush_curve(identity)
        write_atomically(self.trial(identity) / f"checkpoint-{epoch}.safetensors", checkpoint)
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


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _sound(checkpoint: Path) -> bool:
    try:
        with safetensors.safe_open(checkpoint, "numpy"):
            return True
    except safetensors.SafetensorError:
        return False


def _line(row: dict[str, float]) -> str:
    return json.dumps(row, default=np.generic.item) + "\n"


def trial_keys(plan: dict[str, Any]) -> set[tuple[str, int, str]]:
    return {(each["variant"], each["seed"], each["identity"]) for each in plan["trials"] + plan["candidates"]}
