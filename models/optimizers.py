"""Update the weights: the optimiser, its schedule and the regularisers."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor

from models.sections import TrainConfig

BETAS, EPSILON = (0.9, 0.999), 1e-8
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


class Optimizer(Protocol):
    def state(self) -> dict[str, Tensor]:
        """Maps "parameter/quantity" to tensors of the parameter's shape."""

    def stepping(self) -> AbstractContextManager[None]:
        """Around an epoch's steps. Outside it, gradients take no memory."""

    def step(self, rate: float, number: int) -> None:
        """Apply the gradients, and clear them."""


def descend(
    config: TrainConfig,
    optimizer: Optimizer,
    loss: Tensor,
    matrices: Callable[[], Iterable[Tensor]],
    step: int,
    steps: int,
) -> None:
    """Take `step`, from 1, of `steps`. `matrices` are the dense layers' weights, without their biases."""
    if config.l1 or config.l2:
        for weight in matrices():  # Thesis 2.19 and 2.20.
            (config.l1 * weight.abs().sum() + config.l2 / 2 * weight.square().sum()).backward()
    loss.backward(torch.ones_like(loss))
    optimizer.step(learning_rate(config, step, steps), step)
    if config.max_norm:
        with torch.no_grad():
            for weight in matrices():  # Thesis 2.21.
                weight *= (config.max_norm / torch.linalg.matrix_norm(weight, keepdim=True)).clamp(max=1)


class TorchOptimizer:
    """torch.optim, on any device. `lazy_adam` leaves the rows of `tables` alone that have no gradient."""

    def __init__(self, config: TrainConfig, named: dict[str, Any], tables: Sequence[Any]) -> None:
        self.config, self.named = config, named
        self.tables = tables if config.optimizer == "lazy_adam" else ()
        kind, options = FROM_TORCH[config.optimizer]
        self.fused = kind is torch.optim.Adam and all(weight.is_cuda for weight in named.values())
        fused = {"fused": True} if self.fused else {}
        self.inner = kind(named.values(), config.learning_rate, **options, **fused)

    def stepping(self) -> AbstractContextManager[None]:
        return nullcontext()

    def restore(self, state: dict[str, Tensor], steps_done: int) -> None:
        for key, value in state.items():
            name, quantity = key.split("/")
            weight = self.named[name]
            step = torch.tensor(float(steps_done), device=weight.device if self.fused else "cpu")
            self.inner.state[weight] |= {quantity: value.to(weight.device), "step": step}

    def state(self) -> dict[str, Tensor]:
        each = ((name, self.inner.state[weight]) for name, weight in self.named.items())
        return {f"{name}/{key}": kept[key] for name, kept in each for key in kept if key != "step"}

    @torch.no_grad()
    def step(self, rate: float, number: int) -> None:
        before = []
        for table in (table for table in self.tables if table.grad is not None):
            used = (table.grad != 0).any(dim=-1, keepdim=True)
            moments = [value for key, value in self.inner.state[table].items() if key != "step"]
            before += [(tensor, tensor.clone(), used) for tensor in (table, *moments)]
        if self.config.weight_decay:
            torch._foreach_mul_(list(self.named.values()), 1 - rate * self.config.weight_decay)
        self.inner.param_groups[0]["lr"] = rate
        self.inner.step()
        self.inner.zero_grad()
        for now, old, used in before:
            now.copy_(now.where(used, old))
