"""Shows how far a sweep is: a live bar on a terminal, and now and then a line in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from statistics import fmean
from typing import Any

import rich.progress
from rich.console import Console

from orchestrator.sweep.plan import Task
from orchestrator.training.records import Epoch

LINE_SECONDS = 30.0


@dataclass
class _Trial:
    variant: str
    first: int
    epoch: int
    epochs: int
    ended: bool = False


class Progress:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._trials: dict[str, _Trial] = {}
        self._unknown: dict[str, tuple[int, int]] = {}
        """By variant, the trials that its search has yet to define, and their likely epochs."""
        self._pace: dict[str, float] = {}
        """By variant, the seconds that an epoch takes."""
        self._started = self._shown = 0.0
        self._latest = ""
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(24),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            auto_refresh=False,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("starting workers", total=1)

    @property
    def total(self) -> int:
        return len(self._trials) + sum(count for count, _ in self._unknown.values())

    @contextmanager
    def live(self) -> Iterator[None]:
        self._shown = time.monotonic()
        if not self._console.is_terminal:
            yield
            return
        with self._bar:
            yield

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(text, style=style, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def expect(self, variant: str, tasks: list[Task], unknown: int, epochs: int) -> None:
        self._unknown[variant] = (unknown, epochs)
        for task in tasks:
            for identity in task.identities.values():
                self._trials[identity] = _Trial(variant, task.epoch, task.epoch, task.settings.epochs)

    def advanced(self, task: Task, epoch: Epoch) -> None:
        self._trials[task.identities[epoch.seed]].epoch = epoch.epoch
        if not task.settings.traits.iterative:
            return
        values, monitor = epoch.values, task.settings.monitor
        self._pace[task.variant] = (values["train_seconds"] + values["eval_seconds"]) / epoch.epoch
        self._latest = (
            f"{task.variant} epoch {epoch.epoch}/{task.settings.epochs} {monitor} {values[monitor]:.4f}"
        )

    def ended(self, task: Task, seed: int, status: str, score: float | None, cause: str) -> None:
        trial = self._trials[task.identities[seed]]
        trial.ended = True
        figure = cause if score is None else f"{task.settings.monitor} {score:.4f}"
        when = f" after epoch {trial.epoch}" if status == "pruned" else ""
        self.say(f"{_label(task, [seed])}: {status}{when}, {figure}", "red" if status == "failed" else None)

    def retrying(self, task: Task, cause: str) -> None:
        origin = f"epoch {task.epoch}" if task.epoch else "the start"
        self.say(f"{_label(task, list(task.identities))}: {cause}. Trying again from {origin}.", "yellow")

    def won(self, variant: str, point: dict[str, Any]) -> None:
        self.say(f"{variant}: the search chose {_values(point)}", "green")

    def show(self) -> None:
        if not self._pace:
            return
        now = time.monotonic()
        if not self._started:
            # The clock starts only now, as starting workers and compiling say nothing about the rest.
            self._started = now
            for trial in self._trials.values():
                trial.first = trial.epoch
        if now - self._shown < (0.5 if self._console.is_terminal else LINE_SECONDS):
            return
        self._shown = now
        spent, left = self._work()
        ended = sum(trial.ended for trial in self._trials.values())
        remaining = (
            f"about {timedelta(seconds=round((now - self._started) * left / spent))} left, " if spent else ""
        )
        text = f"{ended}/{self.total} trials, {remaining}{self._latest}"
        if self._console.is_terminal:
            self._bar.update(self._task, completed=spent, total=spent + left, description=text, refresh=True)
        else:
            self.say(text)

    def _work(self) -> tuple[float, float]:
        """Seconds of training done in this run, and still to do. A variant not yet seen counts as average."""
        usual = fmean(self._pace.values())
        spent = left = 0.0
        for trial in self._trials.values():
            pace = self._pace.get(trial.variant, usual)
            spent += pace * (trial.epoch - trial.first)
            left += 0 if trial.ended else pace * (trial.epochs - trial.epoch)
        for variant, (count, epochs) in self._unknown.items():
            left += self._pace.get(variant, usual) * count * epochs
        return spent, left


def _label(task: Task, seeds: list[int]) -> str:
    if task.candidate:
        return f"{task.variant} with {_values(task.candidate.point)}"
    if not task.settings.traits.seeded:
        return task.variant
    return f"{task.variant} seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"


def _values(point: dict[str, Any]) -> str:
    return ", ".join(
        f"{key}={format(value, '.3g' if isinstance(value, float) else '')}" for key, value in point.items()
    )
