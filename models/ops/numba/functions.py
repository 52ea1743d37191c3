"""The operations of `torch_ops`, which documents them, on Numba kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy
from torch.autograd import Function

from models.ops.numba import attention, dense, kernels
from models.ops.numba.kernels import Matrix
from sampling.graph import Ids
from sampling.neighborhoods import Edges, Hop, Level


def _array(tensor: Tensor) -> Matrix:
    return tensor.contiguous().numpy()


class _Take(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Ids) -> Tensor:
        ctx.kept = rows, x.shape[0]
        return from_numpy(kernels.take(_array(x), rows))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return from_numpy(kernels.take_gradient(_array(grad), *ctx.kept)), None


class _Join(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, messages: Tensor, hop: Hop) -> Tensor:
        edges = hop.own, hop.start, hop.source, hop.weight
        ctx.kept = *edges, x.shape[0], 0 if messages is x else messages.shape[0]
        return from_numpy(kernels.join(_array(x), _array(messages), *edges))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        to_x, to_messages = kernels.join_gradient(_array(grad), *ctx.kept)
        return from_numpy(to_x), from_numpy(to_messages) if ctx.kept[-1] else None, None


class _Propagate(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, hop: Hop, scales: tuple[Matrix, ...]) -> Tensor:
        ctx.kept = hop.own, hop.start, hop.source, hop.weight, np.array(scales, np.float32)
        return from_numpy(kernels.propagate(_array(x), *ctx.kept))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return from_numpy(kernels.propagate_gradient(_array(grad), *ctx.kept)), None, None


class _Largest(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, hop: Hop) -> Tensor:
        out = kernels.largest(_array(x), hop.start, hop.source)
        ctx.kept = _array(x), out, hop.start, hop.source
        return from_numpy(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return from_numpy(kernels.largest_gradient(_array(grad), *ctx.kept)), None


class _Attend(Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, sending: Tensor, receiving: Tensor, hop: Hop) -> Tensor:
        edges = attention.with_self_loops(hop.own, hop.start, hop.source)
        given = _array(z), _array(sending), _array(receiving), *edges
        results = attention.attend(*given)
        ctx.kept = *given, *results
        return from_numpy(results[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return *map(from_numpy, attention.attend_gradient(_array(grad), *ctx.kept)), None


class _Embed(Function):
    """Adds straight to `table.grad`, as a new gradient of the table's size would cost more than the step,
    and leaves the rows that it read in `table.rows_read`."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, level: Level, bags: Edges) -> Tensor:
        _, tokens, width = table.shape
        ctx.table, ctx.kept = table, kernels.bag_entries(*level, *bags, tokens)
        row, table_row, weight = ctx.kept
        out = kernels.zeros(len(level.nodes), width)
        return from_numpy(kernels.add_rows(out, row, _array(table).reshape(-1, width), table_row, weight))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        table, (row, table.rows_read, weight) = ctx.table, ctx.kept
        if table.grad is None:
            table.grad = torch.zeros_like(table)
        into = table.grad.numpy().reshape(-1, grad.shape[1])
        kernels.add_rows(into, table.rows_read, _array(grad), row, weight)
        return None, None, None


class _Linear(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, level: Level, relu: bool) -> Tensor:
        given = _array(x), _array(matrix)
        out = dense.linear(*given, level.bounds, relu)
        ctx.kept = *given, out, level.bounds, relu
        return from_numpy(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        to_x, to_matrix = dense.linear_gradient(_array(grad), *ctx.kept)
        return from_numpy(to_x), from_numpy(to_matrix), None, None


class _Normalize(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.kept = kernels.normalize(_array(x))
        return from_numpy(ctx.kept[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return from_numpy(kernels.normalize_gradient(_array(grad), *ctx.kept))


class _Scores(Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, items: Tensor, candidates: Ids) -> Tensor:
        ctx.kept = _array(queries), _array(items), candidates
        return from_numpy(kernels.scores(*ctx.kept))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        to_queries, to_items = kernels.scores_gradient(_array(grad), *ctx.kept)
        return from_numpy(to_queries), from_numpy(to_items), None


def hide(scores: Tensor, hidden_from: Ids, value: float) -> None:
    bits = torch.int16 if scores.element_size() == 2 else torch.int32  # NumPy has no bfloat16
    kernels.hide(scores.view(bits).numpy(), hidden_from, scores.new_tensor([value]).view(bits).numpy())


def _caller(operation: type[Function]) -> Any:
    """`Function.apply` without its search for functorch tensors, which costs as much as a small kernel."""
    return super(Function, operation).apply  # type: ignore[misc]


take = _caller(_Take)
join = _caller(_Join)
propagate = _caller(_Propagate)
largest = _caller(_Largest)
attend = _caller(_Attend)
embed = _caller(_Embed)
linear = _caller(_Linear)
normalize = _caller(_Normalize)
scores = _caller(_Scores)
