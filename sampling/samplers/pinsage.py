"""PinSAGE's sampler, with fixed or adaptive walks, on one or several relations.

ARP (thesis 5.11) and VNRW (5.5.3) make the restart probability and the number of walks functions of density.
"""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from sampling.config import AdaptiveRestart, VariableWalks, WalkConfig
from sampling.graph import Graph, Ids, Interactions
from sampling.neighborhoods import Edges, Level, Sampler, Step, Weights
from sampling.rng import Keys
from sampling.samplers.walks import Walker


def edges_touching(graph: Graph, items: Level) -> NDArray[np.float64]:
    """|E_m| for each seed. No edge joins two items, so their degrees add up."""
    return np.add.reduceat(graph.degree.take(items.nodes), items.bounds[:-1], dtype=np.float64)


def restart_for(rule: AdaptiveRestart, edges: NDArray[np.float64], graph: Graph) -> NDArray[np.float64]:
    return np.maximum(rule.adaptive - edges / (len(graph.neighbor) // 2), 0.0)


def walks_for(rule: VariableWalks, edges: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.where(edges < rule.threshold, rule.low, rule.high)


class WalkSampler(Sampler):
    def __init__(self, config: WalkConfig, data: Interactions) -> None:
        # Every item gets the same number of neighbours, so GCN's symmetric weights become a mean.
        linked = data.graph.degree[: data.n_items] > 0
        super().__init__(linked * np.float32(config.neighbors))
        self.config, self.graph = config, data.graph
        self.relations = len(config.relations)
        self.walkers = [
            Walker(data.graph, 2)
            if name == "cointeracted"
            else Walker(data.transitions(name == "previous"), 1)
            for name in config.relations
        ]
        self.adaptive = isinstance(config.restart, AdaptiveRestart) or isinstance(config.walks, VariableWalks)

    def begin_epoch(self, layers: int, seeds: int) -> None:
        restart, walks = self.config.restart, self.config.walks
        self._restart = np.full(seeds, restart.adaptive if isinstance(restart, AdaptiveRestart) else restart)
        self._walks = np.full(seeds, walks.low if isinstance(walks, VariableWalks) else walks)
        self._history: list[list[tuple[NDArray[np.float64], NDArray[np.int64]]]] = [[] for _ in range(layers)]
        if self.config.refresh > 1:
            shape = seeds * len(self.degree), self.relations * self.config.neighbors
            self._kept = np.zeros(shape, np.uint32), np.zeros(shape, np.float32)
            self._fresh = np.zeros(shape[0], bool)

    def neighbors(self, targets: Level, step: Step, layer: int) -> Edges:
        if self.config.refresh > 1:
            return self._kept_neighbors(targets, step, layer)
        if self.adaptive:
            if layer == 0 or self.config.density == "frontier":
                self._adapt(edges_touching(self.graph, targets))
            self._history[layer].append((self._restart, self._walks))
        return Edges.of_table(*self._walk(targets, step.keys[layer], self._walks, self._restart))

    def neighbors_at_inference(self, targets: Level, step: Step, layer: int, any_size: bool) -> Edges:
        """There is no batch to adapt to, so this takes the layer's means over the epoch."""
        restart, walks = self._means(layer)
        return Edges.of_table(
            *self._walk(targets, step.keys[layer], np.rint(walks).astype(np.int64), restart)
        )

    def used(self) -> dict[str, NDArray[np.float64]]:
        layers = len(self._history)
        restart, walks = reduce(np.add, map(self._means, range(layers))) / layers
        return {"restart": restart, "walks": walks}

    def _means(self, layer: int) -> NDArray[np.float64]:
        values = np.array(self._history[layer] or [(self._restart, self._walks)], np.float64)
        # A running sum adds in the same order however many seeds there are.
        return values.cumsum(axis=0)[-1] / len(values)

    def _adapt(self, edges: NDArray[np.float64]) -> None:
        if isinstance(self.config.restart, AdaptiveRestart):
            self._restart = restart_for(self.config.restart, edges, self.graph)
        if isinstance(self.config.walks, VariableWalks):
            self._walks = walks_for(self.config.walks, edges)

    def _kept_neighbors(self, targets: Level, step: Step, layer: int) -> Edges:
        """Walk only from the items that have not been asked about since the last refresh."""
        if layer == 0 and step.number % self.config.refresh == 0:
            self._fresh[:] = False
            self._keys = step.keys[0]
        rows = targets.seed_of_row() * len(self.degree) + targets.nodes
        stale = np.flatnonzero(~self._fresh[rows])
        needed = Level(targets.nodes[stale], np.searchsorted(stale, targets.bounds))
        node, weight = self._kept
        node[rows[stale]], weight[rows[stale]] = self._walk(needed, self._keys, self._walks, self._restart)
        self._fresh[rows] = True
        return Edges.of_table(node[rows], weight[rows])

    def _walk(
        self, sources: Level, keys: Keys, walks: NDArray[np.int64], restart: NDArray[np.float64]
    ) -> tuple[Ids, Weights]:
        config = self.config
        tables = [
            walker.neighborhoods(
                sources,
                keys + np.uint64(relation) if relation else keys,
                walks,
                restart,
                length=config.length,
                stop=config.on_restart == "stop",
                size=config.neighbors,
                proportional=config.select == "proportional",
            )
            for relation, walker in enumerate(self.walkers)
        ]
        if len(tables) == 1:
            return tables[0]
        nodes, weights = zip(*tables, strict=True)
        return np.hstack(nodes), np.hstack(weights) / np.float32(len(tables))
