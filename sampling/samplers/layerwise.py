"""FastGCN (Chen et al., 2018) and LADIES (Zou et al., 2019): one sample of nodes for a whole layer."""

import numpy as np
from numpy.typing import NDArray

from sampling.graph import Graph, Ids
from sampling.jit import compiled
from sampling.neighborhoods import Edges, Level, Step, Weights
from sampling.samplers.nodewise import FullSampler


@compiled()
def column_norms(start: Ids, neighbor: Ids, degree: Weights, rows: Ids) -> NDArray[np.float64]:
    """The squared norm of each column of GCN's normalised adjacency matrix, within `rows`."""
    total = np.zeros(len(degree))
    for v in rows:
        share = 1 / (degree[v] + 1)
        for e in range(start[v], start[v + 1]):
            total[neighbor[e]] += share
    return total / (degree + 1)


def importance(graph: Graph, rows: Ids | None = None) -> NDArray[np.float64]:
    """The probability of drawing each node that both papers use; all 0 if the rows have no edges."""
    rows = np.arange(len(graph), dtype=np.uint32) if rows is None else rows
    norms = column_norms(graph.start, graph.neighbor, graph.degree, rows)
    return norms / (norms.sum() or 1)


class FastGCNSampler(FullSampler):
    """Draws from all nodes, whatever the batch. Dividing by the probability makes the sum unbiased."""

    def __init__(self, graph: Graph, size: int) -> None:
        super().__init__(graph)
        self.size, self.chance = size, importance(graph)

    def neighbors(self, targets: Level, step: Step, layer: int) -> Edges:
        return self._draw(targets, self.chance, step.keys[layer, 0])

    def _draw(self, targets: Level, chance: NDArray[np.float64], key: np.uint64) -> Edges:
        factor = np.zeros(len(chance), np.float32)
        if chance.any():
            cumulative = chance.cumsum()
            drawn = cumulative.searchsorted(
                np.random.default_rng(key).random(self.size) * cumulative[-1], "right"
            )
            np.add.at(factor, drawn, (1 / (self.size * chance[drawn])).astype(np.float32))
        return self.among(targets, factor)


class LadiesSampler(FastGCNSampler):
    """Draws from the neighbours of the layer above, and then scales each target's weights to sum to 1."""

    def neighbors(self, targets: Level, step: Step, layer: int) -> Edges:
        edges = self._draw(targets, importance(self.graph, targets.nodes), step.keys[layer, 0])
        target = np.repeat(np.arange(len(targets.nodes)), np.diff(edges.start))
        total = np.bincount(target, edges.weight).astype(np.float32)
        return edges._replace(weight=edges.weight / total[target])
