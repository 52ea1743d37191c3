"""A first-order Markov chain over items."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from models.base import ModelConfig, Scorer

if TYPE_CHECKING:
    from models.base import Scores, Tensors
    from models.data import Places, Queries, TrainingData
    from models.sections import Recipe


class MarkovConfig(ModelConfig):
    """How often an item directly followed those of the last basket; popularity decides equal counts."""

    name: Literal["markov"] = "markov"

    def scorer(self, recipe: Recipe, data: TrainingData, weights: Tensors, device: str) -> Scorer:
        return Markov(data)


class Markov(Scorer):
    def __init__(self, data: TrainingData) -> None:
        self.following = data.events.transitions().matrix()
        self.following.sum_duplicates()
        self.tie_break = data.events.item_count / (data.events.item_count.max() + 1)

    def scores(self, asked: Queries) -> Scores:
        return (asked.last_basket().matrix() @ self.following).toarray() + self.tie_break

    def alike(self, asked: Queries) -> Places:
        return asked.last_basket_keys()
