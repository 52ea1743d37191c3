"""Rank all items for many histories, a block of scores at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numba import njit, uint32, uint64
from numpy.typing import NDArray
from torch import Tensor

from models.scorers import Scorer, Scores

Items = NDArray[np.int32]
Places = NDArray[np.int64]

SCORES_PER_BLOCK = 1 << 17
"""Small enough for a block to stay in the processor's cache between the product and the count."""
ITEMS_PER_ENCODING = 1 << 12
QUERIES_HELD = 1 << 16


@dataclass(frozen=True)
class Histories:
    """History i is `items[first[i]:end[i]]`, oldest first, and is not empty."""

    items: Items
    first: Places
    end: Places

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, rows: np.ndarray) -> "Histories":
        return Histories(self.items, self.first[rows], self.end[rows])


@dataclass(frozen=True)
class Ranking:
    rank: Items
    """Of each history's target, from 1. Items with an equal score count as ahead."""
    top: Items
    """`[histories, k]`, best first and lowest index first among equals; −1 where the items ran out."""
    score: NDArray[np.float64]
    """Of `top`."""


def encode(scorer: Scorer, histories: Histories) -> Tensor:
    """A query for each history. Those of like length go together, so that little is padding."""
    length = np.minimum(histories.end - histories.first, scorer.window)
    order, step, parts = np.argsort(length, kind="stable"), max(1, ITEMS_PER_ENCODING // scorer.window), []
    for start in range(0, len(order), step):
        rows = order[start : start + step]
        end, own = histories.end[rows, None], length[rows]
        places = np.minimum(end - own[:, None] + np.arange(scorer.window), end - 1)
        parts.append(scorer.queries(histories.items[places], own))
    return torch.cat(parts)[np.argsort(order)]


class Ranker:
    """Holds what is the same for every model that ranks for these histories."""

    def __init__(self, histories: Histories, n_items: int, window: int, mask: bool) -> None:
        """With `mask`, a history's own items are left out of its ranking."""
        self.histories, self.n_items, self.window, self.mask = histories, n_items, window, mask
        # Histories that a scorer cannot tell apart share a row of scores.
        key = histories.items[histories.end - 1] if window == 1 else histories.end
        _, self._example, self._row = np.unique(key, return_index=True, return_inverse=True)
        self._order = np.lexsort((histories.end, self._row))
        self._start = np.concatenate([[0], np.bincount(self._row).cumsum()])

    def rank(
        self, scorer: Scorer, k: int, targets: Items | None = None, queries: Tensor | None = None
    ) -> Ranking:
        """`queries`, a row for each history, saves encoding them."""
        histories, n = self.histories, len(self.histories)
        result = Ranking(np.zeros(n, np.int32), np.full((n, k), -1, np.int32), np.full((n, k), -np.inf))
        targets = np.zeros(n, np.int32) if targets is None else targets
        first = histories.first if self.mask else histories.end
        for row, scores in self._blocks(scorer, queries):
            asked = self._order[self._start[row] : self._start[row + len(scores)]]
            given = asked, self._row, row, histories.items, first, histories.end, targets
            _rank(scores, *given, result.rank, result.top, result.score)
        return result

    def _blocks(self, scorer: Scorer, known: Tensor | None) -> Iterator[tuple[int, Scores]]:
        block = max(32, SCORES_PER_BLOCK // self.n_items)
        for row in range(0, len(self._example), QUERIES_HELD):
            rows = self._example[row : row + QUERIES_HELD]
            queries = encode(scorer, self.histories[rows]) if known is None else known[rows]
            for done in range(0, len(queries), block):
                yield row + done, scorer.scores(queries[done : done + block])


@njit(cache=True)
def _rank(
    block: Scores,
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
def _select(scores: Scores, top: Items, top_score: NDArray[np.float64]) -> None:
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
