"""Asks a scorer for a list for each held-out basket or set, and measures the answers (thesis 5.4)."""

from typing import NamedTuple

import numpy as np

from data_pipeline.dataset import Dataset, Events
from models.base import Scorer
from models.data import Items
from orchestrator.evaluation.config import OF_SETS, SPLITS, EvaluateConfig
from orchestrator.evaluation.metrics import Judged, Lists
from orchestrator.evaluation.ranking import Ranker, Targets
from orchestrator.evaluation.timelines import Merged, training_data


class Evaluation(NamedTuple):
    metrics: dict[str, float]
    ranks: dict[str, Items]
    """By split, for each event."""
    details: dict[str, np.ndarray]
    """Each user's `val.novelty`, and each event's `val.served` rank if ties moved any. So too for test."""


class Evaluator:
    def __init__(self, config: EvaluateConfig, data: Dataset, users: int | None = None) -> None:
        """`users` asks about a sample of that many, which is the same for every variant and seed."""
        if not data.manifest.get("ordered", True) and config.protocol != "set":
            raise ValueError("this split has no order in time. Set evaluate.protocol to 'set'.")
        self.config, self.n_items = config, data.n_items
        self.lists: dict[str, Lists] = {}
        log, asked, targets = Merged(data), [], []
        sample = np.random.default_rng(0).permutation(np.unique(data.val.user))[:users]
        for split in SPLITS:
            events: Events = getattr(data, split)
            rows = slice(None) if users is None else np.isin(events.user, sample)
            self.lists[split] = Lists(events[rows], config.protocol)
            firsts = self.lists[split].bounds[:-1]
            end = log.places[split][rows][firsts] if config.protocol == "standard" else None
            asked.append(
                log.before(config.knows(split)).queries(data.n_items, events.user[rows][firsts], end)
            )
            targets.append(events.item[rows])
        val, test = (lists.bounds for lists in self.lists.values())
        self._targets = Targets(np.r_[val, val[-1] + test[1:]], np.concatenate(targets))
        # Both splits go together, since a scorer may share rows between them.
        self.asked = asked[0] + asked[1]
        self._ranker = Ranker(self.asked, mask=not data.repeats)
        events_of = training_data(data).events
        had = events_of.matrix().count_nonzero(axis=0) if data.repeats else events_of.item_count
        self._surprise = np.log2((data.n_users + 1) / (had + 1))

    def __call__(self, scorer: Scorer) -> Evaluation:
        k, lists = min(self.config.main_k, self.n_items), len(self.lists["val"])
        ranking, result = self._ranker.rank(scorer, k + 1, self._targets), Evaluation({}, {}, {})
        ranks, served = (
            np.split(each, [self._targets.bounds[lists]]) for each in (ranking.rank, ranking.served)
        )
        for at, (split, rows) in enumerate(zip(SPLITS, (slice(lists), slice(lists, None)), strict=True)):
            top, score = ranking.top[rows, :k], ranking.score[rows]
            novelty = (self._surprise[top] * (top >= 0)).sum(axis=1) / (top >= 0).sum(axis=1).clip(1)
            result.ranks[split], result.details[f"{split}.novelty"] = (
                ranks[at],
                self.lists[split].by_user(novelty),
            )
            if (served[at] != ranks[at]).any():
                result.details[f"{split}.served"] = served[at]
            judged = Judged(self.lists[split], ranks[at], result.details[f"{split}.novelty"])
            # As for a target, an item that ties with one outside the list is not in it.
            shown = int(np.count_nonzero(np.bincount(top[score[:, :k] > score[:, k:]])))
            for metric in self.config.metrics(split):
                covered = metric.kind == "coverage"
                result.metrics[metric.name] = shown / self.n_items if covered else judged.mean(metric)
        return result

    def for_curve(self, metrics: dict[str, float]) -> dict[str, float]:
        """Less those that would only repeat others in every epoch."""
        single = all(lists.single for lists in self.lists.values())
        idle = set(OF_SETS) - {self.config.monitor} if single else ()
        kept = (m.name for split in SPLITS for m in self.config.metrics(split) if m.kind not in idle)
        return {name: metrics[name] for name in kept}
