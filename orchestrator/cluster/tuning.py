"""Runs the scheduler's jobs on Ray Tune, which places, reuses and watches the workers."""

import logging
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup

from data_pipeline.dataset import Dataset
from orchestrator.cluster.capacity import Allocation, machines
from orchestrator.cluster.session import Session
from orchestrator.cluster.trainable import Parcel, Trainable, cause_of_death
from orchestrator.cluster.variables import variables
from orchestrator.errors import UserError
from orchestrator.sweep.scheduler import Scheduler
from orchestrator.sweep.worker import Place

T = TypeVar("T")

PATIENCE_SECONDS = 60.0
"""How long a cluster may be without a node that fits, as when the last one has died."""

_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
    # Resuming rests on our own records, so Tune's snapshots would be wasted work.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}


class _Abort(BaseException):
    """Carries an error of ours through Tune, which would otherwise blame a trial for it."""


def _guarded(action: Callable[..., T], *arguments: Any) -> T:
    try:
        return action(*arguments)
    except Exception as error:
        raise _Abort(error) from None


class _Jobs(Searcher):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self._scheduler = scheduler

    def suggest(self, trial_id: str) -> Any:
        if job := _guarded(self._scheduler.start, trial_id):
            return {"job": Parcel(job)}
        return Searcher.FINISHED if self._scheduler.over else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Reports(FIFOScheduler):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self._scheduler = scheduler

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        trial.config["job"].discard()
        goes_on = _guarded(self._scheduler.deliver, trial.trial_id, result["report"].take())
        return self.CONTINUE if goes_on else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        trial.config["job"].discard()
        error = trial.get_pickled_error() or trial.get_error()
        _guarded(self._scheduler.lose, trial.trial_id, cause_of_death(error), str(error))

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Watch(tune.Callback):
    """Ends a sweep that no node can run any more, and says so when a busy cluster keeps it waiting."""

    def __init__(self, allocation: Allocation, session: Session, say: Callable[[str], None]) -> None:
        self._allocation, self._session, self._say = allocation, session, say
        self._active = time.monotonic()

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        now = time.monotonic()
        if any(trial.status == Trial.RUNNING for trial in reversed(trials)):
            self._active = now
        elif now - self._active > PATIENCE_SECONDS:
            self._active = now
            need = self._allocation
            if not any(node.fits(need.cpus, need.gpus) for node in machines(self._session.private)):
                message = (
                    "The cluster no longer has a node that fits a trial. Add one and run the command again."
                )
                raise _Abort(UserError(message))
            self._say("Waiting for Ray to free or add a node.")

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run_on_tune(
    scheduler: Scheduler,
    data: Dataset,
    place: Place,
    allocation: Allocation,
    session: Session,
    say: Callable[[str], None],
) -> None:
    scheduler.use(allocation.workers, allocation.stack, nearby=place.output is not None)
    settings = {**_SETTINGS, "TUNE_MAX_PENDING_TRIALS_PG": str(allocation.workers)}
    with variables(**settings), tempfile.TemporaryDirectory() as storage, _silenced(), _released():
        try:
            tune.run(
                tune.with_parameters(Trainable, data=data, place=place, home=session.home),
                name="pinsweep",
                search_alg=_Jobs(scheduler),
                scheduler=_Reports(scheduler),
                callbacks=[_Watch(allocation, session, say)],
                num_samples=sys.maxsize,
                resources_per_trial={"cpu": allocation.cpus, "gpu": allocation.gpus},
                reuse_actors=True,
                storage_path=storage,
                trial_dirname_creator=lambda trial: trial.trial_id,
                raise_on_failed_trial=False,
                verbose=0,
            )
        except _Abort as abort:
            raise abort.args[0] from None


@contextmanager
def _silenced() -> Iterator[None]:
    """The scheduler reports each fault in its own words."""
    loggers = [logging.getLogger(name) for name in ("ray.tune", "ray.air", "ray.train")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def _released() -> Iterator[None]:
    """Frees the workers of a sweep that is cut short, for a caller whose Ray lives on."""
    before = set(ray.util.placement_group_table())
    try:
        yield
    except BaseException:
        job = ray.get_runtime_context().get_job_id()
        for name in ray.util.placement_group_table().keys() - before:
            # A placement group's id ends with its job's.
            if name.endswith(job):
                ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(name)))
        raise
