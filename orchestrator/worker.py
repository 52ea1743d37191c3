"""The worker's side of a sweep: trains one job, a step at a time. It needs no Ray and touches no file."""

import time
import traceback
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from data_pipeline.dataset import Dataset
from orchestrator.plugins import allow_imports_from
from orchestrator.training.records import Event
from orchestrator.training.settings import TrialSettings

if TYPE_CHECKING:
    from orchestrator.training.trainer import Trainer

REPORT_SECONDS = 3.0
"""Quick epochs are reported in batches, since each report idles the worker for a round trip."""


@dataclass(frozen=True)
class Job:
    """Seeds of one variant that share a trainer."""

    settings: TrialSettings
    seeds: tuple[int, ...]
    checkpoints: dict[int, bytes]
    checkpoint_seconds: float
    stops: frozenset[int] = frozenset()
    """Epochs after which the driver must hear at once, as it may prune."""


@dataclass(frozen=True)
class Place:
    """What a worker has to work with."""

    threads: int = 1
    gpu: bool = False
    gpu_required: bool = False
    plugin_folders: tuple[str, ...] = ()


@dataclass
class Report:
    events: list[Event] = field(default_factory=list)
    epoch: int = 0
    checkpoints: dict[int, bytes] = field(default_factory=dict)
    """By seed, at `epoch`."""
    error: str | None = None
    traceback: str = ""


class Worker:
    def __init__(self, job: Job, data: Dataset, place: Place) -> None:
        self._job, self._data, self._place = job, data, place
        self._trainer: Trainer | None = None
        self._saved = time.monotonic()

    def step(self) -> Report:
        """The first step only builds the trainer, so that its report tells the driver of the start."""
        report = Report()
        try:
            if self._trainer is None:
                self._trainer = self._build()
            else:
                self._train(self._trainer, report)
        except (Exception, SystemExit) as error:
            report.error, report.traceback = _cause(error), traceback.format_exc()
        return report

    def _build(self) -> "Trainer":
        from orchestrator.training.trainer import Trainer

        job, place = self._job, self._place
        allow_imports_from(place.plugin_folders)
        device = choose_device(job.settings, place)
        return Trainer(job.settings, self._data, job.seeds, device, place.threads, job.checkpoints or None)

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
            report.checkpoints = {seed: trainer.checkpoint(seed) for seed in trainer.running}
            self._saved = time.monotonic()


def choose_device(settings: TrialSettings, place: Place) -> str:
    import torch

    # Counting needs no card, and DGL's builds on PyPI cannot use one.
    if not place.gpu or settings.deterministic or "dgl" in (settings.model.name, settings.sampler.name):
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    if place.gpu_required:
        raise RuntimeError(
            f"PyTorch {torch.__version__} cannot use this worker's GPU. "
            "Install a CUDA build of PyTorch there, or set resources.gpus to 0."
        )
    return "cpu"


def _cause(error: BaseException) -> str:
    text = f"{type(error).__name__}: {' '.join(str(error).split())[:500]}".removesuffix(": ")
    if isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text:
        return f"out of memory ({text}). Lower train.batch_size or the model's width."
    return text
