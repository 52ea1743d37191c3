"""The one form that every sampler's neighbourhoods take, and their expansion layer by layer.

Several seeds can be sampled at once. Their rows then lie one seed after the other, and never mix.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, uint32
from numpy.typing import NDArray

from sampling.graph import Ids
from sampling.jit import compiled
from sampling.rng import Keys, draw, fraction

Weights = NDArray[np.float32]
Bounds = NDArray[np.int64]
NOWHERE = np.uint32(2**32 - 1)


class Level(NamedTuple):
    """The nodes that a layer reads or writes. Seed s has the distinct `nodes[bounds[s]:bounds[s + 1]]`."""

    nodes: Ids
    bounds: Bounds

    @classmethod
    def repeated(cls, nodes: NDArray[np.integer], seeds: int) -> "Level":
        return cls(np.tile(nodes, seeds).astype(np.uint32), np.arange(seeds + 1) * len(nodes))

    def seed_of_row(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))


class Edges(NamedTuple):
    """Target i has the neighbours `node[start[i]:start[i + 1]]`; one of weight 0 is padding.

    The weighted sum over a target's neighbours estimates the mean over its whole neighbourhood.
    """

    start: Ids
    node: Ids
    weight: Weights

    @classmethod
    def of_table(cls, node: Ids, weight: Weights) -> "Edges":
        """From two `[targets, width]` arrays."""
        return cls(np.arange(0, node.size + 1, node.shape[1], dtype=np.uint32), node.ravel(), weight.ravel())


class Hop(NamedTuple):
    """One layer's edges. `source` and `own` are rows of `sources`; `start` runs over `targets`."""

    sources: Level
    targets: Level
    start: Ids
    source: Ids
    weight: Weights
    relation: Ids
    own: Ids
    degree: Weights
    """Size of each source's whole neighbourhood."""
    widest: int
    """The most edges that one target has."""


class Step(NamedTuple):
    """What a sampler may know of the training step."""

    number: int
    """Counted from 0 in each epoch."""
    keys: Keys
    """`[layers, seeds]`."""
    batch: Level


class Sampler:
    """Subclasses choose neighbours. Layer 0 is the one nearest to the output."""

    relations = 1
    """Each target's edges are this many equal runs, one for each relation."""

    def __init__(self, degree: Weights) -> None:
        self.degree = degree
        self._row_of = np.full(len(degree), NOWHERE)

    def neighbors(self, targets: Level, step: Step, layer: int) -> Edges:
        raise NotImplementedError

    def neighbors_at_inference(self, targets: Level, step: Step, layer: int, any_size: bool) -> Edges:
        """`any_size` says that the layer can take whole neighbourhoods."""
        return self.neighbors(targets, step, layer)

    def begin_epoch(self, layers: int, seeds: int) -> None:
        """Forget all that earlier steps left behind."""

    def used(self) -> dict[str, NDArray[np.float64]]:
        """Per seed, the epoch's mean of each setting that can change from step to step."""
        return {}

    def degree_in_training(self) -> Weights:
        return self.degree

    def level(self, nodes: Ids) -> tuple[Level, Ids]:
        """The distinct nodes of each row of `[seeds, n]`, and the row in that level of each entry."""
        distinct, bounds, rows = _distinct(nodes, self._row_of)
        return Level(distinct, bounds), rows

    def connect(self, targets: Level, edges: Edges, degree: Weights) -> Hop:
        nodes, bounds, *rest = _connect(*targets, *edges, self.relations, degree, self._row_of)
        return Hop(Level(nodes, bounds), targets, *rest)

    def expand(self, step: Step, drop_edge: float = 0.0) -> list[Hop]:
        """The hops that the batch needs, from the input to the output."""
        hops: list[Hop] = []
        targets = step.batch
        for layer in range(len(step.keys)):
            edges = self.neighbors(targets, step, layer)
            degree = self.degree_in_training()
            if drop_edge:
                edges = edges._replace(weight=_drop(*targets, *edges, step.keys[layer], drop_edge))
                degree = degree * np.float32(1 - drop_edge)
            hops.append(self.connect(targets, edges, degree))
            targets = hops[-1].sources
        return hops[::-1]


