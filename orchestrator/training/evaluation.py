"""Hit@K, NDCG@K, MRR and coverage on the held-out events (thesis 5.4)."""

from typing import NamedTuple

import numpy as np

from data_pipeline.dataset import Dataset
from models.scorers import Scorer
from orchestrator.training.ranking import Histories, Items, Places, Ranker
from orchestrator.training.settings import EvaluateConfig

SPLITS = "val", "test"


class Evaluation(NamedTuple):
    metrics: dict[str, float]
    ranks: dict[str, Items]


def timelines(data: Dataset) -> tuple[Items, Places, dict[str, Places]]:
    """All events' items by user and then by time, where each user starts, and where the held-out ones lie."""
    splits = data.train, data.val, data.test
    users = np.arange(data.n_users + 1, dtype=np.int32)
    starts = [np.searchsorted(split.user, users) for split in splits]
    start = starts[0] + starts[1] + starts[2]
    places = {
        "val": np.arange(len(data.val)) + starts[0][data.val.user + 1] + starts[2][data.val.user],
        "test": np.arange(len(data.test)) + starts[0][data.test.user + 1] + starts[1][data.test.user + 1],
    }
    items, trained = np.empty(start[-1], np.int32), np.ones(start[-1], bool)
    for name, place in places.items():
        items[place], trained[place] = getattr(data, name).item, False
    items[trained] = data.train.item
    return items, start, places


class Evaluator:
    def __init__(self, config: EvaluateConfig, data: Dataset, window: int, users: int | None = None) -> None:
        """`users` asks about a sample of that many, which is the same for every variant and seed."""
        self.config, self.n_items = config, data.n_items
        items, start, places = timelines(data)
        user, place = np.concatenate([data.val.user, data.test.user]), np.concatenate(list(places.values()))
        self._is_test = np.arange(len(user)) >= len(data.val)
        if users is not None:
            chosen = np.isin(user, np.random.default_rng(0).permutation(np.unique(data.val.user))[:users])
            user, place, self._is_test = user[chosen], place[chosen], self._is_test[chosen]
        end = place
        if config.protocol == "thesis":
            end = start[user] + np.bincount(data.train.user, minlength=data.n_users)[user]
        self._targets = items[place]
        self._ranker = Ranker(Histories(items, start[user], end), data.n_items, window, mask=not data.repeats)

    def __call__(self, scorer: Scorer) -> Evaluation:
        k = min(self.config.main_k, self.n_items)
        ranking = self._ranker.rank(scorer, k + 1, self._targets)
        # As for a target, an item that ties with one outside the list is not in it.
        listed = ranking.score[:, :k] > ranking.score[:, k:]
        result = Evaluation({}, {})
        for split, rows in zip(SPLITS, (~self._is_test, self._is_test), strict=True):
            result.ranks[split] = ranking.rank[rows]
            shown = np.count_nonzero(np.bincount(ranking.top[:, :k][listed & rows[:, None]]))
            metrics = rank_metrics(ranking.rank[rows], self.config.k)
            metrics[f"coverage_at_{self.config.main_k}"] = shown / self.n_items
            result.metrics.update({f"{split}_{name}": float(value) for name, value in metrics.items()})
        return result


def rank_metrics(rank: Items, cutoffs: tuple[int, ...]) -> dict[str, float]:
    n, gain = max(len(rank), 1), 1 / np.log2(rank + 1.0)
    hits = {f"hit_at_{k}": np.count_nonzero(rank <= k) / n for k in cutoffs}
    return hits | {f"ndcg_at_{k}": gain[rank <= k].sum() / n for k in cutoffs} | {"mrr": (1 / rank).sum() / n}
