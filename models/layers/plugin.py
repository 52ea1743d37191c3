"""Checks what a user's layer takes and gives. The kernels would crash on a wrong shape."""

from typing import Any

import torch
from torch import Tensor, nn

from models.base import ModelError
from models.graph.block import Block


def checked(layer: Any, path: str, width: int) -> nn.Module:
    """By hooks, which leave the names of its weights as they are."""
    if not isinstance(layer, nn.Module):
        raise ModelError(f"{path} is no torch.nn.Module. Derive it from that.")

    def check_output(module: nn.Module, given: tuple[Tensor, Block], out: Any) -> None:
        _check(out, len(given[1].targets.nodes), width, f"{path} returned")

    layer.register_forward_pre_hook(lambda module, given: (given[0], _CheckedBlock(given[1], path)))
    layer.register_forward_hook(check_output)
    return layer


class _CheckedBlock(Block):
    def __init__(self, block: Block, path: str) -> None:
        super().__init__(block.hop)
        self._path = path

    def own(self, h: Tensor) -> Tensor:
        return super().own(self._rows(h))

    def join(self, h: Tensor, messages: Tensor) -> Tensor:
        if self._rows(h).shape != self._rows(messages).shape:
            return torch.cat([self.own(h), self.mean(messages)], dim=1)
        return super().join(h, messages)

    def propagate(self, h: Tensor, **factors: Any) -> Tensor:
        return super().propagate(self._rows(h), **factors)

    def edges(self) -> tuple[Tensor, Tensor, Tensor]:
        source, target, weight = super().edges()
        return source.clone(), target, weight.clone()

    def _rows(self, h: Any) -> Tensor:
        _check(h, len(self.sources.nodes), None, f"{self._path} gave its block")
        return h


def _check(value: Any, rows: int, width: int | None, what: str) -> None:
    if not isinstance(value, Tensor):
        raise ModelError(f"{what} {type(value).__name__}, where a tensor is needed.")
    if (
        value.ndim != 2
        or len(value) != rows
        or width not in (None, value.shape[1])
        or value.dtype != torch.float32
    ):
        raise ModelError(
            f"{what} {tuple(value.shape)} of {value.dtype}, where ({rows}, {width or 'any width'}) of "
            "torch.float32 is needed. A block takes a row per source, and a layer gives one per target."
        )
