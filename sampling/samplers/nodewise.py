"""Samplers that look at one node at a time: all its neighbours, a uniform sample, or a user's own rule."""

from typing import Any

import numpy as np
from numba import uint32

from sampling.graph import Graph, Ids
from sampling.jit import compiled
from sampling.neighborhoods import Bounds, Edges, Level, Sampler, Step, Weights
from sampling.rng import Keys, below, draw


class FullSampler(Sampler):
    """Every neighbour on the user–item graph. Subclasses sample in training, and use all at inference."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.degree)
        self.graph = graph
        self._ones = np.ones(len(graph), np.float32)

    def neighbors(self, targets: Level, step: Step, layer: int) -> Edges:
        return self.among(targets, self._ones)

    def neighbors_at_inference(self, targets: Level, step: Step, layer: int, any_size: bool) -> Edges:
        return self.among(targets, self._ones) if any_size else self.neighbors(targets, step, layer)

    def among(self, targets: Level, factor: Weights) -> Edges:
        """The edges to the nodes whose factor is not 0, weighted by factor / the target's degree."""
        return Edges(*_among(self.graph.start, self.graph.neighbor, targets.nodes, factor))


class UniformSampler(FullSampler):
    """GraphSAGE (Hamilton et al., 2017). The sample comes in random order, as the LSTM aggregator needs."""

    def __init__(self, graph: Graph, size: int) -> None:
        super().__init__(graph)
        self.size = size
        self._order = np.arange(int(graph.degree.max()) + 1, dtype=np.uint32)

    def neighbors(self, targets: Level, step: Step, layer: int) -> Edges:
        graph = self.graph
        return Edges.of_table(
            *_uniform(graph.start, graph.neighbor, *targets, step.keys[layer], self.size, self._order)
        )


class PluginSampler(Sampler):
    """Calls `plugin.neighbors(items, rng)`, which returns `[items, width]` neighbours and their weights."""

    def __init__(self, plugin: Any, n_items: int) -> None:
        super().__init__(np.ones(n_items, np.float32))
        self.plugin = plugin

    def neighbors(self, targets: Level, step: Step, layer: int) -> Edges:
        rng = np.random.default_rng([step.keys[layer, 0], targets.nodes[0]])
        given = self.plugin.neighbors(targets.nodes.astype(np.int64), rng)
        name, rows = f"{type(self.plugin).__name__}.neighbors", len(targets.nodes)
        try:
            node, weight = (np.asarray(each, np.float64) for each in given)
        except (TypeError, ValueError):
            raise ValueError(f"{name} returned no two arrays of numbers. Return (items, weights).") from None
        if node.ndim != 2 or node.shape != weight.shape or len(node) != rows or not node.size:
            raise ValueError(
                f"{name} returned shapes {node.shape} and {weight.shape} for {rows} items. "
                "Return two [items, width] arrays."
            )
        if not ((node >= 0) & (node < len(self.degree)) & (node == node.round())).all():
            raise ValueError(
                f"{name} returned a number that is no item. Return the items first and the weights second, "
                "and pad with item 0 and weight 0."
            )
        # With one neighbour each, the weights are whole numbers too.
        swapped = node.max() <= 1 and weight.max() > 1 and (weight == weight.round()).all()
        if swapped or not np.isfinite(weight).all():
            raise ValueError(
                f"{name} returned weights that are not finite, or are items. Return (items, weights)."
            )
        self.degree[:] = node.shape[1]
        return Edges.of_table(node.astype(np.uint32), weight.astype(np.float32))


@compiled(error_model="numpy")
def _among(start: Ids, neighbor: Ids, targets: Ids, factor: Weights) -> tuple[Ids, Ids, Weights]:
    most = np.int64(1)
    for v in targets:
        most += np.int64(start[v + 1] - start[v])
    ends, node, weight = (
        np.zeros(len(targets) + 1, np.uint32),
        np.empty(most, np.uint32),
        np.empty(most, np.float32),
    )
    n = 0
    for i, v in enumerate(targets):
        share = np.float32(1 / (start[v + 1] - start[v]))
        for e in range(start[v], start[v + 1]):
            node[uint32(n)], weight[uint32(n)] = neighbor[e], factor[neighbor[e]] * share
            n += factor[neighbor[e]] != 0
        ends[i + 1] = n
    return ends, node[:n], weight[:n]


@compiled(error_model="numpy")
def _uniform(
    start: Ids, neighbor: Ids, targets: Ids, bounds: Bounds, keys: Keys, size: int, order: Ids
) -> tuple[Ids, Weights]:
    node, weight = np.zeros((len(targets), size), np.uint32), np.zeros((len(targets), size), np.float32)
    picks = np.empty(size, np.uint32)
    for seed in range(len(keys)):
        for i in range(bounds[seed], bounds[seed + 1]):
            first, degree = start[targets[i]], start[targets[i] + 1] - start[targets[i]]
            key, n = draw(keys[seed], targets[i]), np.int64(min(size, degree))
            share = np.float32(1 / n)
            # The first n swaps of a Fisher–Yates shuffle, undone afterwards.
            for j in range(n):
                picks[j] = j + np.int64(below(draw(key, j), degree - j))
                node[i, j], weight[i, j] = first + order[picks[j]], share
                order[picks[j]] = order[j]
            for j in range(n):
                order[picks[j]] = picks[j]
    flat = node.ravel()
    for e in range(len(flat)):
        flat[e] = neighbor[flat[e]]
    return node, weight
