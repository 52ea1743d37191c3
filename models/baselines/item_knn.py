"""Item-to-item nearest neighbours."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from models.base import ModelConfig, Scorer

if TYPE_CHECKING:
    from models.base import Scores, Tensors
    from models.data import Items, Queries, TrainingData
    from models.sections import Recipe


class ItemKNNConfig(ModelConfig):
    """The cosine between an item's set of users and the last item's."""

    name: Literal["item_knn"] = "item_knn"

    def scorer(self, recipe: Recipe, data: TrainingData, weights: Tensors, device: str) -> Scorer:
        return ItemKNN(data)


class ItemKNN(Scorer):
    """Keeps the sparse events, and makes each block of scores from those."""

    def __init__(self, data: TrainingData) -> None:
        self.by_user = data.matrix()
        self.by_item = self.by_user.T.tocsr()
        self.norm = self.by_item.count_nonzero(axis=1).clip(1) ** 0.5

    def scores(self, asked: Queries) -> Scores:
        return (self.by_item[asked.last] @ self.by_user).toarray() / self.norm / self.norm[asked.last, None]

    def alike(self, asked: Queries) -> Items:
        return asked.last
