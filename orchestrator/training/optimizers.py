"""Update the weights: the optimiser, its schedule and the regularisers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.block import Dense
from models.network import Network
from models.ops.kernels import Matrix, dot, kernel
from models.ops.lanes import LANES, fill, load, sqrt, store
from orchestrator.training.settings import TrainConfig
from sampling.graph import Ids

BETAS, EPSILON = (0.9, 0.999), 1e-8
ONE_ROW = np.zeros(1, np.uint32)
FROM_TORCH: dict[str, tuple[Any, dict[str, Any]]] = {
    "adam": (torch.optim.Adam, {"betas": BETAS, "eps": EPSILON}),
    "lazy_adam": (torch.optim.Adam, {"betas": BETAS, "eps": EPSILON}),
    "sgd": (torch.optim.SGD, {}),
    "momentum": (torch.optim.SGD, {"momentum": 0.9}),
    "adagrad": (torch.optim.Adagrad, {}),
    "rmsprop": (torch.optim.RMSprop, {}),
}


def learning_rate(config: TrainConfig, step: int, steps: int) -> float:
    """For `step`, from 1, of `steps` in all."""
    rising = config.warmup * steps
    if step < rising:
        return config.learning_rate * step / rising
    left = (steps - step + 1) / (steps - rising + 1)
    return (
        config.learning_rate
        * {"none": 1, "linear": left, "cosine": math.sin(left * math.pi / 2) ** 2}[config.decay]
    )


def _matrices(network: Network) -> Iterator[Tensor]:
    """The dense layers' weights without their biases, each with a first axis for the seeds."""
    for module in network.modules():
        for weight in module.parameters(recurse=False):
            if isinstance(module, Dense):
                yield weight[:, :-1]
            elif weight.ndim == 2:
                yield weight[None]


def penalty(config: TrainConfig, network: Network) -> Tensor | float:
    """Thesis 2.19 and 2.20, summed over the seeds."""
    return sum(config.l1 * w.abs().sum() + config.l2 / 2 * w.square().sum() for w in _matrices(network))


@torch.no_grad()
def limit_norms(network: Network, limit: float) -> None:
    """Thesis 2.21."""
    for weight in _matrices(network):
        weight *= (limit / torch.linalg.matrix_norm(weight, keepdim=True)).clamp(max=1)


class TorchOptimizer:
    """torch.optim, on any device. `state` maps "parameter/quantity" to tensors of the parameter's shape."""

    def __init__(
        self, config: TrainConfig, network: Network, state: dict[str, Tensor], steps_done: int
    ) -> None:
        self.config, self.named = config, dict(network.named_parameters())
        self.table: Any = network.encoder.inputs.table
        kind, options = FROM_TORCH[config.optimizer]
        fused = {"fused": True} if kind is torch.optim.Adam and self.table.is_cuda else {}
        self.optimizer = kind(self.named.values(), config.learning_rate, **options, **fused)
        for key, value in state.items():
            name, quantity = key.split("/")
            step = torch.tensor(float(steps_done), device=self.table.device if fused else "cpu")
            self.optimizer.state[self.named[name]] |= {quantity: value.to(self.table.device), "step": step}

    def state(self) -> dict[str, Tensor]:
        each = ((name, self.optimizer.state[weight]) for name, weight in self.named.items())
        return {f"{name}/{key}": kept[key] for name, kept in each for key in kept if key != "step"}

    @torch.no_grad()
    def step(self, rate: float, number: int) -> None:
        lazy = self.config.optimizer == "lazy_adam"
        if lazy:
            moments = self.optimizer.state[self.table]
            before = {key: value.clone() for key, value in moments.items() if key != "step"}
            table, used = self.table.clone(), (self.table.grad != 0).any(dim=2, keepdim=True)
        if self.config.weight_decay:
            torch._foreach_mul_(list(self.named.values()), 1 - rate * self.config.weight_decay)
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        if lazy:
            for now, old in (self.table, table), *((moments[key], old) for key, old in before.items()):
                now.copy_(now.where(used, old))


class KernelAdam:
    """The same Adam and lazy Adam on the CPU. One pass updates a row and clears its gradient, which takes
    under half the time of PyTorch's fused Adam, and gives each stacked seed exactly its own figures."""

    def __init__(
        self, config: TrainConfig, network: Network, state: dict[str, Tensor], steps_done: int
    ) -> None:
        self.config = config
        self.table: Any = network.encoder.inputs.table
        self._state: dict[str, Tensor] = {}
        self._arrays = []
        for name, weight in network.named_parameters():
            weight.grad = torch.zeros_like(weight)
            keys = f"{name}/exp_avg", f"{name}/exp_avg_sq"
            self._state |= {key: state.get(key, weight.grad).clone() for key in keys}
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