@njit(inline="always")
def _enter(node: int, nodes: Ids, count: int, row_of: Ids) -> tuple[int, int]:
    """Give `node` a row unless it has one. There is no branch, as a CPU could not predict it."""
    new = row_of[node] == NOWHERE
    row = min(row_of[node], uint32(count))
    row_of[node] = row
    nodes[uint32(count)] = node
    return row, count + new


@compiled()
def _distinct(given: Ids, row_of: Ids) -> tuple[Ids, Bounds, Ids]:
    nodes = np.empty(given.size + 1, np.uint32)
    bounds = np.zeros(len(given) + 1, np.int64)
    rows = np.empty(given.shape, np.uint32)
    count = 0
    for seed in range(len(given)):
        for i in range(given.shape[1]):
            rows[seed, i], count = _enter(given[seed, i], nodes, count, row_of)
        for row in range(bounds[seed], count):
            row_of[nodes[row]] = NOWHERE
        bounds[seed + 1] = count
    return nodes[:count], bounds, rows


@compiled()
def _connect(
    targets: Ids,
    target_bounds: Bounds,
    given_start: Ids,
    given_node: Ids,
    given_weight: Weights,
    relations: int,
    node_degree: Weights,
    row_of: Ids,
) -> tuple[Ids, Bounds, Ids, Ids, Weights, Ids, Ids, Weights, int]:
    seeds = len(target_bounds) - 1
    most = min(len(targets) + len(given_node), seeds * len(row_of)) + 1
    nodes, degree = np.empty(most, np.uint32), np.empty(most, np.float32)
    bounds = np.zeros(seeds + 1, np.int64)
    start, own = np.zeros(len(targets) + 1, np.uint32), np.empty(len(targets), np.uint32)
    source, weight = np.empty(len(given_node), np.uint32), np.empty(len(given_node), np.float32)
    relation = np.zeros(len(given_node), np.uint32)
    count = edges = widest = 0
    for seed in range(seeds):
        for i in range(target_bounds[seed], target_bounds[seed + 1]):
            own[i], count = _enter(targets[i], nodes, count, row_of)
        for i in range(target_bounds[seed], target_bounds[seed + 1]):
            first, end = given_start[i], given_start[i + 1]
            for e in range(first, end):
                if given_weight[e] != 0:
                    source[uint32(edges)], count = _enter(given_node[e], nodes, count, row_of)
                    weight[uint32(edges)] = given_weight[e]
                    if relations > 1:
                        relation[edges] = (e - first) * relations // (end - first)
                    edges += 1
            start[i + 1] = edges
            widest = max(widest, edges - start[i])
        for row in range(bounds[seed], count):
            row_of[nodes[row]] = NOWHERE
            degree[row] = node_degree[nodes[row]]
        bounds[seed + 1] = count
    return (
        nodes[:count],
        bounds,
        start,
        source[:edges],
        weight[:edges],
        relation[:edges],
        own,
        degree[:count],
        widest,
    )


@compiled()
def _drop(
    targets: Ids, bounds: Bounds, start: Ids, node: Ids, weight: Weights, keys: Keys, share: float
) -> Weights:
    """DropEdge (4.15). The edges that stay take over the weight of the others."""
    kept = np.zeros_like(weight)
    for seed in range(len(keys)):
        for i in range(bounds[seed], bounds[seed + 1]):
            key = draw(~keys[seed], targets[i])
            before = after = 0.0
            for e in range(start[i], start[i + 1]):
                before += weight[e]
                if fraction(draw(key, node[e])) >= share:
                    kept[e] = weight[e]
                    after += weight[e]
            if after > 0:
                kept[start[i] : start[i + 1]] *= before / after
    return kept
