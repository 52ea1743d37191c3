"""Makes the queries of many histories once, and ranks from them later."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from models.scorers import Scorer, Scores, VectorScorer
from orchestrator.training.ranking import SCORES_PER_BLOCK, Histories, Ranker

ITEMS_PER_ENCODING = 1 << 11


def encode(scorer: VectorScorer, histories: Histories) -> Tensor:
    """A query for each history. Those of like length go together, so that little is padding."""
    length = np.minimum(histories.end - histories.first, scorer.window)
    order, queries = np.argsort(length, kind="stable"), torch.empty(len(length), scorer.targets.shape[1])
    step = max(1, ITEMS_PER_ENCODING // scorer.window)
    for start in range(0, len(order), step):
        rows = order[start : start + step]
        end, own = histories.end[rows, None], length[rows]
        places = np.minimum(end - own[:, None] + np.arange(scorer.window), end - 1)
        queries[rows] = scorer.queries(histories.items[places], own)
    return queries


class StoredRanker(Ranker):
    def __init__(self, histories: Histories, n_items: int, window: int, mask: bool, queries: Tensor) -> None:
        """`queries` has a row for each history."""
        super().__init__(histories, n_items, window, mask)
        self._queries = queries[self._order[self._start[:-1]]]

    def _blocks(self, scorer: Scorer) -> Iterator[tuple[int, Scores]]:
        block = max(32, SCORES_PER_BLOCK // self.n_items)
        for row in range(0, len(self._queries), block):
            yield row, scorer.scores(self._queries[row : row + block])
