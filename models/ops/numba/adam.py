"""Adam as a kernel."""

import math
from collections.abc import Sequence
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
        self._state: dict[str, Tensor] = {}
        self._arrays = []
        for name, weight in named.items():
            weight.grad = torch.zeros_like(weight)
            keys = f"{name}/exp_avg", f"{name}/exp_avg_sq"
            self._state |= {key: state[key] if key in state else torch.zeros_like(weight) for key in keys}
            lazy = weight is self.table and config.optimizer == "lazy_adam"
            tensors = weight, weight.grad, *(self._state[key] for key in keys)
            self._arrays.append(
                (lazy, [t.detach().numpy().reshape(-1, t.shape[-1] if lazy else t.numel()) for t in tensors])
            )
        self._seen = np.zeros(self.table.shape[:2].numel(), np.bool_)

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
