"""The driver's side of training: hands out jobs, stores what comes back, and decides what follows a fault."""

import heapq
import math
from collections import deque
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.credentials import redact
from orchestrator.results import Status
from orchestrator.sweep.plan import Plan, Task
from orchestrator.sweep.progress import Progress
from orchestrator.sweep.worker import Job, Report
from orchestrator.training.records import Epoch, Failed, Finished

SHARED_COST = 1.0
"""The part of a step that stacked seeds share, in units of the part that each seed adds."""


@dataclass
class _Running:
    task: Task
    left: dict[int, str] = field(default_factory=dict)
    """The trials that have not ended."""
    begun: bool = False


class Scheduler:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self._store, self._progress = plan, plan.store, progress
        self._searches = {name: search for name, search in plan.searches.items() if name in plan.chosen}
        self._queue: deque[Task] = deque()
        self._running: dict[str, _Running] = {}
        self.use(workers=1, stack=1)
        self._new: list[Task] = []
        """Not yet cut into groups, since that depends on the workers."""
        for variant in plan.chosen:
            self._claim(variant)
        # A search may turn out to have nothing left to try, and then no worker is needed.
        self._draw_if_idle()

    @property
    def over(self) -> bool:
        undrawn = any(search.undrawn for search in self._searches.values())
        return not (self._running or self._queue or self._new or undrawn)

    @property
    def trials(self) -> int:
        """The number that this run expects to train."""
        return self._progress.total

    def use(self, workers: int, stack: int, nearby: bool = False) -> None:
        """`nearby` says that the workers are on this machine."""
        self._workers, self._stack, self._nearby = workers, stack, nearby

    def start(self, name: str) -> Job | None:
        """The next job, which goes by `name` from now on, or None if none can start now."""
        if len(self._running) >= self._workers:
            return None
        self._draw_if_idle()
        if self._new:
            self._queue.extend(group(self._new, self._workers, self._stack))
            self._new = []
        if not self._queue:
            return None
        task = self._queue.popleft()
        self._running[name] = _Running(task, dict(task.identities))
        saved = task.identities.items() if task.epoch else ()
        files: dict[int, Any] = {
            seed: self._store.checkpoint(identity, task.epoch) for seed, identity in saved
        }
        settings = task.settings
        if task.candidate:  # A refit serves only the test figures, which a candidate does not keep.
            settings = settings.model_copy(
                update={"evaluate": settings.evaluate.model_copy(update={"refit": False})}
            )
        return Job(
            settings,
            tuple(task.identities),
            files if self._nearby else {seed: file.read_bytes() for seed, file in files.items()},
            self._plan.config.resources.checkpoint_seconds,
            self._searches[task.variant].rungs(task.candidate) if task.candidate else frozenset(),
            self._plan.identities.code(task.settings),
        )

    def deliver(self, name: str, report: Report) -> bool:
        """Stores a job's report, and says whether the job goes on."""
        running = self._running[name]
        if not running.begun:
            running.begun = True
            for identity in running.left.values():
                self._store.begin(identity, running.task.epoch)
        prune = False
        for event in report.events:
            match event:
                case Epoch():
                    prune = self._add_epoch(running, event)
                case Finished():
                    self._finish(running, event)
                case Failed():
                    self._fail(running, event.seed, event.cause)
        if prune and running.left:
            self._prune(running)
        for seed, checkpoint in report.checkpoints.items():
            if seed in running.left:
                self._store.add_checkpoint(running.left[seed], report.epoch, checkpoint)
            elif isinstance(checkpoint, Path):
                checkpoint.unlink()
        if report.error:
            self._give_up(running, report.error, report.traceback)
        if not running.left:
            del self._running[name]
        self._progress.show()
        return bool(running.left)

    def lose(self, name: str, cause: str, details: str) -> None:
        """The job's worker or node has died."""
        running = self._running.pop(name, None)
        if running is None:
            return
        task = replace(running.task, identities=running.left, deaths=running.task.deaths + 1)
        for part in self._plan.resume(task):
            if part.deaths <= self._plan.config.resources.retries:
                self._progress.retrying(part, cause)
                self._requeue([part])
            else:
                times = f" ({part.deaths} times in a row)" if part.deaths > 1 else ""
                self._give_up(_Running(part, dict(part.identities)), cause + times, details)

    def _give_up(self, running: _Running, cause: str, traceback: str) -> None:
        if len(running.task.identities) > 1:
            # One seed may be at fault, or the group too large for the memory: each gets a try of its own.
            alone = split(replace(running.task, identities=running.left, deaths=0), 1)
            self._requeue([part for task in alone for part in self._plan.resume(task)])
            running.left = {}
        for seed in list(running.left):
            self._fail(running, seed, cause, traceback)

    def _requeue(self, tasks: list[Task]) -> None:
        for task in reversed(tasks):
            self._queue.appendleft(task)
            for identity in task.identities.values():
                self._store.mark_idle(identity)

    def _add_epoch(self, running: _Running, epoch: Epoch) -> bool:
        task, identity = running.task, running.left[epoch.seed]
        if task.candidate:
            epoch = replace(epoch, values=_without_test(epoch.values))
        self._store.add_epoch(identity, epoch)
        self._progress.advanced(task, epoch)
        if not task.candidate:
            return False
        return self._searches[task.variant].observe(task.candidate, {"epoch": epoch.epoch, **epoch.values})

    def _finish(self, running: _Running, outcome: Finished) -> None:
        identity = running.left[outcome.seed]
        if running.task.candidate:
            self._store.finish(
                identity, replace(outcome, metrics=_without_test(outcome.metrics)), model=False
            )
        else:
            self._store.finish(identity, outcome)
        self._ended(running, outcome.seed, "done", outcome.metrics)

    def _prune(self, running: _Running) -> None:
        candidate = running.task.candidate
        assert candidate
        metrics = {name: value for name, value in candidate.best.items() if name.startswith("val_")}
        best_epoch = int(candidate.best.get("epoch", candidate.epoch))
        self._store.end(
            candidate.identity, "pruned", best_epoch=best_epoch, epochs=candidate.epoch, metrics=metrics
        )
        self._ended(running, next(iter(running.left)), "pruned", metrics)

    def _fail(self, running: _Running, seed: int, cause: str, traceback: str = "") -> None:
        self._store.fail(running.left[seed], redact(cause), redact(traceback))
        self._ended(running, seed, "failed", {}, redact(cause))

    def _ended(
        self, running: _Running, seed: int, status: Status, metrics: dict[str, float], cause: str = ""
    ) -> None:
        task = running.task
        del running.left[seed]
        self._progress.ended(task, seed, status, metrics.get(task.settings.monitor), cause)
        if task.candidate:
            search = self._searches[task.variant]
            search.end(task.candidate, status, _without_test(metrics))
            if search.over or search.revived:
                self._replan(task.variant)

    def _draw_if_idle(self) -> None:
        """Draws as late as possible, when most is known, and for the search that is furthest behind."""
        while not (self._queue or self._new):
            drawn = {
                name: len(search.candidates) for name, search in self._searches.items() if search.undrawn
            }
            if not drawn:
                return
            variant = min(drawn, key=drawn.__getitem__)
            self._plan.draw(variant)
            self._replan(variant)

    def _replan(self, variant: str) -> None:
        self._plan.write()
        self._claim(variant)
        if winner := self._searches[variant].winner:
            self._progress.won(variant, winner.point)

    def _claim(self, variant: str) -> None:
        tasks = list(self._plan.claim(variant))
        self._new += tasks
        search = self._searches.get(variant)
        unknown = search.undrawn + len(self._plan.config.seeds) if search and not search.over else 0
        self._progress.expect(variant, tasks, unknown, self._plan.config.variants[variant].epochs)


def _without_test(values: dict[str, float]) -> dict[str, float]:
    """A candidate's test figures are dropped on arrival, so that nobody can choose by them."""
    return {name: value for name, value in values.items() if not name.startswith("test_")}


def group(tasks: list[Task], workers: int, most: int) -> list[Task]:
    """Large groups do the least work, and small ones keep all workers busy. Takes the fastest size."""
    choices = ([part for task in tasks for part in split(task, size)] for size in range(most, 0, -1))
    best = min(choices, key=lambda parts: _duration(parts, workers))
    return sorted(best, key=lambda task: (task.settings.traits.iterative, -len(task.identities)))


def split(task: Task, size: int) -> list[Task]:
    """Into nearly equal groups of at most `size` seeds."""
    trials = list(task.identities.items())
    count = math.ceil(len(trials) / (size if task.settings.stackable else 1))
    return [replace(task, identities=dict(trials[first::count])) for first in range(count)]


def _duration(tasks: list[Task], workers: int) -> float:
    costs = [SHARED_COST + len(task.identities) for task in tasks if task.settings.traits.iterative]
    ends = [0.0] * workers
    for cost in sorted(costs, reverse=True):
        heapq.heapreplace(ends, ends[0] + cost)
    return max(ends)
