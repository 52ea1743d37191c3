import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.dataset import Dataset, Events
from models.base import Scorer
from models.data import Queries
from orchestrator.evaluation import ranking
from orchestrator.evaluation.config import EvaluateConfig, Metric
from orchestrator.evaluation.evaluator import Evaluator
from orchestrator.evaluation.metrics import Judged, Lists


class Table(Scorer):
    """Scores are the sum of the recent items' rows."""

    def __init__(self, table, window):
        self.table, self.window = table, window

    def scores(self, asked):
        each = zip(asked.first, asked.end, strict=True)
        return np.array([self.table[asked.items[a:b][-self.window :]].sum(axis=0) for a, b in each])

    def alike(self, asked):
        return asked.last if self.window == 1 else None


def single_items(count):
    return Queries(count, np.arange(count, dtype=np.int32), np.arange(count), np.arange(count) + 1)


def random_data(rng, n_items, repeats, largest):
    """Each user's baskets in each split, and the same as a data set."""
    users = []
    for _ in range(15):
        counts = rng.integers([1, 0, 0], [4, 3, 3]) if users else np.array([1, 1, 1])
        sizes = rng.integers(1, largest + 1, counts.sum())
        baskets = np.split(rng.choice(n_items, sizes.sum(), replace=repeats), sizes.cumsum()[:-1])
        users.append([baskets[end - count : end] for count, end in zip(counts, counts.cumsum(), strict=True)])
    splits = []
    for part in range(3):
        baskets = [(user, basket) for user, own in enumerate(users) for basket in own[part]]
        rows = [(user, item, number) for number, (user, basket) in enumerate(baskets) for item in basket]
        user, item, basket = np.array(rows, np.int32).T.copy()
        splits.append(Events(user, item, basket=basket if largest > 1 else None))
    return users, Dataset(15, n_items, *splits, (), (), repeats, {})


def questions(own, part, protocol):
    """A user's histories and targets."""
    known = sum(own[: 1 if protocol == "thesis" else part], [])  # noqa: RUF017
    if protocol == "standard":
        return [(np.concatenate(known + own[part][:n]), basket) for n, basket in enumerate(own[part])]
    return [(np.concatenate(known), np.concatenate(own[part]))] if own[part] else []


@given(
    st.integers(0, 10_000),
    st.sampled_from([25, 70, 300]),
    st.sampled_from(["standard", "set", "thesis"]),
    st.sampled_from([1, 3]),
    st.sampled_from([1, 4, 1000]),
    st.booleans(),
    st.sampled_from([1, 3]),
)
def test_metrics_equal_a_brute_force_ranking(seed, n_items, protocol, window, levels, repeats, largest):
    rng = np.random.default_rng(seed)
    users, data = random_data(rng, n_items, repeats, largest)
    table = rng.integers(levels, size=(n_items, n_items)).astype(np.float32)
    found = Evaluator(EvaluateConfig(k=(3, 7), protocol=protocol), data)(Table(table, window))
    had = [sum(item in np.concatenate(own[0]) for own in users) for item in range(n_items)]
    for part, split in enumerate(["val", "test"], 1):
        ranks, as_served, hits, shown, by_user = [], [], [], set(), []
        for own in users:
            scored = []
            for history, targets in questions(own, part, protocol):
                scores = table[history[-window:]].sum(axis=0)
                allowed = [item for item in range(n_items) if repeats or item not in history]
                rank = {item: (scores[allowed] >= scores[item]).sum() for item in allowed}
                ranks += [rank[target] for target in targets]
                shown |= {item for item in allowed if rank[item] <= 7}
                served = sorted(allowed, key=lambda item: -scores[item])
                as_served += [served.index(target) + 1 for target in targets]
                worst = sorted(allowed, key=lambda item: (-scores[item], item in targets))
                good = np.isin(worst, targets)
                hits += [target in worst[:3] for target in set(targets)]
                gain = 1 / np.log2(np.arange(2, 9))
                ndcg = gain[: len(good)] @ good[:7] / gain[: good.sum()].sum()
                novelty = np.mean([np.log2(16 / (had[item] + 1)) for item in served[:7]])
                scored.append([ndcg, 1 / (good.argmax() + 1), good[:3].sum() / good.sum(), novelty])
            by_user += [np.mean(scored, axis=0)] if scored else []
        np.testing.assert_array_equal(found.ranks[split], ranks)
        np.testing.assert_array_equal(found.details.get(f"{split}.served", ranks), as_served)
        names = [f"{split}_{name}" for name in ("ndcg_at_7", "mrr", "recall_at_3", "novelty_at_7")]
        assert [found.metrics[name] for name in names] == pytest.approx(np.mean(by_user, axis=0))
        assert len(hits) < len(ranks) or found.metrics[f"{split}_hit_at_3"] == pytest.approx(np.mean(hits))
        assert found.metrics[f"{split}_coverage_at_7"] == len(shown) / n_items


