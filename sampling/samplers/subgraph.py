"""GraphSAINT (Zeng et al., 2020) and Cluster-GCN (Chiang et al., 2019): all layers share a subgraph.

The papers let the subgraph decide which examples a step trains on. Here the objective decides that, so
that only the sampler differs between variants, and the subgraph is laid around the batch.
"""

import numpy as np
from numba import uint32
from numpy.typing import NDArray
from scipy import sparse

from sampling.graph import Graph, Ids
from sampling.jit import compiled
from sampling.neighborhoods import Edges, Level, Step, Weights
from sampling.samplers.layerwise import importance
from sampling.samplers.nodewise import FullSampler


class SaintSampler(FullSampler):
    """The node sampler. Nodes join independently, so the aggregator's normalisation is known exactly.

    The batch's own nodes always join, which makes the loss's normalisation 1.
    """

    def __init__(self, graph: Graph, size: int) -> None:
        super().__init__(graph)
        self.chance = np.minimum(importance(graph) * size, 1).astype(np.float32)

    def neighbors(self, targets: Level, step: Step, layer: int) -> Edges:
        if layer == 0:
            joined = np.random.default_rng(step.keys[0, 0]).random(len(self.chance), np.float32) < self.chance
            self._factor = np.divide(1, self.chance, out=np.zeros_like(self.chance), where=joined)
            self._factor[step.batch.nodes] = 1
        return self.among(targets, self._factor)


class ClusterSampler(FullSampler):
    """Stochastic multiple partitions: each step merges the clusters into random groups, drops the edges
    between groups, and normalises by the degrees that are left."""

    def __init__(self, graph: Graph, clusters: int, merge: int) -> None:
        super().__init__(graph)
        self.cluster, self.clusters, self.merge = partition(graph, clusters), clusters, merge
        rows = np.arange(len(graph))
        member = sparse.csr_array(
            (np.ones(len(graph), np.float32), (rows, self.cluster)), (len(graph), clusters)
        )
        self._edges_into = graph.matrix() @ member

    def neighbors(self, targets: Level, step: Step, layer: int) -> Edges:
        into = self._edges_into
        if layer == 0:
            group_of = np.random.default_rng(step.keys[0, 0]).permutation(self.clusters) // self.merge
            self._group = group_of.astype(np.uint16)[self.cluster]
            self._degree = _degree_within(into.indptr, into.indices, into.data, group_of, self._group)
        return Edges(
            *_within(self.graph.start, self.graph.neighbor, targets.nodes, self._group, self._degree)
        )

    def degree_in_training(self) -> Weights:
        return self._degree


def partition(graph: Graph, parts: int) -> NDArray[np.int64]:
    """Parts of equal size, by recursive bisection of the graph's spectral embedding."""
    from scipy.sparse.linalg import eigsh

    scale = sparse.diags_array(1 / np.sqrt(graph.degree + 1))
    rank = min(len(graph) - 1, 2 * parts.bit_length(), 16)
    start = np.random.default_rng(0).random(len(graph)).astype(np.float32)
    _, points = eigsh(scale @ graph.matrix() @ scale, rank, which="LA", v0=start, tol=1e-3, rng=0)
    points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-12
    part = np.zeros(len(graph), np.int64)
    todo = [(np.arange(len(graph)), 0, parts)]
    while todo:
        nodes, first, count = todo.pop()
        part[nodes] = first
        if count > 1 and len(nodes) > 1:
            centred = points[nodes] - points[nodes].mean(axis=0)
            widest = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
            nodes, half = nodes[np.argsort(centred @ widest, kind="stable")], count // 2
            cut = len(nodes) * half // count
            todo += [(nodes[:cut], first, half), (nodes[cut:], first + half, count - half)]
    return part


@compiled()
def _degree_within(
    start: Ids, cluster: Ids, edges: Weights, group_of: NDArray[np.int64], group: NDArray[np.uint16]
) -> Weights:
    degree = np.zeros(len(group), np.float32)
    for v in range(len(group)):
        for e in range(start[v], start[v + 1]):
            degree[v] += edges[e] * (group_of[cluster[e]] == group[v])
    return degree


@compiled(error_model="numpy")
def _within(
    start: Ids, neighbor: Ids, targets: Ids, group: NDArray[np.uint16], degree: Weights
) -> tuple[Ids, Ids, Weights]:
    most = degree[targets].astype(np.int64).sum() + 1
    ends, node, weight = (
        np.zeros(len(targets) + 1, np.uint32),
        np.empty(most, np.uint32),
        np.empty(most, np.float32),
    )
    n = 0
    for i, v in enumerate(targets):
        for e in range(start[v], start[v + 1]):
            node[uint32(n)] = neighbor[e]
            n += group[neighbor[e]] == group[v]
        ends[i + 1] = n
        weight[ends[i] : n] = 1 / degree[v]
    return ends, node[:n], weight[:n]
