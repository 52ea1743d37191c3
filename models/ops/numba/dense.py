"""A linear layer for each stacked seed, as kernels.

On matrices this narrow BLAS spends most of its time packing them, and it would need further passes for
the bias and the ReLU.
"""

import numpy as np

from models.ops.numba.kernels import Matrix, empty, kernel
from models.ops.numba.lanes import LANES, fill, load, store, where_positive
from sampling.neighborhoods import Bounds


@kernel
def _product(a: Matrix, b: Matrix, out: Matrix, relu: bool) -> None:
    """`out = a @ b`; a further row of `b` is a bias. Eight rows at a time keep the multipliers busy."""
    last, inner = len(a) - 1, a.shape[1]
    for at in range(0, b.shape[1], LANES):
        bias = load(b, inner, at) if len(b) > inner else fill(0)
        for block in range(0, len(a), 8):
            # Past the end the last row is computed again, which gives the same numbers.
            r0, r1, r2, r3 = block, min(block + 1, last), min(block + 2, last), min(block + 3, last)
            r4, r5, r6, r7 = (
                min(block + 4, last),
                min(block + 5, last),
                min(block + 6, last),
                min(block + 7, last),
            )
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = bias
            for k in range(inner):
                row = load(b, k, at)
                s0, s1, s2, s3 = (
                    s0 + a[r0, k] * row,
                    s1 + a[r1, k] * row,
                    s2 + a[r2, k] * row,
                    s3 + a[r3, k] * row,
                )
                s4, s5, s6, s7 = (
                    s4 + a[r4, k] * row,
                    s5 + a[r5, k] * row,
                    s6 + a[r6, k] * row,
                    s7 + a[r7, k] * row,
                )
            for r, s in (r0, s0), (r1, s1), (r2, s2), (r3, s3), (r4, s4), (r5, s5), (r6, s6), (r7, s7):
                store(out, r, at, where_positive(s, s) if relu else s)


@kernel
def linear(x: Matrix, matrix: Matrix, bounds: Bounds, relu: bool) -> Matrix:
    out = empty(len(x), matrix.shape[2])
    for seed in range(len(matrix)):
        first, end = bounds[seed], bounds[seed + 1]
        _product(x[first:end], matrix[seed], out[first:end], relu)
    return out


@kernel
def linear_gradient(
    grad: Matrix, x: Matrix, matrix: Matrix, out: Matrix, bounds: Bounds, relu: bool
) -> tuple[Matrix, Matrix]:
    inputs, outputs, rows = x.shape[1], grad.shape[1], 128
    to_x, to_matrix = empty(len(x), inputs), np.zeros(matrix.shape, np.float32)
    passed, transposed, part = empty(rows, outputs), empty(outputs, inputs), empty(inputs, outputs)
    for seed in range(len(matrix)):
        to_weights = to_matrix[seed]
        for i in range(inputs):
            for j in range(outputs):
                transposed[j, i] = matrix[seed, i, j]
        # Runs of rows stay in the fastest cache for all three passes.
        for first in range(bounds[seed], bounds[seed + 1], rows):
            end = min(first + rows, bounds[seed + 1])
            for at in range(0, outputs, LANES):
                to_bias = load(to_weights, inputs, at)
                for i in range(first, end):
                    value = where_positive(load(grad, i, at), load(out, i, at)) if relu else load(grad, i, at)
                    store(passed, i - first, at, value)
                    to_bias += value
                store(to_weights, inputs, at, to_bias)
            _product(passed[: end - first], transposed, to_x[first:end], False)
            _product(x[first:end].T, passed[: end - first], part, False)
            for i in range(inputs):
                for at in range(0, outputs, LANES):
                    store(to_weights, i, at, load(to_weights, i, at) + load(part, i, at))
    return to_x, to_matrix
