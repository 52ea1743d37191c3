"""Item-to-item nearest neighbours."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from models.base import ModelConfig, Scorer

if TYPE_CHECKING:
    from models.base import Scores, Tensors
    from models.data import Places, Queries, TrainingData
    from models.sections import Recipe


class ItemKNNConfig(ModelConfig):
    """The cosine between an item's set of users and the last item's, summed over the last basket."""

    name: Literal["item_knn"] = "item_knn"

    def scorer(self, recipe: Recipe, data: TrainingData, weights: Tensors, device: str) -> Scorer:
        return ItemKNN(data)


class ItemKNN(Scorer):
    """Keeps the sparse events, and makes each block of scores from those."""

    def __init__(self, data: TrainingData) -> None:
        self.by_user = data.matrix().astype(float)
        self.by_item = self.by_user.T.tocsr()
        self.norm = self.by_item.count_nonzero(axis=1).clip(1) ** 0.5

    def scores(self, asked: Queries) -> Scores:
        # Weights relative to the last item's keep a single item's counts whole, and so its ties exact.
        basket, last = asked.last_basket().matrix(), self.norm[asked.last, None]
        basket.data = last[basket.nonzero()[0], 0] / self.norm[basket.indices]
        return (basket @ self.by_item @ self.by_user).toarray() / self.norm / last

    def alike(self, asked: Queries) -> Places:
        return asked.last_basket_keys()
