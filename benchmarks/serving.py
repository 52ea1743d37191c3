"""Queries to a loaded model of the `best` recipe.

The model is trained for a few steps only, as its weights do not change the
work. The peer is the usual PyTorch script with the same vectors: multiply, mask, `topk`, look up the ids.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
import safetensors.torch
import torch

from benchmarks.harness import Comparison, compare
from benchmarks.inputs import source
from data_pipeline.load import load, load_labels
from data_pipeline.prepare import prepare
from orchestrator.config import load_config
from orchestrator.evaluation.timelines import Merged, folded, training_data
from orchestrator.serving.recommender import Fitted, Recommender
from orchestrator.training.trainer import Trainer

K, QUERIES = 10, 200


def loaded_model(size: str) -> Recommender:
    folder = prepare(source(size))
    data, labels = folded(load(folder, times=False), "test"), load_labels(folder)
    settings = load_config("best", ["train.epochs=1", "train.batches=2"]).variants["pinsage"]
    weights = safetensors.torch.load(Trainer(settings, data, [1]).train_epoch()[-1].weights)
    return Recommender(
        Fitted(settings, training_data(data), weights, {}), labels, Merged(data).before(None), ""
    )


def with_pytorch(model: Recommender) -> pd.DataFrame:
    log, queries, tops = model.log, model.user_vectors(), []
    for start in range(0, len(queries), 256):
        first, end = log.first[start : start + 256], log.end[start : start + 256]
        scores = queries[start : start + 256] @ model.scorer.targets.T
        scores[np.repeat(np.arange(len(first)), end - first), log.items[first[0] : end[-1]]] = -torch.inf
        tops.append(scores.topk(K))
    score, top = (torch.cat(each).ravel().numpy() for each in zip(*tops, strict=True))
    users, items, titles = (pd.array(each) for each in model.labels)
    rank = np.tile(np.arange(1, K + 1), len(users))
    return pd.DataFrame(
        {"user": users.repeat(K), "rank": rank, "item": items[top], "title": titles[top], "score": score}
    )


def run(size: str) -> list[Comparison]:
    model = loaded_model(size)
    log, labels = model.log, model.labels
    rows = np.random.default_rng(0).integers(len(labels.users), size=QUERIES)
    users = [labels.users[row] for row in rows]
    histories = [[labels.items[at] for at in log.items[log.first[row] : log.end[row]]] for row in rows]

    def each(question: str, ask: Callable, subjects: list) -> Comparison:
        return compare(f"{question}, {size}", lambda: list(map(ask, subjects)), units=(QUERIES, 1))

    results = [
        each("recommend: a list of items", model.for_items, histories),
        compare(
            f"encode all users, {size}", lambda: model.scorer.encode(model.everyone), rounds=1, warm_up=False
        ),
        compare(
            f"recommend: all encoded users, {size}", model.for_users, lambda: with_pytorch(model), "PyTorch"
        ),
        each("recommend: an encoded user", model.for_user, users),
    ]
    same = np.mean(model.for_users()["item"].to_numpy() == with_pytorch(model)["item"].to_numpy())
    assert same > 0.99, f"the two sides agree on only {same:.1%} of the lists' places"
    return results
