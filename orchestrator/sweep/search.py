"""One variant's search: Optuna draws the candidates, and ASHA prunes them. It sees validation only.

Optuna's own pruner would count a candidate that has failed since as a rival.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from orchestrator.config.messages import Invalid
from orchestrator.config.schema import SearchConfig
from orchestrator.config.space import Grid, Point, Range, Space
from orchestrator.results import Status
from orchestrator.training.settings import TrialSettings

DRAWS = 200
"""A space that gives nothing new and valid in this many draws is used up."""
STATES = {"done": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


@dataclass
class Candidate:
    point: Point
    settings: TrialSettings
    identity: str
    trial: optuna.Trial
    epoch: int = 0
    best: dict[str, float] = field(default_factory=dict)
    """The row of its best epoch so far."""
    status: Status = "pending"
    claimed: bool = False
    """Whether it has been handed to the scheduler since it became pending."""
    told: bool = False
    """Whether Optuna knows how it ended, which it takes only once."""
    at_rung: dict[int, float] = field(default_factory=dict)
    """Its score at each rung that it has reached."""

    @property
    def score(self) -> float:
        return self.best.get(self.settings.monitor, -math.inf)


class Search:
    def __init__(self, space: Space, config: SearchConfig, identify: Callable[..., str]) -> None:
        self.space, self.config, self._identify = space, config, identify
        self.candidates: list[Candidate] = []
        self._distributions = {key: _distribution(each) for key, each in space.dimensions.items()}
        shortest = min(settings.epochs for settings in space.examples())
        self._grace = math.ceil(shortest / 9) if config.grace == "auto" else config.grace
        # The budget is left out, so that a larger one extends the search.
        self._signature = {"space": space.raw, **config.stored()}
        del self._signature["trials"]
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study = optuna.create_study(direction="maximize", pruner=optuna.pruners.NopPruner())
        grids = [each.grid for each in space.dimensions.values() if isinstance(each, Grid)]
        whole = len(grids) == len(space.dimensions) and math.prod(map(len, grids)) <= config.trials
        self._grid = itertools.product(*grids) if whole else None
        self.budget = math.prod(map(len, grids)) if whole else config.trials

    @property
    def undrawn(self) -> int:
        return self.budget - len(self.candidates)

    @property
    def over(self) -> bool:
        return not self.undrawn and all(each.status != "pending" for each in self.candidates)

    @property
    def revived(self) -> bool:
        return any(each.status == "pending" and not each.claimed for each in self.candidates)

    @property
    def winner(self) -> Candidate | None:
        """The best candidate that trained to its end, the earliest among equals, once the search is over."""
        done = [each for each in self.candidates if each.status == "done"]
        return max(done, key=lambda each: each.score) if done and self.over else None

    def rungs(self, candidate: Candidate) -> frozenset[int]:
        """The epochs after which ASHA decides."""
        epochs = (self._grace * self.config.reduction**rung for rung in itertools.count())
        last = candidate.settings.epochs if self.config.prune else 0
        return frozenset(itertools.takewhile(lambda epoch: epoch < last, epochs))

    def recall(self, point: Point, identity: str) -> Candidate | None:
        """Takes back a candidate of an earlier run, if it came from this same search."""
        fresh = self._fresh(point) if self.undrawn and point.keys() == self._distributions.keys() else None
        return self._add(point, *fresh, self._ask_for(point)) if fresh and fresh[1] == identity else None

    def draw(self) -> Candidate | None:
        """The next candidate, or None if the space has no more."""
        if self._grid is not None:
            for values in self._grid:
                point = dict(zip(self._distributions, values, strict=True))
                if fresh := self._fresh(point):
                    return self._add(point, *fresh, self._ask_for(point))
        else:
            for attempt in range(DRAWS):
                trial = self._ask(attempt)
                point = {key: self._value(key, drawn) for key, drawn in trial.params.items()}
                if fresh := self._fresh(point):
                    return self._add(point, *fresh, trial)
                self._study.tell(trial, state=TrialState.FAIL)
        self.budget = len(self.candidates)
        if self.over:
            self._revive()
        return None

    def observe(self, candidate: Candidate, row: dict[str, float]) -> bool:
        """Notes an epoch, and says whether to prune. Epochs that are repeated after a retry count once."""
        epoch = int(row["epoch"])
        if epoch <= candidate.epoch:
            return False
        candidate.epoch = epoch
        if row[candidate.settings.monitor] > candidate.score:
            candidate.best = row
        if epoch not in self.rungs(candidate):
            return False
        if not candidate.told:
            candidate.trial.report(candidate.score, epoch)
        candidate.at_rung[epoch] = candidate.score
        return self._beaten(candidate, epoch)

    def end(self, candidate: Candidate, status: Status, metrics: dict[str, float]) -> None:
        candidate.status = status
        if status == "done":
            candidate.best = metrics
        if not candidate.told:
            candidate.told = True
            self._study.tell(candidate.trial, candidate.score if status == "done" else None, STATES[status])
        if self.over:
            self._revive()

    def _beaten(self, candidate: Candidate, rung: int) -> bool:
        """Whether it is outside the best 1 / `reduction` of those at the rung that have not failed."""
        scores = [
            each.at_rung[rung] for each in self.candidates if rung in each.at_rung and each.status != "failed"
        ]
        return candidate.at_rung[rung] < sorted(scores)[-max(len(scores) // self.config.reduction, 1)]

    def _revive(self) -> None:
        """Those that were pruned only for rivals that have since failed are trained after all."""
        failed = [each for each in self.candidates if each.status == "failed"]
        for each in (each for each in self.candidates if each.status == "pruned" and each.at_rung):
            rung = max(each.at_rung)
            outdone = any(other.at_rung.get(rung, -math.inf) > each.at_rung[rung] for other in failed)
            if outdone and not self._beaten(each, rung):
                each.status, each.claimed = "pending", False

    def _ask(self, attempt: int) -> optuna.Trial:
        # A sampler seeded for each draw has no state to lose when the sweep is killed.
        seed = hash((self.config.seed, len(self.candidates), attempt)) % 2**32
        if attempt:
            self._study.sampler = optuna.samplers.RandomSampler(seed=seed)
        else:
            self._study.sampler = optuna.samplers.TPESampler(seed=seed)
        return self._study.ask(self._distributions)

    def _ask_for(self, point: Point) -> optuna.Trial:
        grids = {key: each for key, each in self.space.dimensions.items() if isinstance(each, Grid)}
        self._study.enqueue_trial(point | {key: each.grid.index(point[key]) for key, each in grids.items()})
        return self._study.ask(self._distributions)

    def _value(self, key: str, drawn: Any) -> Any:
        dimension = self.space.dimensions[key]
        return dimension.grid[drawn] if isinstance(dimension, Grid) else drawn

    def _fresh(self, point: Point) -> tuple[TrialSettings, str] | None:
        try:
            settings = self.space.settings(point)
        except Invalid:
            return None
        identity = self._identify(settings, self.config.seed, self._signature)
        return None if any(each.identity == identity for each in self.candidates) else (settings, identity)

    def _add(self, point: Point, settings: TrialSettings, identity: str, trial: optuna.Trial) -> Candidate:
        self.candidates.append(Candidate(point, settings, identity, trial))
        return self.candidates[-1]


def _distribution(dimension: Grid | Range) -> BaseDistribution:
    if isinstance(dimension, Grid):
        # By position, since Optuna takes no lists or sections as choices.
        return CategoricalDistribution(range(len(dimension.grid)))
    low, high = dimension.range
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, log=dimension.log)
    return FloatDistribution(low, high, log=dimension.log)
