import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sampling.config import WalkConfig
from sampling.graph import Interactions
from sampling.neighborhoods import Level, Step
from sampling.samplers.walks import Walker


def walk(walker, items, walks=40_000, restart=0.5, key=1, length=3, stop=False, size=12, **more):
    level, key = Level.repeated(np.asarray(items), 1), np.array([key], np.uint64)
    each = np.array([walks]), np.array([restart])
    return walker.neighborhoods(level, key, *each, length=length, stop=stop, size=size, **more)


def as_matrix(node, weight, items=12):
    shares = np.zeros((len(node), items))
    np.add.at(shares, (np.arange(len(node))[:, None], node), weight)
    return shares


def rows_sum_to_one(matrix):
    return matrix / matrix.sum(axis=1, keepdims=True).clip(1e-12)


def exact_shares(step, restart, stop, length=3):
    at, visits = np.eye(len(step)), 0
    for _ in range(length):
        at = at @ step
        visits = visits + at
        at = (1 - restart) * at + (0 if stop else restart * np.eye(len(step)))
    return rows_sum_to_one(visits * (1 - np.eye(len(step))))


def cointeraction_step(events):
    watched = events.matrix().toarray().astype(float)
    return rows_sum_to_one(watched.T) @ rows_sum_to_one(watched)


@pytest.mark.parametrize("stop", [False, True])
@pytest.mark.parametrize("restart", [0.0, 0.3, 1.0])
def test_visit_shares_equal_the_exact_probabilities(small_graph, restart, stop):
    found = as_matrix(*walk(Walker(small_graph.graph, 2), range(12), restart=restart, stop=stop))
    np.testing.assert_allclose(found, exact_shares(cointeraction_step(small_graph), restart, stop), atol=0.01)


@pytest.mark.parametrize("backwards", [False, True])
def test_directed_walks_follow_the_order_of_events(small_graph, backwards):
    counts = np.zeros((12, 12))
    for i in np.flatnonzero(np.diff(small_graph.user) == 0):
        counts[small_graph.item[i], small_graph.item[i + 1]] += 1
    step = rows_sum_to_one(counts.T if backwards else counts)
    found = as_matrix(*walk(Walker(small_graph.transitions(backwards), 1), range(12)))
    np.testing.assert_allclose(found, exact_shares(step, 0.5, False), atol=0.01)


def test_stopping_walks_agree_with_dgl(small_graph):
    dgl = pytest.importorskip("dgl")
    from sampling.samplers.dgl import heterograph

    dgl.seed(0)
    sampler = dgl.sampling.PinSAGESampler(heterograph(small_graph), "item", "user", 3, 0.5, 40_000, 12)
    frontier, visits = sampler(torch.arange(12)), np.zeros((12, 12))
    visits[frontier.edges()[::-1]] = frontier.edata["weights"]
    found = as_matrix(*walk(Walker(small_graph.graph, 2), range(12), stop=True))
    np.testing.assert_allclose(found, rows_sum_to_one(visits * (1 - np.eye(12))), atol=0.015)


@given(st.integers(0, 2**64 - 1), st.integers(1, 60), st.integers(1, 6), st.booleans())
def test_a_neighbourhood_is_the_top_of_the_full_count(small_graph, key, walks, size, stop):
    walker = Walker(small_graph.graph, 2)
    every, shares = walk(walker, range(12), walks, key=key, stop=stop, size=40)
    node, weight = walk(walker, range(12), walks, key=key, stop=stop, size=size)
    assert (np.diff(shares) <= 0).all()
    np.testing.assert_array_equal(node, every[:, :size])
    np.testing.assert_allclose(weight, rows_sum_to_one(shares[:, :size]), atol=1e-6)
    assert not weight[10:].any()
    np.testing.assert_array_equal(walk(walker, [7, 2], walks, key=key, stop=stop, size=size)[0], node[[7, 2]])


def test_ties_do_not_favour_any_id():
    one_user = Interactions(1, 200, np.zeros(200, np.int32), np.arange(200, dtype=np.int32))
    chosen = [walk(Walker(one_user.graph, 2), range(200), 5, key=key, size=3)[0] for key in range(20)]
    assert np.mean(chosen) == pytest.approx(99.5, abs=2)


def test_proportional_draws_have_the_visit_shares_as_their_mean(small_graph):
    found = as_matrix(*walk(Walker(small_graph.graph, 2), range(12), size=10_000, proportional=True))
    np.testing.assert_allclose(found, exact_shares(cointeraction_step(small_graph), 0.5, False), atol=0.02)


def expand(config, events, items, number=0, sampler=None):
    if sampler is None:
        sampler = config.build(events)
        sampler.begin_epoch(2, 1)
    keys = np.array([[number], [number + 100]], np.uint64)
    return sampler, sampler.expand(Step(number, keys, Level.repeated(np.array(items), 1)))


@pytest.mark.parametrize("density", ["batch", "frontier"])
def test_arp_and_vnrw_follow_their_formulas(small_graph, density):
    touching = np.isin(small_graph.item, [0, 3]).sum()
    walks = {"low": 10, "high": 30, "threshold": int(touching) + 1}
    config = WalkConfig(restart={"adaptive": 0.9}, walks=walks, density=density)
    sampler, hops = expand(config, small_graph, [0, 3])
    deeper = np.isin(small_graph.item, hops[0].targets.nodes).sum() if density == "frontier" else touching
    assert sampler.used()["restart"][0] == pytest.approx(
        0.9 - (touching + deeper) / 2 / len(small_graph.item)
    )
    assert sampler.used()["walks"][0] == (20 if density == "frontier" else 10)


def test_the_adaptive_restart_never_falls_below_zero(small_graph):
    sampler, _ = expand(WalkConfig(restart={"adaptive": 0.1}), small_graph, range(12))
    assert sampler.used()["restart"][0] == 0


def test_kept_walks_change_only_at_a_refresh(small_graph):
    sampler, found = None, []
    for number in range(4):
        sampler, hops = expand(WalkConfig(refresh=3), small_graph, range(10), number, sampler)
        found.append(hops[1].weight.tolist())
    assert found[0] == found[1] == found[2] != found[3]
