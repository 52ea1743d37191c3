from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sampling.config import PairsConfig
from sampling.graph import Interactions
from sampling.neighborhoods import Sampler
from sampling.pairs.batches import Batches
from sampling.pairs.negatives import Negatives, first_seen, hard_band, hard_pools
from sampling.pairs.positives import cointeracted, next_items


def shared_users(events):
    watched = events.matrix().toarray().astype(int)
    return watched.T @ watched


def test_heads_are_distinct_and_share_a_user_with_their_positive(small_graph):
    heads, targets = cointeracted(small_graph, 500, 6, np.random.default_rng(0))
    assert all(len(set(row)) == 6 for row in heads)
    assert set(heads.ravel()) == set(small_graph.item)
    assert shared_users(small_graph)[heads, targets].all()
    assert np.mean((heads == targets)[heads != 10]) < 0.002


def test_distant_negatives_are_uniform_among_the_items_without_a_shared_user(small_graph):
    negatives = Negatives(PairsConfig(negatives="distant", count=5000), small_graph)
    drawn = negatives.epoch(np.random.default_rng(0))(np.arange(11, dtype=np.uint32))
    for row, distant in zip(drawn, shared_users(small_graph) == 0, strict=False):
        np.testing.assert_allclose(np.bincount(row, minlength=12) / 5000, distant / distant.sum(), atol=0.03)
        assert distant[row].all()


@pytest.mark.parametrize("kind", ["uniform", "popular"])
@pytest.mark.parametrize(("shared", "count"), [(False, 3), (True, 3), (True, 11), (True, 50)])
def test_negatives_are_drawn_as_often_as_the_correction_assumes(small_graph, kind, shared, count):
    negatives = Negatives(PairsConfig(negatives=kind, count=count, shared=shared), small_graph)
    drawn = negatives.epoch(np.random.default_rng(0))(np.zeros((20_000, 1), np.uint32))
    np.testing.assert_allclose(np.bincount(drawn.ravel()) / 20_000, negatives.expected, atol=0.02)
    assert not shared or np.diff(np.sort(drawn)).all()


def test_a_shared_negative_is_hidden_once_the_user_has_had_it(small_graph):
    config, sampler = PairsConfig(positives="next", shared=True, count=12), Sampler(np.zeros(12, np.float32))
    batches = Batches(config, small_graph, sampler, size=6, window=2, layers=0, drop_edge=0)
    histories = [row.tolist() for row in np.split(small_graph.item, small_graph.user_start[1:-1])]
    for batch in batches.epoch([1], 1, 20):
        item = batch.items.nodes
        for pair in np.flatnonzero(batch.weight):
            row, place = divmod(pair, batch.history.shape[1])
            hidden = set(item[batch.shared[batch.hidden_from[row] <= place]])
            head, target = item[batch.history[row, place]], item[batch.candidates[pair, 0]]
            assert any(
                set(h[: len(hidden)]) == hidden and h[: len(hidden)][-2:] == [head, target] for h in histories
            )


@given(st.lists(st.integers(0, 30), max_size=10), st.integers(1, 12), st.integers(1, 50), st.integers(0, 99))
def test_a_pass_has_every_transition_once_with_its_own_history(lengths, window, size, seed):
    user = np.repeat(np.arange(len(lengths) + 1), [*lengths, 2]).astype(np.int32)
    events = Interactions(len(lengths) + 1, len(user), user, np.arange(len(user), dtype=np.int32))
    expected, seen = Counter(np.flatnonzero(np.diff(user) == 0) + 1), Counter()
    for batch in next_items(events, window, size, 0, np.random.default_rng(seed)):
        np.testing.assert_array_equal(batch.history.ravel() + 1, batch.target)
        assert batch.history.shape[1] <= window
        assert (user[batch.history] == user[batch.history[:, :1]]).all()
        seen.update(batch.target[batch.weight > 0])
        if seen.total() >= expected.total():
            break
    assert seen == expected


def test_hard_negatives_come_from_the_band_of_personalised_pagerank(planted):
    events = Interactions(planted.n_users, planted.n_items, planted.train.user, planted.train.item)
    watched = events.matrix().toarray().astype(float)
    step = (watched / watched.sum(axis=0).clip(1)).T @ (watched / watched.sum(axis=1, keepdims=True))
    pagerank = np.linalg.inv(np.eye(len(step)) - step / 2) * (1 - np.eye(len(step)))
    rank = (-pagerank).argsort(axis=1).argsort(axis=1)
    low, high = hard_band(events.n_items)
    assert low <= np.median(np.take_along_axis(rank, hard_pools(events, np.random.default_rng(0)), 1)) <= high


def test_epoch_n_adds_n_minus_one_hard_negatives(small_graph):
    sampler = Sampler(np.zeros(12, np.float32))
    batches = Batches(PairsConfig(hard=2), small_graph, sampler, size=4, window=1, layers=0, drop_edge=0)
    assert [next(batches.epoch([1], epoch, 1)).candidates.shape[1] for epoch in (1, 2, 3, 4)] == [2, 3, 4, 4]


@given(st.integers(0, 10_000), st.sampled_from([1, 4]))
def test_with_baskets_each_pair_leads_from_one_basket_to_the_next(seed, window):
    rng = np.random.default_rng(seed)
    user, item = np.repeat(np.arange(6, dtype=np.int32), 8), rng.permutation(48).astype(np.int32)
    basket = (10 * user + np.sort(rng.integers(4, size=(6, 8))).ravel()).astype(np.int32)
    events, number = Interactions(6, 48, user, item, basket=basket), np.unique(basket, return_inverse=True)[1]
    follows = {
        (item[a], item[b])
        for a in range(48)
        for b in range(48)
        if (user[b], number[b]) == (user[a], number[a] + 1)
    }
    assert sorted(zip(*events.transitions().matrix().nonzero(), strict=True)) == sorted(follows)

    config, sampler = PairsConfig(positives="next", shared=True, count=48), Sampler(np.zeros(48, np.float32))
    for batch in Batches(config, events, sampler, size=8, window=window, layers=0, drop_edge=0).epoch(
        [1], 1, 9
    ):
        nodes = batch.items.nodes
        for pair in np.flatnonzero(batch.weight):
            row, place = divmod(pair, batch.history.shape[1])
            head, target = nodes[batch.history[row, place]], nodes[batch.candidates[pair, 0]]
            assert (head, target) in follows
            known = item[(user == user[item == target]) & (number <= number[item == target])]
            assert set(nodes[batch.shared[batch.hidden_from[row] <= place]]) == set(known)


def test_a_long_history_hides_the_same_negatives_as_a_pass_over_it(small_graph, monkeypatch):
    first, shared = (
        np.flatnonzero(np.diff(small_graph.user) == 0).astype(np.int32),
        np.arange(12, dtype=np.uint32),
    )
    expected = first_seen(small_graph, first, 1, shared)
    monkeypatch.setattr("sampling.pairs.negatives.LONG_HISTORY", 0)
    np.testing.assert_array_equal(first_seen(small_graph, first, 1, shared), expected)
