"""What a model is: a config that gives a learner, which fits it, and a scorer, which answers queries.

Nothing heavy is imported here, so that a model's one file can hold all three and configs still load at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from sampling.config import Config

if TYPE_CHECKING:
    import numpy as np
    import torch
    from numpy.typing import NDArray

    from models.data import Column, Queries, TrainingData
    from models.sections import Recipe

    Scores = NDArray[np.floating]

Tensors = dict[str, "torch.Tensor"]
T = TypeVar("T")


class ModelError(Exception):
    """A model cannot do what it is asked. The message is for the user."""


class Diverged(Exception):
    """One seed's weights are no longer finite."""


@dataclass(frozen=True)
class Traits:
    """All that the rest of pinsweep knows of a model. They are stored with a sweep."""

    seeded: bool = False
    """Its figures depend on the seed. If not, one trial stands for all seeds."""
    iterative: bool = False
    """It trains for `train.epochs` epochs. If not, it is fitted in one."""
    weights: bool = False
    """It has something to save. If not, its scorer needs only the training events."""
    vectors: bool = False
    """Its scorer is a `VectorScorer`, so users' and items' vectors can be exported."""
    timed: bool = False
    """It reads times. If not, it is given none, and they are no part of a trial's name."""
    gpu: bool = False
    """It can use a GPU."""
    user_code: bool = False
    """Scoring runs a user's class, so an export takes along its source and the side columns."""
    floor: bool = False
    """Any useful model beats it, and a report warns of those that do not."""
    reads: Sequence[str] = ()
    """The sections, or their dotted keys, that it reads beside `model` and `evaluate`."""

    def uses(self, key: str) -> bool:
        """Whether the model reads anything of a section or dotted key."""
        read = ("model", "evaluate", *self.reads)
        return any(f"{key}.".startswith(f"{each}.") or each.startswith(f"{key}.") for each in read)


class Revision(NamedTuple):
    """A fix that changes results. The trials that it affects get new names, and so are trained again."""

    number: int
    reason: str
    affects: Callable[[Any, Mapping[str, Any]], bool] = lambda settings, manifest: True
    """Given a variant's settings and the data's manifest."""


class Scorer:
    """Answers queries. A subclass defines `scores`."""

    def scores(self, asked: Queries) -> Scores:
        """`[queries, items]`; higher is better. The ranker leaves out what a history rules out."""
        raise NotImplementedError

    def blocks(self, asked: Queries, size: int) -> Iterator[Scores]:
        """The same rows, a few at a time. `size` of them fit the processor's cache."""
        for start in range(0, len(asked), size):
            yield self.scores(asked[start : start + size])

    def alike(self, asked: Queries) -> NDArray[np.integer] | None:
        """A scorer that reads only part of a query may offer a key for each. Those with equal keys then
        share one row of scores."""
        return None

    def likeness(self) -> Scorer:
        """What ranks the items that are most like the one item of a history."""
        return self


class Learner:
    """Fits a model for one seed, or for several at once if its config `stacks` them.

    What it gives for a seed must depend only on the settings, the data and that seed.
    """

    precision = "float32"
    """Of the training arithmetic, which may depend on the hardware."""

    def restore(self, states: Mapping[int, Tensors | None], epoch: int) -> None:
        """Become the learner of these seeds, each with its `state` after `epoch`, or None to begin.
        It may keep the tensors."""
        self.seeds = list(states)

    def train_epoch(self, epoch: int) -> list[dict[str, float]]:
        """Epochs count from 1. Gives each seed's figures for the curve, such as `loss`."""
        raise NotImplementedError

    def weights(self, seed: int) -> Tensors:
        """Enough to score, on the CPU. The next epoch may change them. May raise Diverged."""
        raise NotImplementedError

    def state(self, seed: int) -> Tensors:
        """Enough to resume."""
        return {}

    def scorer(self, seed: int) -> Scorer | None:
        """For between epochs, if one is at hand that costs less than one built from the weights."""
        return None

    def end(self) -> None:
        """Nothing more will be asked: a chance to free memory before the last evaluation."""


class ClosedForm(Learner):
    """Fits in one epoch, by a function from the seed to the weights."""

    def __init__(self, fit: Callable[[int], Tensors]) -> None:
        self._fit = fit

    def train_epoch(self, epoch: int) -> list[dict[str, float]]:
        self._weights = {seed: self._fit(seed) for seed in self.seeds}
        return [{} for _ in self.seeds]

    def weights(self, seed: int) -> Tensors:
        return self._weights[seed]


class ModelConfig(Config):
    """A model's settings. A subclass defines `scorer`, and `learner` and `traits` if it has weights."""

    name: str

    sections: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """The other sections that it takes, each with the defaults that it changes."""
    revisions: ClassVar[tuple[Revision, ...]] = ()

    @property
    def traits(self) -> Traits:
        return Traits()

    def check(self, recipe: Recipe) -> None:
        """Raise ValueError, with the remedy, if the sections do not go together."""

    def check_data(self, recipe: Recipe, data: TrainingData) -> None:
        """Raise ModelError if it cannot learn from these events. It runs before any trial, so be quick."""

    def stacks(self, recipe: Recipe) -> bool:
        """Whether seeds can share a learner and still get exactly the figures that they get alone."""
        return False

    def columns_read(self, recipe: Recipe, known: Mapping[str, Sequence[str]]) -> Mapping[str, Sequence[str]]:
        """Of the `known` side columns of each "item" and "user". Raises ModelError if it lacks one."""
        return {}

    def learner(self, recipe: Recipe, data: TrainingData, device: str) -> Learner:
        return ClosedForm(lambda seed: {})

    def scorer(self, recipe: Recipe, data: TrainingData, weights: Tensors, device: str) -> Scorer:
        raise NotImplementedError

    def exported(self, weights: Tensors) -> Tensors:
        """The part of the weights that the scorer reads."""
        return weights

    def placing_columns(self, item_columns: Sequence[str]) -> list[str]:
        """Which of the items' side columns `with_new_items` needs."""
        raise ModelError(
            f"{self.name} knows an item by its events, and a new item has none. Choose another --variant."
        )

    def with_new_items(
        self, recipe: Recipe, data: TrainingData, weights: Tensors, columns: Sequence[Column]
    ) -> Tensors:
        """Weights that also score new items, after the known ones, whose scores stay as they are."""
        raise NotImplementedError


def section(tensors: Mapping[str, T], prefix: str) -> dict[str, T]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + key: value for key, value in tensors.items()}
