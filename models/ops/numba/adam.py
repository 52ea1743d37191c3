"""Adam as a kernel."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.ops.numba.kernels import Matrix, dot, kernel
from models.ops.numba.lanes import LANES, fill, load, sqrt, store
from models.optimizers import BETAS, EPSILON
from models.sections import TrainConfig
from sampling.graph import Ids

ONE_ROW = np.zeros(1, np.uint32)


class KernelAdam:
    """Adam and lazy Adam on the CPU. One pass updates a row and clears its gradient, which takes
    under half the time of PyTorch's fused Adam, and gives each stacked seed exactly its own figures."""

    def __init__(
        self, config: TrainConfig, named: dict[str, Any], tables: Sequence[Any], state: dict[str, Tensor]
    ) -> None:
        self.config, [self.table] = config, tables
        self._named = named
        self._state = {
            key: state[key] if key in state else torch.zeros_like(weight)
            for name, weight in named.items()
            for key in (f"{name}/exp_avg", f"{name}/exp_avg_sq")
        }
        self._arrays: list[tuple[bool, list[np.ndarray]]] = []
        self._seen = np.zeros(self.table.shape[:2].numel(), np.bool_)

    @contextmanager
    def stepping(self) -> Iterator[None]:
        self._arrays = [self._with_gradient(name, weight) for name, weight in self._named.items()]
        try:
            yield
        finally:
            self._arrays = []
            for weight in self._named.values():
                weight.grad = None

    def _with_gradient(self, name: str, weight: Any) -> tuple[bool, list[np.ndarray]]:
        weight.grad = torch.zeros_like(weight)
        lazy = weight is self.table and self.config.optimizer == "lazy_adam"
        tensors = weight, weight.grad, self._state[f"{name}/exp_avg"], self._state[f"{name}/exp_avg_sq"]
        return lazy, [t.detach().numpy().reshape(-1, t.shape[-1] if lazy else t.numel()) for t in tensors]

    def state(self) -> dict[str, Tensor]:
        return self._state

    def step(self, rate: float, number: int) -> None:
        root = math.sqrt(1 - BETAS[1] ** number)
        factors = rate * root / (1 - BETAS[0] ** number), EPSILON * root, 1 - rate * self.config.weight_decay
        for lazy, arrays in self._arrays:
            rows = _distinct(self.table.rows_read, self._seen) if lazy else ONE_ROW
            _adam(*arrays, *factors, rows, lazy)


@kernel
def _adam(
    weight: Matrix,
    grad: Matrix,
    mean: Matrix,
    square: Matrix,
    rate: float,
    epsilon: float,
    keep: float,
    rows: Ids,
    lazy: bool,
) -> None:
    for row in rows:
        if lazy and dot(grad, row, grad, row) == 0:
            continue
        for at in range(0, weight.shape[1], LANES):
            g = load(grad, row, at)
            m = BETAS[0] * load(mean, row, at) + (1 - BETAS[0]) * g
            v = BETAS[1] * load(square, row, at) + (1 - BETAS[1]) * g * g
            store(weight, row, at, keep * load(weight, row, at) - rate * m / (sqrt(v) + epsilon))
            store(mean, row, at, m)
            store(square, row, at, v)
            store(grad, row, at, fill(0))


@kernel
def _distinct(rows: Ids, seen: np.ndarray) -> Ids:
    found, count = np.empty(len(rows) + 1, np.uint32), np.uint64(0)
    for row in rows:
        found[count] = row
        count += np.uint64(not seen[row])
        seen[row] = True
    for row in found[:count]:
        seen[row] = False
    return found[:count]
