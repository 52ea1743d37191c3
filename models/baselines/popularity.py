"""The same list for everyone: the items with the most training events."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from models.base import ModelConfig, ModelError, Scorer, Traits

if TYPE_CHECKING:
    from models.base import Scores, Tensors
    from models.data import Items, Queries, TrainingData
    from models.sections import Recipe


class PopularityConfig(ModelConfig):
    """An item's number of training events."""

    name: Literal["popularity"] = "popularity"

    @property
    def traits(self) -> Traits:
        return Traits(floor=True)

    def scorer(self, recipe: Recipe, data: TrainingData, weights: Tensors, device: str) -> Scorer:
        return Popularity(data)


class Popularity(Scorer):
    def __init__(self, data: TrainingData) -> None:
        self.count = data.events.item_count.astype(float)

    def scores(self, asked: Queries) -> Scores:
        return self.count[None].repeat(len(asked), axis=0)

    def alike(self, asked: Queries) -> Items:
        return asked.last * 0

    def likeness(self) -> Scorer:
        raise ModelError("popularity does not know which items are alike.")
