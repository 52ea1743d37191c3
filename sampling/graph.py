"""The graphs of the training events."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Ids = NDArray[np.uint32]
Places = NDArray[np.int64]

MOST_FOLLOWERS = 64
MOST_TRANSITIONS = 50_000_000


@dataclass(frozen=True)
class Graph:
    """Node v's neighbours are `neighbor[start[v]:start[v + 1]]`."""

    start: Ids
    neighbor: Ids

    def __len__(self) -> int:
        return len(self.start) - 1

    @cached_property
    def degree(self) -> NDArray[np.float32]:
        return np.diff(self.start).astype(np.float32)

    def matrix(self) -> sparse.csr_array:
        ones = np.ones(len(self.neighbor), np.float32)
        return sparse.csr_array((ones, self.neighbor, self.start), shape=(len(self), len(self)))


@dataclass(frozen=True)
class Interactions:
    """Training events, sorted by user and then by time."""

    n_users: int
    n_items: int
    user: NDArray[np.int32]
    item: NDArray[np.int32]
    repeats: bool = False
    """Whether a user can have an item twice."""
    basket: NDArray[np.int32] | None = None
    """A rising number that the events of one basket share. None if every event is a basket of its own."""

    @cached_property
    def user_start(self) -> NDArray[np.int64]:
        """User u's events are `item[user_start[u]:user_start[u + 1]]`."""
        return np.searchsorted(self.user, np.arange(self.n_users + 1, dtype=self.user.dtype))

    @cached_property
    def item_count(self) -> NDArray[np.int64]:
        return np.bincount(self.item, minlength=self.n_items)

    def matrix(self) -> sparse.csr_array:
        """Users × items, true where there is an event."""
        parts = np.ones(len(self.item), bool), self.item.copy(), self.user_start.astype(np.int32)
        matrix = sparse.csr_array(parts, shape=(self.n_users, self.n_items))
        matrix.sum_duplicates()
        return matrix

    @cached_property
    def graph(self) -> Graph:
        """The user–item graph. Items come first; user u is node `n_items + u`. A repeat is no new edge."""
        by_user = self.matrix()
        by_item = by_user.tocsc()
        start = np.concatenate([by_item.indptr, by_user.indptr[1:].astype(np.int64) + by_item.nnz])
        neighbor = np.concatenate(
            [by_item.indices + self.n_items, by_user.indices], dtype=np.uint32, casting="unsafe"
        )
        return Graph(start.astype(np.uint32), neighbor)

    def read_only(self) -> "Interactions":
        """For a user's code. Kernels trust the events, and their graph, to be what they were."""
        views: dict[str, Any] = {name: getattr(self, name).view() for name in ("user", "item")}
        for view in views.values():
            view.flags.writeable = False
        return replace(self, **views)

    def basket_of(self, events: np.ndarray) -> tuple[Places, Places]:
        """Where each event's basket starts and ends."""
        if self.basket is None:
            return events, events + 1
        bounds, number = self._baskets
        return bounds[number[events]], bounds[number[events] + 1]

    @cached_property
    def followed(self) -> Places:
        """How many of each user's events have a later basket."""
        begin, end = self.user_start[:-1], self.user_start[1:]
        return np.maximum(self.basket_of(np.maximum(end - 1, 0))[0] - begin, 0) * (end > begin)

    def first_events(self, user: int) -> tuple[NDArray[np.int32], Places]:
        """A user's distinct items, in order, and the first event of each."""
        if user not in self._first_events:
            begin, end = self.user_start[user : user + 2]
            items, places = np.unique(self.item[begin:end], return_index=True)
            self._first_events[user] = items, begin + places
        return self._first_events[user]

    def following(self, events: np.ndarray, offset: np.ndarray | int) -> Places:
        """An event of the next basket after each event's. `offset` counts round that basket."""
        start, end = self.basket_of(self.basket_of(events)[1])
        return start + offset % (end - start)

    def transitions(self, backwards: bool = False) -> Graph:
        """An edge from each event's item to each item of the user's next (or previous) basket, one per
        occurrence. A large basket is met by an even sample of it."""
        if self.basket is None:
            same_user = self.user[1:] == self.user[:-1]
            source, target = self.item[:-1][same_user], self.item[1:][same_user]
        else:
            events = np.flatnonzero(
                np.arange(len(self.user)) < (self.user_start[:-1] + self.followed)[self.user]
            )
            start, end = self.basket_of(self.basket_of(events)[1])
            count = np.minimum(end - start, np.clip(MOST_TRANSITIONS // len(self.user), 1, MOST_FOLLOWERS))
            events = events.repeat(count)
            source, target = self.item[events], self.item[self.following(events, np.arange(len(events)))]
        if backwards:
            source, target = target, source
        start = np.concatenate([[0], np.bincount(source, minlength=self.n_items).cumsum()])
        return Graph(start.astype(np.uint32), target[np.argsort(source, kind="stable")].astype(np.uint32))

    @cached_property
    def _baskets(self) -> tuple[Places, NDArray[np.int32]]:
        """Where each basket starts, and each event's basket, counted without gaps."""
        assert self.basket is not None
        opens = np.r_[True, self.basket[1:] != self.basket[:-1]]
        return np.flatnonzero(np.r_[opens, True]), opens.cumsum(dtype=np.int32) - 1

    @cached_property
    def _first_events(self) -> dict[int, tuple[NDArray[np.int32], Places]]:
        return {}
