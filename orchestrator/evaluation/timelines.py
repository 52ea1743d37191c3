"""Each user's events in order, and what a model may see of them: in training, and in each query."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_pipeline.dataset import Dataset, Events
from models.data import Items, Places, Queries, Times, TrainingData
from sampling.graph import Interactions

LONG_AGO = np.iinfo(np.int64).min


def training_data(data: Dataset) -> TrainingData:
    events = Interactions(
        data.n_users, data.n_items, data.train.user, data.train.item, data.repeats, data.train.basket
    )
    items, users = ({each.name: each for each in kind} for kind in (data.item_features, data.user_features))
    return TrainingData(events, data.train.time, items, users)


def folded(data: Dataset, last: str) -> Dataset:
    """With the events of `val`, or of `val` and `test`, among those of train."""
    test = data.test if last == "val" else data.test[:0]
    train = Merged(replace(data, test=data.test[:0]) if last == "val" else data).before(None).events()
    return replace(data, train=train, val=data.val[:0], test=test)


class Timelines(NamedTuple):
    """User u is asked about with `items[first[u]:end[u]]`. A model learns from those before `trained[u]`."""

    items: Items
    first: Places
    trained: Places
    end: Places
    times: Times | None = None
    now: int = LONG_AGO
    """No query is asked earlier than this."""
    baskets: NDArray[np.int32] | None = None

    def queries(self, n_items: int, user: Items | None = None, end: Places | None = None) -> Queries:
        """By default one for each user. A query's time is the latest that it knows of, never a target's."""
        user = np.arange(len(self.first), dtype=np.int32) if user is None else user
        end = self.end[user] if end is None else end
        time = None if self.times is None else np.maximum(self.times[end - 1], self.now)
        return Queries(n_items, self.items, self.first[user], end, user, time, self.times, self.baskets)

    def events(self) -> Events:
        lengths = np.diff(self.first, append=len(self.items))
        return Events(
            np.repeat(np.arange(len(self.first), dtype=np.int32), lengths),
            self.items,
            self.times,
            self.baskets,
        )


class Merged:
    """All three splits as one log."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        users = np.arange(data.n_users + 1, dtype=np.int32)
        train, val, test = (np.searchsorted(split.user, users) for split in (data.train, data.val, data.test))
        start = train + val + test
        self._first, self._trained = start[:-1], start[:-1] + np.diff(train)
        self._ends = {"val": self._trained, "test": self._trained + np.diff(val), None: start[1:]}
        self.places = {
            "val": np.arange(len(data.val)) + train[data.val.user + 1] + test[data.val.user],
            "test": np.arange(len(data.test)) + train[data.test.user + 1] + val[data.test.user + 1],
        }
        """Where each held-out event lies."""
        self._items = self._merged(lambda events: events.item)
        self._times = None if data.train.time is None else self._merged(lambda events: events.time)
        self._baskets = None
        if data.train.basket is not None:
            opens = self._merged(lambda events: np.diff(events.basket, prepend=-1) != 0)
            self._baskets = opens.cumsum(dtype=np.int32)

    def before(self, split: str | None) -> Timelines:
        """As they were when a split began, or with all events."""
        data, now = self._data, LONG_AGO
        if self._times is not None and (split is None or data.manifest.get("split") == "time"):
            known = (data.train, data.val, data.test)[: {"val": 1, "test": 2, None: 3}[split]]
            now = max(int(events.time.max(initial=LONG_AGO)) for events in known if events.time is not None)
        return Timelines(
            self._items, self._first, self._trained, self._ends[split], self._times, now, self._baskets
        )

    def _merged(self, column: Callable[[Any], Any]) -> np.ndarray:
        train = column(self._data.train)
        size = len(train) + sum(map(len, self.places.values()))
        merged, trained = np.empty(size, train.dtype), np.ones(size, bool)
        for split, place in self.places.items():
            merged[place], trained[place] = column(getattr(self._data, split)), False
        merged[trained] = train
        return merged
