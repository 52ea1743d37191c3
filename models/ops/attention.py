"""GAT's softmax over each neighbourhood and its weighted sum, as kernels.

Target i owns the rows `start[i] + i` to `start[i + 1] + i` of the attention: its edges, then its self-loop.
"""

import numpy as np
from numba import njit

from models.ops.kernels import Matrix, kernel, zeros
from sampling.graph import Ids

LEAK = 0.2


@kernel
def with_self_loops(own: Ids, start: Ids, source: Ids) -> tuple[Ids, Ids]:
    ends, sender = np.zeros_like(start), np.empty(len(source) + len(own), np.uint32)
    for i in range(len(own)):
        for e in range(start[i], start[i + 1]):
            sender[e + np.uint32(i)] = source[e]
        sender[start[i + 1] + i] = own[i]
        ends[i + 1] = start[i + 1] + i + 1
    return ends, sender


@njit(inline="always")
def _slope(value: float) -> float:
    return np.float32(1) if value > 0 else np.float32(LEAK)


@kernel
def attend(z: Matrix, logits: Matrix, own: Ids, start: Ids, sender: Ids) -> tuple[Matrix, Matrix]:
    heads = logits.shape[1] // 2
    width = z.shape[1] // heads
    out, attention = zeros(len(own), z.shape[1]), np.empty((len(sender), heads), np.float32)
    for i in range(len(own)):
        for head in range(heads):
            top, summed = np.float32(-np.inf), np.float32(0)
            for e in range(start[i], start[i + 1]):
                value = logits[sender[e], head] + logits[own[i], heads + head]
                attention[e, head] = value * _slope(value)
                top = max(top, attention[e, head])
            for e in range(start[i], start[i + 1]):
                attention[e, head] = np.exp(attention[e, head] - top)
                summed += attention[e, head]
            for e in range(start[i], start[i + 1]):
                attention[e, head] /= summed
                for at in range(head * width, (head + 1) * width):
                    out[i, at] += attention[e, head] * z[sender[e], at]
    return out, attention


@kernel
def attend_gradient(
    grad: Matrix, z: Matrix, logits: Matrix, out: Matrix, attention: Matrix, own: Ids, start: Ids, sender: Ids
) -> tuple[Matrix, Matrix]:
    heads = logits.shape[1] // 2
    width = z.shape[1] // heads
    to_z, to_logits = zeros(len(z), z.shape[1]), zeros(len(z), 2 * heads)
    for i in range(len(own)):
        for head in range(heads):
            for e in range(start[i], start[i + 1]):
                pull = np.float32(0)
                for at in range(head * width, (head + 1) * width):
                    pull += grad[i, at] * (z[sender[e], at] - out[i, at])
                    to_z[sender[e], at] += attention[e, head] * grad[i, at]
                pull *= attention[e, head] * _slope(logits[sender[e], head] + logits[own[i], heads + head])
                to_logits[sender[e], head] += pull
                to_logits[own[i], heads + head] += pull
    return to_z, to_logits
