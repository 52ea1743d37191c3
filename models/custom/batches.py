"""What a user's methods are handed: tensors on its device for a PyTorch module, and otherwise arrays."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch

from models.data import Places, Queries, TrainingData
from sampling.rng import Stream, generator

REDRAWS = 16


class QueryBatch:
    """Shows each query's own history, and nothing else of the log."""

    def __init__(self, asked: Queries, device: str | None) -> None:
        self._asked, self._device = asked, device

    def __len__(self) -> int:
        return len(self._asked)

    @property
    def known(self) -> bool:
        """Whether the queries have a `user`. A history given to `recommend --items` has none."""
        return self._asked.known_user is not None

    @cached_property
    def user(self) -> Any:
        return self._given(self._asked.user)

    @cached_property
    def time(self) -> Any:
        return self._given(self._asked.time)

    @cached_property
    def length(self) -> Any:
        return self._given(self._asked.end - self._asked.first)

    @cached_property
    def last(self) -> Any:
        return self.history(1)[:, 0]

    def history(self, window: int | None = None) -> Any:
        """`[queries, window]` items, the latest last, padded on the left with `n_items`."""
        return self._recent(self._asked.items, window, self._asked.n_items)

    def history_times(self, window: int | None = None) -> Any:
        """The times of `history`, padded with 0."""
        return self._recent(self._asked.times, window, 0)

    def matrix(self) -> Any:
        """Queries × items, sparse, 1 where the history has the item."""
        had = self._asked.matrix()
        if self._device is None:
            return had
        places, values = torch.from_numpy(np.array(had.nonzero(), np.int64)), torch.from_numpy(had.data)
        options: dict[str, Any] = {"device": self._device, "is_coalesced": True, "check_invariants": False}
        return torch.sparse_coo_tensor(places, values, had.shape, **options)

    def _recent(self, values: Any, window: int | None, padding: int) -> Any:
        first, end = self._asked.first[:, None], self._asked.end[:, None]
        places = end + np.arange(-(window or (end - first).max()), 0)
        return self._given(np.where(places >= first, values[places.clip(0)], padding))

    def _given(self, values: Any) -> Any:
        copy = np.array(values, np.int64)
        return copy if self._device is None else torch.from_numpy(copy).to(self._device)


class TrainingBatch(QueryBatch):
    """Training events. Each is a query with the user's earlier baskets, which may be none, and its target."""

    def __init__(
        self, asked: Queries, device: str, item: np.ndarray, epoch: int, draw: Callable[..., Places]
    ) -> None:
        super().__init__(asked, device)
        self.item, self.epoch, self._draw = self._given(item), epoch, draw

    @cached_property
    def negative(self) -> Any:
        return self.negatives(1)[:, 0]

    def negatives(self, count: int) -> Any:
        """`[events, count]` items, uniform among those that the user does not have in training."""
        return self._given(self._draw(self._asked.user, count))


class TrainingBatches:
    def __init__(self, data: TrainingData, size: int, steps: int, device: str) -> None:
        self.data, self.size, self.steps, self.device = data, size, steps, device

    def epoch(self, seed: int, epoch: int) -> Iterator[TrainingBatch]:
        """No event comes twice before all have come."""
        events, times = self.data.events, self.data.times
        order, negatives = (generator(seed, stream, epoch) for stream in (Stream.POSITIVES, Stream.NEGATIVES))
        waiting = np.zeros(0, np.int64)
        for step in range(self.steps):
            while len(waiting) < self.size:
                needed = min((self.steps - step) * self.size, len(events.item))
                waiting = np.r_[waiting, order.choice(len(events.item), needed, replace=False)]
            event, waiting = waiting[: self.size], waiting[self.size :]
            user = events.user[event]
            first, end = events.user_start[user], events.basket_of(event)[0]
            time = None if times is None else times[np.maximum(end - 1, first)]
            asked = Queries(events.n_items, events.item, first, end, user, time, times, events.basket)
            yield TrainingBatch(
                asked, self.device, events.item[event], epoch, lambda *what: self._unseen(negatives, *what)
            )

    def _unseen(self, rng: np.random.Generator, user: np.ndarray, count: int) -> Places:
        """For a user who has nearly every item, the last draw stands."""
        n_items, pairs = self.data.n_items, self._pairs
        rows = user.repeat(count) * np.int64(n_items)
        drawn, redo = np.empty(len(rows), np.int64), np.arange(len(rows))
        for _ in range(REDRAWS):
            drawn[redo] = rng.integers(n_items, size=len(redo))
            wanted = rows[redo] + drawn[redo]
            if not len(redo := redo[pairs.take(pairs.searchsorted(wanted), mode="clip") == wanted]):
                break
        return drawn.reshape(len(user), count)

    @cached_property
    def _pairs(self) -> Places:
        return np.sort(self.data.events.user * np.int64(self.data.n_items) + self.data.events.item)
