"""EASE (Steck, 2019): a linear autoencoder over items, in closed form.

With X the users × items matrix and P = (XᵀX + λI)⁻¹, B = I − P diag(P)⁻¹, and a history r scores r B.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from models.base import ClosedForm, Learner, ModelConfig, ModelError, Scorer, Traits

if TYPE_CHECKING:
    from torch import Tensor

    from models.base import Scores, Tensors
    from models.data import Queries, TrainingData
    from models.sections import Recipe

COPIES = 4
"""Of the items × items matrix, at most, while it is inverted or saved."""
ITEMS_PER_PRODUCT = 2048


class EASEConfig(ModelConfig):
    """EASE: each item's column regressed on all others. It holds items × items numbers."""

    name: Literal["ease"] = "ease"
    l2: float = Field(500.0, gt=0, description="The penalty λ on the weights' squares.")

    @property
    def traits(self) -> Traits:
        return Traits(weights=True)

    def learner(self, recipe: Recipe, data: TrainingData, device: str) -> Learner:
        import psutil

        needed, memory = COPIES * 4 * data.n_items**2, psutil.virtual_memory().total
        if needed > memory:
            raise ModelError(
                f"ease needs {needed / 1e9:,.0f} GB for {data.n_items:,} items, and this machine has "
                f"{memory / 1e9:,.0f} GB. Raise data.filters.min_item_events, or choose another model."
            )
        return ClosedForm(lambda seed: {"weights": self._solve(data)})

    def scorer(self, recipe: Recipe, data: TrainingData, weights: Tensors, device: str) -> Scorer:
        return EASE(weights["weights"])

    def _solve(self, data: TrainingData) -> Tensor:
        import torch

        by_user, gram = data.matrix(), torch.empty(data.n_items, data.n_items)
        by_item = by_user.T.tocsr()
        for start in range(0, data.n_items, ITEMS_PER_PRODUCT):
            rows = slice(start, start + ITEMS_PER_PRODUCT)
            (by_item[rows] @ by_user).toarray(out=gram[rows].numpy())
        gram.diagonal().add_(self.l2)
        gram, failed = torch.linalg.cholesky_ex(gram)
        if failed:
            raise ModelError(f"model.l2 is {self.l2:g}, too small to invert these counts. Raise it.")
        inverse = torch.cholesky_inverse(gram).contiguous()
        return inverse.div_(-inverse.diagonal()).fill_diagonal_(0)


class EASE(Scorer):
    def __init__(self, weights: Tensor) -> None:
        self.weights = weights

    def scores(self, asked: Queries) -> Scores:
        import torch

        had = asked.matrix()
        items, start = torch.from_numpy(had.indices).long(), torch.from_numpy(had.indptr[:-1]).long()
        return torch.nn.functional.embedding_bag(items, self.weights, start, mode="sum").numpy()
