"""What evaluation and recommendation ask: a score for every item, given the end of a history."""

from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Scores = NDArray[np.floating]


class Scorer(Protocol):
    window: int
    """How many of the most recent items it reads."""

    def queries(self, recent: NDArray[np.int32], length: NDArray[np.int64]) -> Tensor:
        """A row for each of `[rows, window]` histories, which are padded on the right."""

    def scores(self, queries: Tensor) -> Scores:
        """`[queries, items]`; higher is better."""


class VectorScorer:
    """Scores by the inner product of a query, with a 1 appended, and each row of `targets`.

    The last column of `targets` is for what depends only on the item: its bias, or −|x|²/2, which orders
    items as their distance from the query does.
    """

    def __init__(self, vectors: Tensor, targets: Tensor, query: nn.Module, window: int) -> None:
        self.vectors, self.targets, self.query, self.window = vectors, targets, query, window
        self._columns = targets.T.contiguous()

    @torch.no_grad()
    def queries(self, recent: NDArray[np.int32], length: NDArray[np.int64]) -> Tensor:
        device = self.vectors.device
        each = self.query(self.vectors[torch.from_numpy(recent[:, : length.max()]).to(device)])
        last = each[torch.arange(len(each), device=device), torch.from_numpy(length - 1).to(device)]
        return nn.functional.pad(last, (0, 1), value=1.0)

    def scores(self, queries: Tensor) -> Scores:
        return (queries @ self._columns).numpy(force=True)
