import numpy as np
import pytest

from sampling.config import ClusterConfig, FullConfig, LayerwiseConfig, SaintConfig, UniformConfig
from sampling.graph import Interactions
from sampling.neighborhoods import Level, Step
from sampling.samplers.subgraph import partition

BATCH = np.array([0, 2, 5, 10, 11])


def weights(sampler, key, drop_edge=0.0):
    """The sample as a `[batch, nodes]` matrix, and its hop."""
    (hop,) = sampler.expand(Step(0, np.array([[key]], np.uint64), Level.repeated(BATCH, 1)), drop_edge)
    matrix = np.zeros((len(BATCH), len(sampler.degree)))
    target = np.repeat(np.arange(len(BATCH)), np.diff(hop.start))
    np.add.at(matrix, (target, hop.sources.nodes[hop.source]), hop.weight)
    np.testing.assert_array_equal(hop.sources.nodes[hop.own], BATCH)
    return matrix, hop


def full_mean(events):
    adjacency = events.graph.matrix().toarray()[BATCH]
    return adjacency / adjacency.sum(axis=1, keepdims=True).clip(1)


@pytest.mark.parametrize(
    "config",
    [
        FullConfig(),
        UniformConfig(neighbors=2),
        LayerwiseConfig(name="fastgcn", nodes=20),
        SaintConfig(nodes=10),
    ],
    ids=lambda config: config.name,
)
def test_the_estimate_of_the_full_aggregate_is_unbiased(small_graph, config):
    sampler = config.build(small_graph)
    mean = np.mean([weights(sampler, key)[0] for key in range(3000)], axis=0)
    np.testing.assert_allclose(mean, full_mean(small_graph), atol=0.05)


def test_ladies_is_normalised_and_tends_to_the_full_aggregate(small_graph):
    few, _ = weights(LayerwiseConfig(name="ladies", nodes=3).build(small_graph), 1)
    assert set(few.sum(axis=1).round(5)) == {0, 1}
    assert not few[full_mean(small_graph) == 0].any()
    many, _ = weights(LayerwiseConfig(name="ladies", nodes=100_000).build(small_graph), 1)
    np.testing.assert_allclose(many, full_mean(small_graph), atol=0.02)


def test_uniform_neighbours_are_distinct(small_graph):
    sampler = UniformConfig(neighbors=2).build(small_graph)
    for key in range(50):
        counts = np.count_nonzero(weights(sampler, key)[0], axis=1)
        np.testing.assert_array_equal(counts, np.minimum(small_graph.item_count[BATCH], 2))


def test_cluster_gcn_keeps_exactly_the_edges_within_a_cluster(small_graph):
    sampler = ClusterConfig(clusters=2, merge=1).build(small_graph)
    inside = (full_mean(small_graph) > 0) & (sampler.cluster[BATCH, None] == sampler.cluster)
    found, hop = weights(sampler, 0)
    np.testing.assert_allclose(found, inside / inside.sum(axis=1, keepdims=True).clip(1), atol=1e-6)
    np.testing.assert_array_equal(hop.degree[hop.own], inside.sum(axis=1))
    merged, _ = weights(ClusterConfig(clusters=2, merge=2).build(small_graph), 0)
    np.testing.assert_allclose(merged, full_mean(small_graph), atol=1e-6)


def test_the_partition_is_balanced_and_cuts_far_fewer_edges_than_chance(planted):
    graph = Interactions(planted.n_users, planted.n_items, planted.train.user, planted.train.item).graph
    part = partition(graph, 4)
    source, target = graph.matrix().nonzero()
    assert np.ptp(np.bincount(part)) <= 1
    assert np.mean(part[source] == part[target]) > 0.6


def test_drop_edge_drops_its_share_and_renormalises(small_graph):
    sampler = FullConfig().build(small_graph)
    found = np.array([weights(sampler, key, 0.3)[0] for key in range(500)])
    assert np.mean(found[:, full_mean(small_graph) > 0] == 0) == pytest.approx(0.3, abs=0.03)
    assert set(found.sum(axis=2).round(5).ravel()) == {0, 1}
