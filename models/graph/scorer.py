"""Scores with a trained graph model, which needs its items' vectors and its query, and no layer."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.base import Tensors, section
from models.data import Queries
from models.graph.config import EncoderConfig
from models.sections import Recipe
from models.vectors import VectorScorer

ITEMS_PER_ENCODING = 1 << 12


def targets_of(model: EncoderConfig, recipe: Recipe, weights: Tensors) -> Tensor:
    """The last column is for what depends only on the item: its bias, or −|x|²/2, which orders items as
    their distance from the query does. A query has a 1 there."""
    if "targets" in weights:
        return weights["targets"]
    targets = functional.pad(weights["vectors"], (0, 1))
    if "network/as_target" in weights:
        targets += weights["network/as_target"]
    if model.euclidean(recipe):
        targets[:, -1] = weights["vectors"].square().sum(dim=1) / -2
    return targets


class GraphScorer(VectorScorer):
    def __init__(self, model: EncoderConfig, recipe: Recipe, weights: Tensors, device: str) -> None:
        super().__init__(targets_of(model, recipe, weights).to(device), weights["vectors"].to(device))
        with torch.random.fork_rng(devices=[]):
            self.query = recipe.query.build(self.vectors.shape[1])
        self.query.load_state_dict(section(weights, "network/query."))
        self.query.to(device).eval()
        self.window, self.costly = recipe.query.window, recipe.query.window > 1

    def alike(self, asked: Queries) -> np.ndarray:
        return asked.last_basket_keys() if self.window == 1 else asked.end

    @torch.no_grad()
    def encode(self, asked: Queries) -> Tensor:
        of_basket = self.window == 1 and asked.baskets is not None
        queries = self._mean(asked.last_basket()) if of_basket else self._read(asked)
        return functional.pad(queries, (0, 1), value=1.0)

    def _mean(self, asked: Queries) -> Tensor:
        start, items = (torch.from_numpy(each).long().to(self.vectors.device) for each in asked.bags())
        return functional.embedding_bag(items, self.vectors, start[:-1], mode="mean")

    def _read(self, asked: Queries) -> Tensor:
        """Histories of like length go together, so that little is padding."""
        length, device = np.minimum(asked.end - asked.first, self.window), self.vectors.device
        order, step, parts = np.argsort(length, kind="stable"), max(1, ITEMS_PER_ENCODING // self.window), []
        for start in range(0, len(order), step):
            rows = order[start : start + step]
            end, own = asked.end[rows, None], length[rows]
            recent = asked.items[np.minimum(end - own[:, None] + np.arange(own.max()), end - 1)]
            each = self.query(self.vectors[torch.from_numpy(recent).to(device)])
            parts.append(each[torch.arange(len(each), device=device), torch.from_numpy(own - 1).to(device)])
        return torch.cat(parts)[np.argsort(order)]
