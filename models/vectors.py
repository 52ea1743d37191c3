"""Scorers that take the inner product of a query's vector and each item's."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models.base import Scorer
from models.data import Queries

QUERIES_HELD = 1 << 16


class VectorScorer(Scorer):
    """A subclass defines `encode`."""

    costly = False
    """Whether encoding takes so long that each known user's vector is worth storing."""

    def __init__(self, targets: Tensor, vectors: Tensor | None = None) -> None:
        """`targets` has a row for each item. `vectors`, if they differ, are those that tell items alike."""
        self.targets, self.vectors = targets, targets if vectors is None else vectors
        self._columns = targets.T.contiguous()

    def encode(self, asked: Queries) -> Tensor:
        """A row for each query, as wide as `targets`."""
        raise NotImplementedError

    def scores(self, asked: Queries) -> NDArray[np.floating]:
        return np.concatenate(list(self.blocks(asked, len(asked))))

    def blocks(self, asked: Queries, size: int) -> Iterator[NDArray[np.floating]]:
        for start in range(0, len(asked), QUERIES_HELD):
            for rows in self.encode(asked[start : start + QUERIES_HELD]).split(size):
                yield (rows @ self._columns).numpy(force=True)

    def likeness(self) -> "Cosine":
        return Cosine(functional.normalize(self.vectors, dim=1))


class Cosine(VectorScorer):
    """Asks with the last item's own unit vector."""

    def encode(self, asked: Queries) -> Tensor:
        return self.targets[asked.last]


class EncodedUsers(VectorScorer):
    """Answers for known users, from vectors that were encoded beforehand."""

    def __init__(self, targets: Tensor, users: Tensor) -> None:
        super().__init__(targets)
        self.users = users

    def encode(self, asked: Queries) -> Tensor:
        return self.users[asked.user]
