import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.dataset import Dataset, Events
from models.base import Scorer
from models.data import Queries
from orchestrator.evaluation import ranking
from orchestrator.evaluation.config import EvaluateConfig
from orchestrator.evaluation.evaluator import Evaluator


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


def random_data(rng, n_items, repeats):
    users = []
    for _ in range(15):
        sizes = rng.integers([1, 0, 0], [6, 3, 3]) if users else np.array([1, 1, 1])
        users.append(np.split(rng.choice(n_items, sizes.sum(), replace=repeats), sizes.cumsum()[:2]))
    splits = [
        Events(np.repeat(np.arange(15), list(map(len, rows))).astype("i4"), np.concatenate(rows).astype("i4"))
        for rows in zip(*users, strict=True)
    ]
    return users, Dataset(15, n_items, *splits, (), (), repeats, {})


@given(
    st.integers(0, 10_000),
    st.sampled_from([9, 70, 300]),
    st.sampled_from(["standard", "thesis"]),
    st.sampled_from([1, 3]),
    st.sampled_from([1, 4, 1000]),
    st.booleans(),
)
def test_metrics_equal_a_brute_force_ranking(seed, n_items, protocol, window, levels, repeats):
    rng = np.random.default_rng(seed)
    users, data = random_data(rng, n_items, repeats)
    table = rng.integers(levels, size=(n_items, n_items)).astype(np.float32)
    found = Evaluator(EvaluateConfig(k=(3, 7), protocol=protocol), data)(Table(table, window))
    for part, split in enumerate(["val", "test"], 1):
        ranks, shown = [], set()
        for events in users:
            for i, target in enumerate(events[part]):
                history = events[0] if protocol == "thesis" else np.r_[*events[:part], events[part][:i]]
                scores = table[history[-window:]].sum(axis=0)
                allowed = [item for item in range(n_items) if repeats or item not in history]
                rank = {item: (scores[allowed] >= scores[item]).sum() for item in allowed}
                ranks.append(rank[target])
                shown |= {item for item in allowed if rank[item] <= 7}
        ranks = np.array(ranks)
        np.testing.assert_array_equal(found.ranks[split], ranks)
        assert found.metrics[f"{split}_hit_at_3"] == pytest.approx(np.mean(ranks <= 3))
        assert found.metrics[f"{split}_ndcg_at_7"] == pytest.approx(
            np.mean((ranks <= 7) / np.log2(ranks + 1))
        )
        assert found.metrics[f"{split}_mrr"] == pytest.approx(np.mean(1 / ranks))
        assert found.metrics[f"{split}_coverage_at_7"] == len(shown) / n_items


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