def test_metrics_equal_ranx_on_random_lists(tmp_path):
    rng, ks = np.random.default_rng(0), (1, 5, 20)
    lists = [rng.permutation(60) for _ in range(200)]
    wanted = [rng.choice(each[: rng.integers(30, 60)], rng.integers(1, 30), replace=False) for each in lists]
    events = Events(np.repeat(np.arange(200), list(map(len, wanted))), np.concatenate(wanted))
    ranks = np.array(
        [lists[user].tolist().index(item) + 1 for user, item in zip(events.user, events.item, strict=True)]
    )
    names = ["mrr", *(f"{kind}@{k}" for kind in ("ndcg", "recall", "precision", "map") for k in ks)]
    given = {
        "qrels": {f"{user:03}": {str(item): 1 for item in each} for user, each in enumerate(wanted)},
        "run": {
            f"{u:03}": {str(item): 60.0 - n for n, item in enumerate(each)} for u, each in enumerate(lists)
        },
        "metrics": names,
    }
    code = (
        "import json, sys, ranx; given = json.load(sys.stdin);"
        "scores = ranx.evaluate(ranx.Qrels(given['qrels']), ranx.Run(given['run']), given['metrics'], False);"
        "print(json.dumps({name: list(each) for name, each in scores.items()}))"
    )
    # Compiling ranx takes a minute, and importing it makes a folder.
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "IR_DATASETS_HOME": str(tmp_path)}
    theirs = subprocess.check_output(
        [sys.executable, "-c", code], input=json.dumps(given), env=environment, text=True
    )
    judged = Judged(Lists(events, "set"), ranks)
    for name in names:
        np.testing.assert_allclose(judged.totals(Metric.parse(name)), json.loads(theirs)[name], err_msg=name)


def test_a_perfect_list_scores_1_though_its_targets_tie():
    judged = Judged(Lists(Events(np.zeros(5, int), np.arange(5)), "set"), np.full(5, 5))
    names = "ndcg@5", "ndcg@3", "recall@5", "precision@3", "map@5", "mrr", "hit@5"
    assert [judged.mean(Metric.parse(name)) for name in names] == [1] * 7


def test_long_histories_are_masked_like_short_ones():
    rng = np.random.default_rng(0)
    items, table = (
        np.r_[rng.permutation(1500), rng.permutation(1500)].astype(np.int32),
        rng.random((1500, 1500)),
    )
    first = rng.choice([0, 1500], 60)
    asked = Queries(1500, items, first, first + rng.integers(1000, 1490, 60))
    top = ranking.Ranker(asked, mask=True).rank(Table(table, 1), 5).top
    for row, (begin, end) in enumerate(zip(asked.first, asked.end, strict=True)):
        had = set(items[begin:end])
        assert (
            top[row].tolist() == [item for item in np.argsort(-table[items[end - 1]]) if item not in had][:5]
        )


@pytest.mark.parametrize("k", [1, 10, 150, 400])
def test_top_lists_equal_a_stable_sort_across_blocks(monkeypatch, k):
    monkeypatch.setattr(ranking, "SCORES_PER_BLOCK", 1)
    table = np.random.default_rng(0).integers(40, size=(300, 300)).astype(np.float32)
    first = np.arange(299)
    histories = Queries(300, np.arange(300, dtype=np.int32), first, first + 2)
    top = ranking.Ranker(histories, mask=True).rank(Table(table, 1), k).top
    for i in first:
        expected = [item for item in np.argsort(-table[i + 1], kind="stable") if item not in (i, i + 1)]
        assert top[i].tolist() == (expected + [-1] * k)[:k]


def test_the_euclidean_score_orders_items_by_distance(settings_of):
    vectors = torch.randn(50, 5, generator=torch.Generator().manual_seed(0))
    settings = settings_of()
    scores = settings.model.scorer(settings.recipe, None, {"vectors": vectors}, "cpu").scores(
        single_items(50)
    )
    np.testing.assert_array_equal((-scores).argsort(axis=1), torch.cdist(vectors, vectors).argsort(dim=1))
