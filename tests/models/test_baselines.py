from dataclasses import replace

import numpy as np
import pytest

from models.base import ModelError
from models.config import MODELS
from models.data import Queries, TrainingData


def scores_of(name, events, asked, **settings):
    model, data = MODELS[name](**settings), TrainingData(events)
    learner = model.learner(None, data, "cpu")
    learner.restore({1: None}, 0)
    learner.train_epoch(1)
    return model.scorer(None, data, learner.weights(1), "cpu").scores(asked)


def test_counting_baselines_equal_dense_counts(small_graph):
    watched = small_graph.matrix().toarray().astype(float)
    asked = Queries(12, np.arange(12, dtype=np.int32), np.arange(12), np.arange(12) + 1)
    count, following = watched.sum(axis=0), np.zeros((12, 12))
    for i in np.flatnonzero(np.diff(small_graph.user) == 0):
        following[small_graph.item[i], small_graph.item[i + 1]] += 1
    scores = {name: scores_of(name, small_graph, asked) for name in ("popularity", "item_knn", "markov")}
    np.testing.assert_array_equal(scores["popularity"], [count] * 12)
    np.testing.assert_allclose(
        scores["item_knn"], watched.T @ watched / np.sqrt(np.outer(count, count)).clip(1)
    )
    for row, expected in zip(scores["markov"], following, strict=True):
        np.testing.assert_array_equal(row.argsort(kind="stable"), np.lexsort((count, expected)))


def test_ease_equals_a_ridge_regression_of_each_item_on_the_others(small_graph):
    watched, weights = small_graph.matrix().toarray().astype(float), np.zeros((12, 12))
    for item in range(12):
        others = np.arange(12) != item
        x = watched[:, others]
        weights[others, item] = np.linalg.solve(x.T @ x + 2 * np.eye(11), x.T @ watched[:, item])
    asked = Queries(12, small_graph.item, small_graph.user_start[:-1], small_graph.user_start[1:])
    np.testing.assert_allclose(scores_of("ease", small_graph, asked, l2=2), watched @ weights, atol=1e-5)


def test_ease_refuses_a_catalogue_that_cannot_fit(small_graph):
    with pytest.raises(ModelError, match="needs 16,000 GB for 1,000,000 items"):
        scores_of("ease", replace(small_graph, n_items=10**6), None)


@pytest.mark.parametrize("name", ["markov", "item_knn"])
def test_a_basket_counts_as_the_sum_of_its_items(name, small_graph):
    items, baskets = np.array([5, 1, 2, 3], np.int32), np.array([0, 1, 1, 1], np.int32)
    each = scores_of(name, small_graph, Queries(12, items, np.arange(1, 4), np.arange(2, 5)))
    together = scores_of(name, small_graph, Queries(12, items, np.array([0]), np.array([4]), baskets=baskets))
    tie_break = each[0] % 1 * (name == "markov")
    np.testing.assert_allclose(together[0] - tie_break, (each - tie_break).sum(axis=0), atol=1e-12)
