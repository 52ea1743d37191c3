"""The operations in plain PyTorch, for any device. None of them makes the host wait for the device."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.ops.numba.attention import LEAK
from models.ops.numba.kernels import SMALLEST_NORM
from sampling.neighborhoods import Level

Uploaded = Any
"""A `Hop`, `Level` or `Edges` whose arrays are tensors."""


def upload(records: Any, device: torch.device) -> Any:
    """Copy all arrays in nested tuples and lists with two transfers. A level's bounds stay on the host."""
    found: dict[int, np.ndarray] = {}
    _map(records, lambda array: found.setdefault(id(array), array))
    moved: dict[int, Tensor] = {}
    for dtype, floats in (np.int64, False), (np.float32, True):
        arrays = [array for array in found.values() if (array.dtype.kind == "f") == floats]
        if arrays:
            packed = torch.from_numpy(np.concatenate([array.ravel() for array in arrays], dtype=dtype))
            packed = (packed.pin_memory() if device.type == "cuda" else packed).to(device, non_blocking=True)
            for array, part in zip(arrays, packed.split([array.size for array in arrays]), strict=True):
                moved[id(array)] = part.view(array.shape)
    return _map(records, lambda array: moved[id(array)])


def _map(value: Any, change: Any) -> Any:
    if isinstance(value, Level):
        return value._replace(nodes=change(value.nodes))
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(_map(part, change) for part in value)
    return change(value) if isinstance(value, np.ndarray) else value


def target_of_edge(start: Tensor, edges: int) -> Tensor:
    return torch.repeat_interleave(start.diff(), output_size=edges)


def _weighted_sums(x: Tensor, start: Tensor, source: Tensor, weight: Tensor) -> Tensor:
    return functional.embedding_bag(
        source, x, start, mode="sum", per_sample_weights=weight, include_last_offset=True
    )


def take(x: Tensor, rows: Tensor) -> Tensor:
    return x.index_select(0, rows)


def join(x: Tensor, messages: Tensor, hop: Uploaded) -> Tensor:
    """Each target's own row of `x`, beside the weighted sum of its neighbours' `messages`."""
    return torch.cat([take(x, hop.own), _weighted_sums(messages, hop.start, hop.source, hop.weight)], dim=1)


def propagate(x: Tensor, hop: Uploaded, scales: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    """receiving_v · Σ weight · sending_u · x_u + keeping_v · x_v, with the three given for each source."""
    sending, receiving, keeping = scales
    pooled = _weighted_sums(x, hop.start, hop.source, hop.weight * sending[hop.source])
    return receiving[hop.own, None] * pooled + keeping[hop.own, None] * take(x, hop.own)


def largest(x: Tensor, hop: Uploaded) -> Tensor:
    """The element-wise maximum of 0 and each target's neighbours."""
    messages = take(x, hop.source)
    target = target_of_edge(hop.start, len(messages))[:, None].expand_as(messages)
    return x.new_zeros(len(hop.own), x.shape[1]).scatter_reduce(0, target, messages, "amax")


def attend(z: Tensor, sending: Tensor, receiving: Tensor, hop: Uploaded) -> Tensor:
    """Pool each column of `z` over each target's neighbours and itself, with the weights
    softmax(LeakyReLU(sending + receiving)). `sending` has a row for each source, `receiving` for each target.
    """
    sender, loops = torch.cat([hop.source, hop.own]), torch.arange(len(hop.own), device=z.device)
    target, blank = (
        torch.cat([target_of_edge(hop.start, len(hop.source)), loops]),
        torch.zeros_like(receiving),
    )
    logit = functional.leaky_relu(take(sending, sender) + take(receiving, target), LEAK)
    top = blank.scatter_reduce(
        0, target[:, None].expand_as(logit), logit.detach(), "amax", include_self=False
    )
    share = (logit - top[target]).exp()
    return blank.index_add(0, target, share * take(z, sender)) / blank.index_add(0, target, share)


def embed(table: Tensor, level: Uploaded, bags: Uploaded) -> Tensor:
    """For each node of the level, the weighted sum of its bag's rows in its seed's table."""
    each = zip(table, pairwise(level.bounds), strict=True)
    return torch.cat(
        [take(_weighted_sums(rows, *bags), level.nodes[first:end]) for rows, (first, end) in each]
    )


def linear(x: Tensor, matrix: Tensor, level: Uploaded, relu: bool) -> Tensor:
    """Multiply each seed's rows by its `[in + 1, out]` matrix, whose last row is the bias."""
    each = zip(x.split(np.diff(level.bounds).tolist()), matrix, strict=True)
    out = torch.cat([torch.addmm(weights[-1], rows, weights[:-1]) for rows, weights in each])
    return out.relu() if relu else out


def hide(scores: Tensor, hidden_from: Tensor, value: float) -> None:
    """In `[rows, length, n]` scores, overwrite each column from its place in `[rows, n]` on."""
    place = torch.arange(scores.shape[1], device=scores.device)
    scores.masked_fill_(hidden_from[:, None] <= place[:, None], value)


def normalize(x: Tensor) -> Tensor:
    return functional.normalize(x, dim=1, eps=SMALLEST_NORM)


def scores(queries: Tensor, items: Tensor, candidates: Tensor) -> Tensor:
    """The inner product of each query with each of its `[queries, n]` candidates."""
    return (queries[:, None] * functional.embedding(candidates, items)).sum(dim=2)
