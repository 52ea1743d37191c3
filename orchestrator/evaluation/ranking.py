"""Rank all items for many queries, a block of scores at a time."""

from dataclasses import dataclass

import numpy as np
from numba import njit, uint32, uint64
from numpy.typing import NDArray

from models.base import Scorer
from models.data import Items, Places, Queries

Block = NDArray[np.floating]

SCORES_PER_BLOCK = 1 << 17
"""Small enough for a block to stay in the processor's cache between the product and the count."""


@dataclass(frozen=True)
class Ranking:
    rank: Items
    """Of each query's target, from 1. Items with an equal score count as ahead."""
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

    def rank(self, scorer: Scorer, k: int, targets: Items | None = None) -> Ranking:
        asked, n = self.asked, len(self.asked)
        result = Ranking(np.zeros(n, np.int32), np.full((n, k), -1, np.int32), np.full((n, k), -np.inf))
        targets = np.zeros(n, np.int32) if targets is None else targets
        first, row = asked.first if self.mask else asked.end, 0
        self._share(scorer.alike(asked))
        for scores in scorer.blocks(asked[self._example], max(32, SCORES_PER_BLOCK // asked.n_items)):
            served = self._order[self._start[row] : self._start[row + len(scores)]]
            given = served, self._row, row, asked.items, first, asked.end, targets
            _rank(scores, *given, result.rank, result.top, result.score)
            row += len(scores)
        return result

    def _share(self, keys: np.ndarray | None) -> None:
        """Queries share a row of scores only if the scorer has given them one key."""
        keys = np.arange(len(self.asked)) if keys is None else keys
        if self._keys is None or not np.array_equal(keys, self._keys):
            _, self._example, self._row = np.unique(keys, return_index=True, return_inverse=True)
            self._order = np.lexsort((self.asked.end, self._row))
            self._start, self._keys = np.concatenate([[0], np.bincount(self._row).cumsum()]), keys


@njit(cache=True)
def _rank(
    block: Block,
    asked: Places,
    row_of: Places,
    first_row: int,
    items: Items,
    first: Places,
    end: Places,
    targets: Items,
    rank: Items,
    top: Items,
    top_score: NDArray[np.float64],
) -> None:
    scores, before = np.empty(block.shape[1], block.dtype), -1
    for i in asked:
        if (
            before >= 0
            and end[i] == end[before]
            and first[i] == first[before]
            and row_of[i] == row_of[before]
        ):
            top[i], top_score[i] = top[before], top_score[before]
        else:
            given = block[row_of[i] - first_row]
            for item in range(len(scores)):
                scores[item] = given[item]
            for event in range(uint64(first[i]), uint64(end[i])):
                scores[uint32(items[event])] = -np.inf
            _select(scores, top[i], top_score[i])
        before, own, behind = i, scores[targets[i]], uint32(0)
        for item in range(len(scores)):
            behind = uint32(behind + (scores[item] < own))
        rank[i] = len(scores) - behind


@njit(cache=True)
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
