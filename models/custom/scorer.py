"""Asks a user's model, and checks what it answers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from models.base import Scorer
from models.custom.batches import QueryBatch
from models.custom.config import VECTOR_METHODS
from models.custom.instance import Instance
from models.data import Queries
from models.vectors import VectorScorer
from sampling.rng import Stream

# A call may propagate over a whole graph, so there are few of them.
SCORES_PER_CALL = 1 << 24
QUERIES_PER_CALL = 1 << 12


def scorer_of(instance: Instance) -> Scorer:
    instance.set_training(False)
    return CustomVectors(instance) if instance.config.has(*VECTOR_METHODS) else CustomScores(instance)


class CustomScores(Scorer):
    def __init__(self, instance: Instance) -> None:
        self.instance = instance

    def scores(self, asked: Queries) -> NDArray[np.floating]:
        return _answer(self.instance, "scores", asked, asked.n_items).numpy(force=True)

    def blocks(self, asked: Queries, size: int) -> Iterator[NDArray[np.floating]]:
        return super().blocks(asked, min(QUERIES_PER_CALL, max(size, SCORES_PER_CALL // asked.n_items)))


class CustomVectors(VectorScorer):
    costly = True

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        super().__init__(_answer(instance, "item_vectors", None, None).float())

    def encode(self, asked: Queries) -> Tensor:
        each = (asked[start : start + QUERIES_PER_CALL] for start in range(0, len(asked), QUERIES_PER_CALL))
        width = self.targets.shape[1]
        return torch.cat([_answer(self.instance, "query_vectors", some, width).float() for some in each])


def _answer(instance: Instance, method: str, asked: Queries | None, width: int | None) -> Tensor:
    """A matrix with a row for each query or, without queries, for each item."""
    given = () if asked is None else (QueryBatch(asked, instance.device if instance.is_module else None),)
    number = int(asked.end[0]) if asked else 0
    with torch.no_grad(), instance.drawing(Stream.INFERENCE, number):
        answer = getattr(instance.model, method)(*given)
    try:
        matrix = _as_tensor(answer)
    except (TypeError, ValueError):
        raise instance.fault(method, f"gave {type(answer).__name__}. Return an array or a tensor.") from None
    rows, noun = (instance.data.n_items, "item") if asked is None else (len(asked), "query")
    if matrix.ndim != 2 or len(matrix) != rows or width not in (None, matrix.shape[1]):
        wanted = f"({rows}, {width or 'width'})"
        raise instance.fault(method, f"gave the shape {tuple(matrix.shape)}, not {wanted}: a row per {noun}.")
    if matrix.isnan().any() or (method != "scores" and matrix.isinf().any()):
        raise instance.fault(method, "gave NaN or infinity. Some items may have no training events.")
    return matrix.to(instance.device)


def _as_tensor(answer: Any) -> Tensor:
    if not isinstance(answer, Tensor):
        array = np.asarray(answer.toarray() if sparse.issparse(answer) else answer)
        answer = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    dense = answer.detach().to_dense()
    # Large whole numbers, such as times, would tie in single precision.
    narrow = dense.is_floating_point() and dense.dtype != torch.float64
    return (dense.float() if narrow else dense.double()).contiguous()
