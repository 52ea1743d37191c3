"""The worker's side of a sweep: trains one job, a step at a time. It needs no Ray."""

import os
import time
import traceback
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from data_pipeline.atomic import PARTIAL
from data_pipeline.dataset import Dataset
from data_pipeline.references import concealed
from orchestrator.plugins.errors import cause_of
from orchestrator.plugins.importing import allow_imports_from, check_unchanged
from orchestrator.training.records import Event
from orchestrator.training.settings import TrialSettings

if TYPE_CHECKING:
    from orchestrator.training.trainer import Trainer

REPORT_SECONDS = 3.0
"""Quick epochs are reported in batches, since each report idles the worker for a round trip."""

Checkpoint = Path | bytes
"""A file on the driver's machine or, to and from another machine, its content."""


@dataclass(frozen=True)
class Job:
    """Seeds of one variant that share a trainer."""

    settings: TrialSettings
    seeds: tuple[int, ...]
    checkpoints: dict[int, Checkpoint]
    checkpoint_seconds: float
    stops: frozenset[int] = frozenset()
    """Epochs after which the driver must hear at once, as it may prune."""
    code: dict[str, str] = field(default_factory=dict)
    """The digests of the user's source files, which are part of the trials' names."""


@dataclass(frozen=True)
class Place:
    """What a worker has to work with."""

    threads: int = 1
    gpu: bool = False
    gpu_required: bool = False
    plugin_folders: tuple[str, ...] = ()
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """The variables that the config names, for a worker that was started without them."""
    output: Path | None = None
    """The sweep's folder, if the worker is on the driver's machine. Checkpoints then need not travel."""


@dataclass
class Report:
    events: list[Event] = field(default_factory=list)
    epoch: int = 0
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    """By seed, at `epoch`."""
    error: str | None = None
    traceback: str = ""


class Worker:
    def __init__(self, job: Job, data: Dataset, place: Place) -> None:
        self._job, self._data, self._place = job, data, place
        self._trainer: Trainer | None = None
        self._saved = time.monotonic()
        self.error: BaseException | None = None

    def step(self) -> Report:
        """The first step only builds the trainer, so that its report tells the driver of the start."""
        report = Report()
        try:
            if self._trainer is None:
                self._trainer = self._build()
            else:
                self._train(self._trainer, report)
        except (Exception, SystemExit) as error:
            report.error, report.traceback, self.error = (
                cause_of(error),
                concealed(traceback.format_exc()),
                error,
            )
        return report

    def _build(self) -> "Trainer":
        from orchestrator.training.process import choose_device
        from orchestrator.training.trainer import Trainer

        job, place = self._job, self._place
        if place.plugin_folders:
            allow_imports_from(place.plugin_folders)
        check_unchanged(job.code, place.plugin_folders)
        os.environ.update(place.secrets)
        device = choose_device(job.settings.traits, place.gpu, place.gpu_required)
        return Trainer(job.settings, self._data, job.seeds, device, place.threads, job.checkpoints)

    def _train(self, trainer: "Trainer", report: Report) -> None:
        job = self._job
        save_at = self._saved + job.checkpoint_seconds
        report_at = min(time.monotonic() + REPORT_SECONDS, save_at)
        while True:
            report.events += trainer.train_epoch()
            if not trainer.running or trainer.epoch in job.stops or time.monotonic() >= report_at:
                break
        if time.monotonic() >= save_at:
            report.epoch = trainer.epoch
            report.checkpoints = {seed: self._checkpoint(trainer, seed) for seed in trainer.running}
            self._saved = time.monotonic()

    def _checkpoint(self, trainer: "Trainer", seed: int) -> Checkpoint:
        if self._place.output:
            trainer.save(seed, file := self._place.output / "trials" / f".{uuid.uuid4().hex}{PARTIAL}")
            return file
        return trainer.saved(seed)
