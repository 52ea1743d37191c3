import numpy as np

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
