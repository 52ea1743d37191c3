"""Asks a scorer about the held-out events, and measures its answers (thesis 5.4)."""

from typing import NamedTuple

import numpy as np

from data_pipeline.dataset import Dataset
from models.base import Scorer
from models.data import Items
from orchestrator.evaluation.config import SPLITS, EvaluateConfig
from orchestrator.evaluation.metrics import mean_score
from orchestrator.evaluation.ranking import Ranker
from orchestrator.evaluation.timelines import Merged


class Evaluation(NamedTuple):
    metrics: dict[str, float]
    ranks: dict[str, Items]


class Evaluator:
    def __init__(self, config: EvaluateConfig, data: Dataset, users: int | None = None) -> None:
        """`users` asks about a sample of that many, which is the same for every variant and seed."""
        self.config, self.n_items = config, data.n_items
        log, asked, targets = Merged(data), [], []
        sample = np.random.default_rng(0).permutation(np.unique(data.val.user))[:users]
        for split in SPLITS:
            events = getattr(data, split)
            rows = slice(None) if users is None else np.isin(events.user, sample)
            end = log.places[split][rows] if config.protocol == "standard" else None
            asked.append(log.before(config.knows(split)).queries(data.n_items, events.user[rows], end))
            targets.append(events.item[rows])
        self._targets = np.concatenate(targets)
        self._is_test = np.arange(len(self._targets)) >= len(targets[0])
        # Both splits go together, since a scorer may share rows between them.
        self._ranker = Ranker(asked[0] + asked[1], mask=not data.repeats)

    def __call__(self, scorer: Scorer) -> Evaluation:
        k = min(self.config.main_k, self.n_items)
        ranking = self._ranker.rank(scorer, k + 1, self._targets)
        # As for a target, an item that ties with one outside the list is not in it.
        listed = ranking.score[:, :k] > ranking.score[:, k:]
        result = Evaluation({}, {})
        for split, rows in zip(SPLITS, (~self._is_test, self._is_test), strict=True):
            ranks = result.ranks[split] = ranking.rank[rows]
            shown = int(np.count_nonzero(np.bincount(ranking.top[:, :k][listed & rows[:, None]])))
            for metric in self.config.metrics(split):
                covered = metric.kind == "coverage"
                result.metrics[metric.name] = shown / self.n_items if covered else mean_score(metric, ranks)
        return result
