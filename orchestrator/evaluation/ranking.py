"""Rank all items for many queries, a block of scores at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import uint32, uint64
from numpy.typing import NDArray

from models.base import Scorer
from models.data import Items, Places, Queries
from sampling.jit import compiled

Block = NDArray[np.floating]

SCORES_PER_BLOCK = 1 << 17
"""Small enough for a block to stay in the processor's cache between the product and the count."""
LONG_HISTORY = 1024
NEVER = np.iinfo(np.int64).max


class Targets(NamedTuple):
    """Query i has the targets `items[bounds[i]:bounds[i + 1]]`."""

    bounds: Places
    items: Items


@dataclass(frozen=True)
class Ranking:
    rank: Items
    """Of each target, from 1. Items with an equal score count as ahead."""
    served: Items
    """Of each target in the list that is served, where equal scores come in the catalogue's order."""
    top: Items
    """`[queries, k]`, best first and lowest index first among equals; −1 where the items ran out."""
    score: NDArray[np.float64]
    """Of `top`."""


class Ranker:
    """Holds what stays the same from one scorer to the next."""

    def __init__(self, asked: Queries, mask: bool) -> None:
        """With `mask`, a history's own items are left out of its ranking."""
        self.asked, self.mask = asked, mask
        self._keys: np.ndarray | None = None

    def rank(self, scorer: Scorer, k: int, targets: Targets | None = None) -> Ranking:
        asked, n = self.asked, len(self.asked)
        targets = targets or Targets(np.zeros(n + 1, np.int64), np.zeros(0, np.int32))
        rank = np.zeros(len(targets.items), np.int32)
        result = Ranking(rank, rank.copy(), np.full((n, k), -1, np.int32), np.full((n, k), -np.inf))
        first, row = asked.first if self.mask else asked.end, 0
        long = np.full(asked.n_items, NEVER), np.full(2, -1)
        self._share(scorer.alike(asked))
        for scores in scorer.blocks(asked[self._example], max(32, SCORES_PER_BLOCK // asked.n_items)):
            served = self._order[self._start[row] : self._start[row + len(scores)]]
            given = served, self._row, row, asked.items, first, asked.end, *targets, *long
            _rank(scores, *given, result.rank, result.served, result.top, result.score)
            row += len(scores)
        return result

    def _share(self, keys: np.ndarray | None) -> None:
        """Queries share a row of scores only if the scorer has given them one key."""
        keys = np.arange(len(self.asked)) if keys is None else keys
        if self._keys is None or not np.array_equal(keys, self._keys):
            _, self._example, self._row = np.unique(keys, return_index=True, return_inverse=True)
            self._order = np.lexsort((self.asked.end, self._row))
            self._start, self._keys = np.concatenate([[0], np.bincount(self._row).cumsum()]), keys


@compiled()
def _rank(
    block: Block,
    asked: Places,
    row_of: Places,
    first_row: int,
    items: Items,
    first: Places,
    end: Places,
    bounds: Places,
    targets: Items,
    seen_at: Places,
    seen_span: Places,
    rank: Items,
    served: Items,
    top: Items,
    top_score: NDArray[np.float64],
) -> None:
    """`seen_at` has where each item first stands in the `seen_span` of the latest long history. Its user's
    further queries then cost no pass over it."""
    scores, before = np.empty(block.shape[1], block.dtype), -1
    for i in asked:
        given = block[row_of[i] - first_row]
        again = before >= 0 and (row_of[i], first[i], end[i]) == (row_of[before], first[before], end[before])
        if again:
            top[i], top_score[i] = top[before], top_score[before]
        elif end[i] - first[i] < LONG_HISTORY:
            for item in range(len(scores)):
                scores[item] = given[item]
            for event in range(uint64(first[i]), uint64(end[i])):
                scores[uint32(items[event])] = -np.inf
        else:
            if seen_span[0] != first[i]:
                seen_at[:], seen_span[:] = NEVER, first[i]
            for event in range(seen_span[1], end[i]):
                seen_at[items[event]] = min(seen_at[items[event]], event)
            seen_span[1], known = max(seen_span[1], end[i]), end[i]
            for item in range(len(scores)):
                scores[item] = given[item] if seen_at[item] >= known else -np.inf
        if not again:
            _select(scores, top[i], top_score[i])
        before = i
        for target in range(bounds[i], bounds[i + 1]):
            own, behind, later = scores[targets[target]], uint32(0), uint32(0)
            for item in range(uint64(targets[target])):
                behind = uint32(behind + (scores[item] < own))
            for item in range(uint64(targets[target] + 1), uint64(len(scores))):
                behind = uint32(behind + (scores[item] < own))
                later = uint32(later + (scores[item] == own))
            rank[target], served[target] = len(scores) - behind, len(scores) - behind - later


@compiled()
def _select(scores: Block, top: Items, top_score: NDArray[np.float64]) -> None:
    """Fill `top`. The k-th largest of some groups' maxima is a floor under the k-th largest score, so only
    the groups that reach it are read again. All the rest is done in vector instructions."""
    k, n = len(top), len(scores)
    groups = max(64, 2 * k)
    if groups > n or k > 100:
        order = np.argsort(-scores, kind="mergesort")[:k]
        order = order[scores[order] > -np.inf]
        top[: len(order)], top_score[: len(order)] = order, scores[order]
        return
    peak = np.full(groups, -np.inf, scores.dtype)
    for start in range(0, n, groups):
        for group in range(min(groups, n - start)):
            value = scores[uint64(start + group)]
            peak[group] = value if value > peak[group] else peak[group]
    floor = -np.inf
    for group in range(groups):
        reached = uint32(0)
        for other in range(groups):
            reached = uint32(reached + (peak[other] >= peak[group]))
        floor = max(floor, peak[group] if reached >= k else -np.inf)
    for group in range(groups):
        if peak[group] >= floor:
            for item in range(group, n, groups):
                value = scores[uint64(item)]
                if value >= floor:
                    place = k
                    while place and (value, -item) > (top_score[place - 1], -np.int64(top[place - 1])):
                        place -= 1
                        if place + 1 < k:
                            top[place + 1], top_score[place + 1] = top[place], top_score[place]
                    if place < k:
                        top[place], top_score[place] = item, value
