"""ARP (5.11) and VNRW (5.5.3): the restart probability and the number of walks as functions of density."""

import numpy as np
from numpy.typing import NDArray

from sampling.config import AdaptiveRestart, VariableWalks
from sampling.graph import Graph
from sampling.neighborhoods import Level


def edges_touching(graph: Graph, items: Level) -> NDArray[np.float64]:
    """|E_m| for each seed. No edge joins two items, so their degrees add up."""
    return np.add.reduceat(graph.degree.take(items.nodes), items.bounds[:-1], dtype=np.float64)


def restart_for(rule: AdaptiveRestart, edges: NDArray[np.float64], graph: Graph) -> NDArray[np.float64]:
    return np.maximum(rule.adaptive - edges / (len(graph.neighbor) // 2), 0.0)


def walks_for(rule: VariableWalks, edges: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.where(edges < rule.threshold, rule.low, rule.high)
