"""Turns ranks into each user's scores, for the trainer, the report and MLflow alike.

A query gets one list, which is judged against the set of its targets. A user's score is the mean over their
lists, and a metric is the mean over users. Only Hit@K is a share of events.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from data_pipeline.dataset import Events
from orchestrator.evaluation.config import Metric

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


class Lists:
    """The lists that a split's events are the targets of."""

    def __init__(self, events: Events, protocol: str, by_event: bool = False) -> None:
        """`by_event` is the reading of format 1: a list for each event, and means over events."""
        self.by_event, user = by_event, events.user
        opens = np.ones(len(user), bool)
        if protocol != "standard" and not by_event:
            opens[1:] = user[1:] != user[:-1]
        elif events.basket is not None:
            opens[1:] = events.basket[1:] != events.basket[:-1]
        self.bounds = np.flatnonzero(np.r_[opens, True])
        """List i is judged by the events from `bounds[i]` until `bounds[i + 1]`."""
        self.users, self.user_of_event, self.events = np.unique(user, return_inverse=True, return_counts=True)
        self.user_of_list = self.user_of_event[self.bounds[:-1]]
        # An item that a list's events have twice is one target.
        keys = (opens.cumsum() - 1) << 32 | events.item
        targets, self.event_of_target, self.target_of_event = np.unique(keys, True, True)
        self.list_of_target = targets >> 32
        self.sizes = np.bincount(self.list_of_target)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def single(self) -> bool:
        """Whether each list has one event."""
        return len(self) == len(self.user_of_event)

    def weights(self, metric: Metric) -> Indices:
        """How much each user counts."""
        return self.events if metric.kind == "hit" or self.by_event else np.ones_like(self.events)

    def by_user(self, scores: Floats) -> Floats:
        """Each user's mean of the lists' scores."""
        return np.bincount(self.user_of_list, scores) / np.bincount(self.user_of_list)


class Judged:
    """One model's answers for the `lists`."""

    def __init__(self, lists: Lists, ranks: NDArray[np.integer], novelty: Floats | None = None) -> None:
        """`ranks` has each event's, with all equal scores counted as ahead. `novelty` has each user's."""
        self.lists, self.novelty, owner = lists, novelty, lists.list_of_target
        rank = ranks[lists.event_of_target].astype(np.int64)
        self._order = np.argsort(owner << 32 | rank)
        keys, at = (owner << 32 | rank)[self._order], np.arange(len(rank))
        # Targets that tie cannot all stand last among their equals. They take the last places.
        self._place = rank[self._order] - (keys.searchsorted(keys, "right") - 1 - at)
        self._found = at + 1 - (lists.sizes.cumsum() - lists.sizes)[owner]
        """How many of its list's targets stand at or before each."""

    @cached_property
    def places(self) -> Indices:
        """Of each event's item in its list, from 1."""
        of_target = np.empty_like(self._place)
        of_target[self._order] = self._place
        return of_target[self.lists.target_of_event]

    def mean(self, metric: Metric) -> float:
        totals = self.totals(metric)
        return float(totals[totals > 0].sum() / max(self.lists.weights(metric).sum(), 1))

    def totals(self, metric: Metric) -> Floats:
        """Each user's score, times their weight."""
        if metric.kind == "hit":
            return np.bincount(self.lists.user_of_event, self.event_scores(metric)).astype(np.float64)
        if metric.kind == "novelty":
            assert self.novelty is not None
            return self.novelty * self.lists.weights(metric)
        return self.lists.by_user(self._list_scores(metric)) * self.lists.weights(metric)

    def event_scores(self, metric: Metric) -> Floats:
        """For Hit@K, or where each list has one event."""
        return (
            (self.places <= (metric.k or 0)).astype(np.float64)
            if metric.kind == "hit"
            else self._list_scores(metric)
        )

    def _list_scores(self, metric: Metric) -> Floats:
        sizes, place, k = self.lists.sizes, self._place, metric.k or 0

        def summed(gain: Floats | float, counts: NDArray[np.bool_]) -> Floats:
            return np.bincount(self.lists.list_of_target, gain * counts, len(sizes)).astype(np.float64)

        match metric.kind:
            case "mrr":
                return summed(1 / place, self._found == 1)
            case "ndcg":
                ideal = summed(1 / np.log2(self._found + 1.0), self._found <= k)
                return summed(1 / np.log2(place + 1.0), place <= k) / ideal
            case "recall":
                return summed(1.0, place <= k) / sizes
            case "precision":
                return summed(1.0, place <= k) / k
            case "map":
                return summed(self._found / place, place <= k) / sizes
        raise ValueError(f"{metric.short} does not follow from ranks.")
