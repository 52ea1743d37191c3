"""Baselines that count. They keep the sparse events and make each block of scores from those."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from models.scorers import Scores
from sampling.graph import Interactions


class Popularity:
    """An item's number of training events."""

    window = 1

    def __init__(self, data: Interactions) -> None:
        self.count = data.item_count.astype(np.float64)

    def queries(self, recent: NDArray[np.int32], length: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(recent[:, 0])

    def scores(self, queries: Tensor) -> Scores:
        return np.tile(self.count, (len(queries), 1))


class Markov(Popularity):
    """How often an item directly followed the last one; popularity decides equal counts."""

    def __init__(self, data: Interactions) -> None:
        super().__init__(data)
        self.following = data.transitions().matrix()
        self.following.sum_duplicates()

    def scores(self, queries: Tensor) -> Scores:
        return self.following[queries.numpy()].toarray() + self.count / (self.count.max() + 1)


class ItemKNN(Popularity):
    """The cosine between an item's set of users and the last item's."""

    def __init__(self, data: Interactions) -> None:
        self.by_user = data.matrix().astype(np.float32)
        self.by_item = sparse.csr_array(self.by_user.T)
        self.norm = np.sqrt(np.diff(self.by_item.indptr).clip(1))

    def scores(self, queries: Tensor) -> Scores:
        return (
            (self.by_item[queries.numpy()] @ self.by_user).toarray()
            / self.norm
            / self.norm[queries.numpy(), None]
        )


BASELINES = {"popularity": Popularity, "markov": Markov, "item_knn": ItemKNN}
