"""What a model is given: the training events, and queries."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from models.base import ModelError
from sampling.graph import Interactions

Items = NDArray[np.int32]
Places = NDArray[np.int64]
Times = NDArray[np.int64]
"""Nanoseconds since 1970. In a log without times, the number of the row."""


class Column(Protocol):
    """A side column of the items or the users."""

    @property
    def name(self) -> str: ...

    def matrix(self) -> sparse.csr_array:
        """A row for each item or user: its scaled numbers, or its tokens with weights that sum to 1."""


@dataclass(frozen=True)
class TrainingData:
    """All that a model may learn from. Events are sorted by user, and then oldest first."""

    events: Interactions
    times: Times | None = None
    item_features: Mapping[str, Column] = field(default_factory=dict)
    user_features: Mapping[str, Column] = field(default_factory=dict)

    @property
    def n_users(self) -> int:
        return self.events.n_users

    @property
    def n_items(self) -> int:
        return self.events.n_items

    # These are copies, which a user's code may change, of the type that PyTorch indexes with.
    @cached_property
    def user(self) -> Places:
        return self.events.user.astype(np.int64)

    @cached_property
    def item(self) -> Places:
        return self.events.item.astype(np.int64)

    @cached_property
    def time(self) -> Times:
        return np.array(self.times, np.int64)

    @cached_property
    def basket(self) -> Places:
        """A number that the events of one basket share. Their order among themselves means nothing."""
        return np.array(self.events.basket_of(np.arange(len(self.events.item)))[0])

    def matrix(self) -> sparse.csr_array:
        """Users × items, 1 where there is an event."""
        return self.events.matrix().astype(np.float32)

    def histories(self) -> list[Places]:
        """Each user's items, oldest first."""
        return np.split(self.events.item.astype(np.int64), self.events.user_start[1:-1])


@dataclass(frozen=True)
class Queries:
    """Query i comes from `user[i]`, at `time[i]`, who has had `items[first[i]:end[i]]`, oldest first."""

    n_items: int
    items: Items
    first: Places
    end: Places
    known_user: Items | None = None
    """None for histories that belong to no known user."""
    time: Times | None = None
    """Like `times`, only for a model that is `timed`."""
    times: Times | None = None
    """Of `items`."""
    baskets: NDArray[np.int32] | None = None
    """Of `items`, as in `Interactions`."""

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, rows: np.ndarray | slice) -> Queries:
        return replace(self, **{name: each[rows] for name, each in self._per_query().items()})

    def __add__(self, other: Queries) -> Queries:
        """Both must be about the same `items`."""
        own, more = self._per_query(), other._per_query()
        both: dict[str, Any] = {name: np.concatenate([own[name], more[name]]) for name in own}
        return replace(self, **both)

    @property
    def user(self) -> Items:
        if self.known_user is None:
            raise ModelError("This model reads who the user is, so it answers only for known users.")
        return self.known_user

    @property
    def last(self) -> Items:
        return self.items[self.end - 1]

    def last_basket(self) -> Queries:
        """These queries with all but their last basket forgotten."""
        if self.baskets is None:
            return replace(self, first=self.end - 1)
        return replace(self, first=self.baskets.searchsorted(self.baskets[self.end - 1]))

    def last_basket_keys(self) -> Places:
        """For `Scorer.alike`: equal only where the last baskets are."""
        return np.where(self.last_basket().first == self.end - 1, self.last, self.n_items + self.end)

    def bags(self) -> tuple[Places, Items]:
        """Where each history starts, and all their items in one array."""
        length = self.end - self.first
        start = np.r_[0, length.cumsum()]
        return start, self.items[np.repeat(self.first - start[:-1], length) + np.arange(start[-1])]

    def matrix(self) -> sparse.csr_array:
        """Queries × items, 1 where the history has the item."""
        long = self.end - self.first > self.n_items
        start, items = replace(self, end=np.where(long, self.first, self.end)).bags()
        had = sparse.csr_array((np.ones(len(items), bool), items, start), shape=(len(self), self.n_items))
        had.sum_duplicates()
        # Histories that are mostly repeats share one pass, which finds where each item first comes.
        for first in np.unique(self.first[long]):
            rows = np.flatnonzero(long & (self.first == first))
            last = self.end[rows].max()
            since = np.full(self.n_items, last)
            np.minimum.at(since, self.items[first:last], np.arange(first, last))
            row, item = np.nonzero(since < self.end[rows, None])
            had += sparse.csr_array((np.ones(len(row), bool), (rows[row], item)), shape=had.shape)
        return had.astype(np.float32)

    def _per_query(self) -> dict[str, Any]:
        arrays = {"first": self.first, "end": self.end, "known_user": self.known_user, "time": self.time}
        return {name: each for name, each in arrays.items() if each is not None}
