"""A prepared data set in memory: plain arrays that all trials share read-only."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Events:
    """One split, sorted by user and then in the order in which the events happened."""

    user: NDArray[np.int32]
    item: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.user)


@dataclass(frozen=True)
class Tokens:
    """A categorical, multi-valued or text column. Row i holds `token[start[i]:start[i + 1]]`."""

    name: str
    start: NDArray[np.int64]
    token: NDArray[np.int32]
    size: int
    """Tokens lie in `range(size)`."""


@dataclass(frozen=True)
class Numbers:
    """A numeric or vector column, `[rows, width]`: finite, scaled for a model, zero where missing."""

    name: str
    values: NDArray[np.float32]


Feature = Tokens | Numbers


@dataclass(frozen=True)
class Dataset:
    """Every user in `val` or `test` has at least one event in `train`."""

    n_users: int
    n_items: int
    train: Events
    val: Events
    test: Events
    item_features: tuple[Feature, ...]
    user_features: tuple[Feature, ...]
    repeats: bool
    """Whether a user can have an item twice. If so, the history is not masked in rankings."""
    manifest: dict[str, Any]
