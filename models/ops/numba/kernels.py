"""Row-by-row kernels and their gradients. No result depends on other seeds' rows or on where it lies."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from models.ops.numba.lanes import LANES, fill, load, maximum, store, total, where_positive
from sampling.graph import Ids
from sampling.jit import compiled
from sampling.neighborhoods import Bounds, Weights

Matrix = NDArray[np.float32]
kernel = compiled(error_model="numpy")
SMALLEST_NORM = 1e-12


@kernel
def empty(rows: int, width: int) -> Matrix:
    """Aligned, so that a run of lanes is one cache line and not two."""
    raw = np.empty(rows * width + LANES, np.float32)
    skip = -np.int64(raw.ctypes.data) % (4 * LANES) // 4
    return raw[skip : skip + rows * width].reshape(rows, width)


@kernel
def zeros(rows: int, width: int) -> Matrix:
    out = empty(rows, width)
    out.ravel()[:] = 0
    return out


@kernel
def take(x: Matrix, rows: Ids) -> Matrix:
    out = empty(len(rows), x.shape[1])
    for at in range(0, x.shape[1], LANES):
        for i in range(len(rows)):
            store(out, i, at, load(x, rows[i], at))
    return out


@kernel
def take_gradient(grad: Matrix, rows: Ids, sources: int) -> Matrix:
    out = zeros(sources, grad.shape[1])
    for at in range(0, grad.shape[1], LANES):
        for i in range(len(rows)):
            store(out, rows[i], at, load(out, rows[i], at) + load(grad, i, at))
    return out


@kernel
def join(x: Matrix, messages: Matrix, own: Ids, start: Ids, source: Ids, weight: Weights) -> Matrix:
    width = x.shape[1]
    out = empty(2 * len(own), width)
    for at in range(0, width, LANES):
        for i in range(len(own)):
            pooled = fill(0)
            for e in range(start[i], start[i + 1]):
                pooled += weight[e] * load(messages, source[e], at)
            store(out, 2 * i, at, load(x, own[i], at))
            store(out, 2 * i + 1, at, pooled)
    return out.reshape(len(own), 2 * width)


@kernel
def join_gradient(
    grad: Matrix, own: Ids, start: Ids, source: Ids, weight: Weights, sources: int, messages: int
) -> tuple[Matrix, Matrix]:
    """With `messages` 0 the messages are `x` itself, and both gradients are one array."""
    width = grad.shape[1] // 2
    halves, to_x = grad.reshape(-1, width), zeros(sources, width)
    to_messages = zeros(messages, width) if messages else to_x
    for at in range(0, width, LANES):
        for i in range(len(own)):
            store(to_x, own[i], at, load(to_x, own[i], at) + load(halves, 2 * i, at))
            pooled = load(halves, 2 * i + 1, at)
            for e in range(start[i], start[i + 1]):
                store(to_messages, source[e], at, load(to_messages, source[e], at) + weight[e] * pooled)
    return to_x, to_messages


@kernel
def propagate(x: Matrix, own: Ids, start: Ids, source: Ids, weight: Weights, scales: Matrix) -> Matrix:
    out = empty(len(own), x.shape[1])
    sending, receiving, keeping = scales[0], scales[1], scales[2]
    for at in range(0, x.shape[1], LANES):
        for i in range(len(own)):
            pooled = fill(0)
            for e in range(start[i], start[i + 1]):
                pooled += weight[e] * sending[source[e]] * load(x, source[e], at)
            store(out, i, at, receiving[own[i]] * pooled + keeping[own[i]] * load(x, own[i], at))
    return out


@kernel
def propagate_gradient(
    grad: Matrix, own: Ids, start: Ids, source: Ids, weight: Weights, scales: Matrix
) -> Matrix:
    out = zeros(scales.shape[1], grad.shape[1])
    sending, receiving, keeping = scales[0], scales[1], scales[2]
    for at in range(0, grad.shape[1], LANES):
        for i in range(len(own)):
            store(out, own[i], at, load(out, own[i], at) + keeping[own[i]] * load(grad, i, at))
            pooled = receiving[own[i]] * load(grad, i, at)
            for e in range(start[i], start[i + 1]):
                store(out, source[e], at, load(out, source[e], at) + weight[e] * sending[source[e]] * pooled)
    return out


@kernel
def largest(x: Matrix, start: Ids, source: Ids) -> Matrix:
    out = empty(len(start) - 1, x.shape[1])
    for at in range(0, x.shape[1], LANES):
        for i in range(len(out)):
            top = fill(0)
            for e in range(start[i], start[i + 1]):
                top = maximum(top, load(x, source[e], at))
            store(out, i, at, top)
    return out


@kernel
def largest_gradient(grad: Matrix, x: Matrix, out: Matrix, start: Ids, source: Ids) -> Matrix:
    to_x = zeros(len(x), x.shape[1])
    for at in range(0, x.shape[1], LANES):
        for i in range(len(out)):
            left = where_positive(load(grad, i, at), load(out, i, at))
            for e in range(start[i], start[i + 1]):
                passed_on = where_positive(left, load(out, i, at) - load(x, source[e], at))
                store(to_x, source[e], at, load(to_x, source[e], at) + (left - passed_on))
                left = passed_on
    return to_x


@kernel
def bag_entries(
    nodes: Ids, bounds: Bounds, start: Ids, token: Ids, weight: Weights, tokens: int
) -> tuple[Ids, Ids, Weights]:
    """For each token of each node: the node's row, the token's row in the stacked tables, and its weight.

    A loop over each bag would end where the processor cannot foresee it, and stall on the table's rows.
    """
    first = np.zeros(len(nodes) + 1, np.uint32)
    for i in range(len(nodes)):
        first[i + 1] = first[i] + start[nodes[i] + 1] - start[nodes[i]]
    entries = np.int64(first[-1])
    row, table_row = np.zeros(entries + 1, np.uint32), np.empty(entries, np.uint32)
    share, shift = np.empty(entries, np.float32), np.empty(len(nodes), np.uint32)
    for i in range(len(nodes)):
        row[first[i + 1]], shift[i] = i + 1, start[nodes[i]] - first[i]
    current = np.uint32(0)
    for seed in range(len(bounds) - 1):
        for e in range(first[bounds[seed]], first[bounds[seed + 1]]):
            row[e] = current = max(current, row[e])
            at = np.uint32(shift[current] + e)
            table_row[e], share[e] = seed * tokens + token[at], weight[at]
    return row[:entries], table_row, share


@kernel
def add_rows(out: Matrix, out_row: Ids, x: Matrix, x_row: Ids, weight: Weights) -> Matrix:
    for at in range(0, x.shape[1], LANES):
        for e in range(len(weight)):
            store(out, out_row[e], at, load(out, out_row[e], at) + weight[e] * load(x, x_row[e], at))
    return out


@njit(inline="always")
def dot(a: Matrix, i: int, b: Matrix, j: int) -> float:
    summed = fill(0)
    for at in range(0, a.shape[1], LANES):
        summed += load(a, i, at) * load(b, j, at)
    return total(summed)


@kernel
def normalize(x: Matrix) -> tuple[Matrix, Weights]:
    out, scale = empty(len(x), x.shape[1]), np.empty(len(x), np.float32)
    for i in range(len(x)):
        scale[i] = dot(x, i, x, i)
    for i in range(len(x)):
        scale[i] = np.float32(1) / max(np.sqrt(scale[i]), np.float32(SMALLEST_NORM))
    for at in range(0, x.shape[1], LANES):
        for i in range(len(x)):
            store(out, i, at, scale[i] * load(x, i, at))
    return out, scale


@kernel
def normalize_gradient(grad: Matrix, out: Matrix, scale: Weights) -> Matrix:
    to_x = empty(len(out), out.shape[1])
    for i in range(len(out)):
        along = dot(grad, i, out, i)
        for at in range(0, out.shape[1], LANES):
            store(to_x, i, at, scale[i] * (load(grad, i, at) - along * load(out, i, at)))
    return to_x


@kernel
def hide(scores: np.ndarray, hidden_from: Ids, value: np.ndarray) -> None:
    hidden = value[0]
    for row in range(len(scores)):
        for place in range(scores.shape[1]):
            for j in range(scores.shape[2]):
                kept = scores[row, place, j]
                scores[row, place, j] = hidden if hidden_from[row, j] <= np.uint32(place) else kept


@kernel
def scores(queries: Matrix, items: Matrix, candidates: Ids) -> Matrix:
    out = np.empty(candidates.shape, np.float32)
    for i in range(len(queries)):
        for j in range(candidates.shape[1]):
            out[i, j] = dot(queries, i, items, candidates[i, j])
    return out


@kernel
def scores_gradient(grad: Matrix, queries: Matrix, items: Matrix, candidates: Ids) -> tuple[Matrix, Matrix]:
    to_queries, to_items = empty(len(queries), items.shape[1]), zeros(len(items), items.shape[1])
    for i in range(len(queries)):
        for at in range(0, items.shape[1], LANES):
            summed = fill(0)
            for j in range(candidates.shape[1]):
                row = candidates[i, j]
                summed += grad[i, j] * load(items, row, at)
                store(to_items, row, at, load(to_items, row, at) + grad[i, j] * load(queries, i, at))
            store(to_queries, i, at, summed)
    return to_queries, to_items
