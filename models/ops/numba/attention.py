"""GAT's softmax over each neighbourhood and its weighted sum, as kernels."""

import numpy as np

from models.ops.numba.kernels import Matrix, empty, kernel, zeros
from models.ops.numba.lanes import LANES, exp, fill, load, maximum, store, where_positive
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


@kernel
def attend(
    z: Matrix, sending: Matrix, receiving: Matrix, start: Ids, sender: Ids
) -> tuple[Matrix, Matrix, Matrix]:
    """Also gives each softmax's largest logit and its denominator, from which the gradient has the shares."""
    out, tops, sums = empty(*receiving.shape), empty(*receiving.shape), empty(*receiving.shape)
    for i in range(len(out)):
        for at in range(0, z.shape[1], LANES):
            own, top, summed, pooled = load(receiving, i, at), fill(-np.inf), fill(0), fill(0)
            for e in range(start[i], start[i + 1]):
                top = maximum(top, load(sending, sender[e], at))
            top = maximum(top + own, LEAK * (top + own))
            for e in range(start[i], start[i + 1]):
                logit = load(sending, sender[e], at) + own
                share = exp(maximum(logit, LEAK * logit) - top)
                summed, pooled = summed + share, pooled + share * load(z, sender[e], at)
            store(out, i, at, pooled / summed)
            store(tops, i, at, top)
            store(sums, i, at, summed)
    return out, tops, sums


@kernel
def attend_gradient(
    grad: Matrix,
    z: Matrix,
    sending: Matrix,
    receiving: Matrix,
    start: Ids,
    sender: Ids,
    out: Matrix,
    tops: Matrix,
    sums: Matrix,
) -> tuple[Matrix, Matrix, Matrix]:
    to_z, to_sending, to_receiving = zeros(*z.shape), zeros(*z.shape), empty(*out.shape)
    for i in range(len(out)):
        for at in range(0, z.shape[1], LANES):
            own, top, pooled = load(receiving, i, at), load(tops, i, at), load(out, i, at)
            given, to_own = load(grad, i, at) / load(sums, i, at), fill(0)
            for e in range(start[i], start[i + 1]):
                row = sender[e]
                logit = load(sending, row, at) + own
                to_value = given * exp(maximum(logit, LEAK * logit) - top)
                pull = to_value * (load(z, row, at) - pooled)
                pull = LEAK * pull + where_positive((1 - LEAK) * pull, logit)
                store(to_z, row, at, load(to_z, row, at) + to_value)
                store(to_sending, row, at, load(to_sending, row, at) + pull)
                to_own += pull
            store(to_receiving, i, at, to_own)
    return to_z, to_sending, to_receiving
