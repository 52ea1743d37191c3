"""A loaded model. It ranks with the evaluation's own code, so it gives the lists that were measured."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from torch import Tensor

from data_pipeline.load import Labels
from data_pipeline.references import Unset
from models.base import ModelError, Scorer, Tensors
from models.data import Queries, TrainingData
from models.vectors import EncodedUsers, VectorScorer
from orchestrator.errors import UserError
from orchestrator.evaluation.ranking import Ranker, Ranking
from orchestrator.evaluation.timelines import Timelines
from orchestrator.serving.lookup import Id, Names
from orchestrator.training.settings import TrialSettings

ROWS_PER_TABLE = 1 << 20


class Fitted(NamedTuple):
    """All that a scorer is built from."""

    settings: TrialSettings
    data: TrainingData
    weights: Tensors
    """With `users`, each known user's vector, if those are stored."""
    source: dict[str, Path]
    """The files of a user's own model, by relative path."""


class Recommendation(NamedTuple):
    item: str
    title: str
    score: float


class Recommender:
    """Ids are the original ones. A list is best first, and shorter than `k` only if the items run out."""

    def __init__(self, fitted: Fitted, labels: Labels, log: Timelines, description: str) -> None:
        self.fitted, self.labels, self.log, self.description = fitted, labels, log, description
        self.settings, self.repeats = fitted.settings, fitted.data.events.repeats
        self.users, self.items = Names("user", labels.users), Names("item", labels.items, labels.titles)
        with refusals():
            self.scorer = self.settings.model.scorer(self.settings.recipe, fitted.data, fitted.weights, "cpu")
        self.everyone = log.queries(len(labels.items))
        self._now = None if self.everyone.time is None else self.everyone.time.max()
        self._encoded: EncodedUsers | None = None
        if "users" in fitted.weights:
            self.user_vectors()

    def for_user(self, user: Id, k: int = 10) -> list[Recommendation]:
        """What a known user will take next."""
        return self.lists(self.rank_users([user], k))[0]

    def for_items(self, items: Iterable[Id], k: int = 10) -> list[Recommendation]:
        """What follows a history of items, oldest first. The user need not be known."""
        return self.lists(self.rank_histories([items], k))[0]

    def similar(self, item: Id, k: int = 10) -> list[Recommendation]:
        """The items whose vectors have the highest cosine with this one's."""
        return self.lists(self.rank_similar([item], k))[0]

    def for_users(self, users: Iterable[Id] | None = None, k: int = 10) -> pa.Table:
        """A row of `user, rank, item, title, score` for each recommendation. By default for all users."""
        return pa.concat_tables(self.tables(users, k))

    def tables(self, users: Iterable[Id] | None = None, k: int = 10) -> Iterator[pa.Table]:
        """`for_users` in pieces of bounded size."""
        rows = np.arange(len(self.everyone)) if users is None else self.users.indices(users)
        if users is None and isinstance(self.scorer, VectorScorer):
            self.user_vectors()
        ids, step = pa.array(self.labels.users, pa.string()), max(1, ROWS_PER_TABLE // self._length(k))
        for start in range(0, len(rows) or 1, step):
            some = rows[start : start + step]
            yield self.table(self._rank_rows(some, k), user=ids.take(some))

    def rank_users(self, users: Iterable[Id], k: int) -> Ranking:
        return self._rank_rows(self.users.indices(users), k)

    def rank_histories(self, histories: Iterable[Iterable[Id]], k: int) -> Ranking:
        each = [self.items.indices(items) for items in histories]
        length = np.array([len(items) for items in each])
        if not length.all():
            raise UserError("The list of items is empty. Give at least one id.")
        return self._rank(self._strangers(np.concatenate(each), length), self.scorer, k, not self.repeats)

    def rank_similar(self, items: Iterable[Id], k: int) -> Ranking:
        rows = self.items.indices(items)
        return self._rank(self._strangers(rows, np.ones(len(rows), np.int64)), self.likeness, k, mask=True)

    def lists(self, ranking: Ranking) -> list[list[Recommendation]]:
        ids, titles = self.labels.items, self.labels.titles
        return [
            [Recommendation(ids[at], titles[at], score) for at, score in zip(*row, strict=True) if at >= 0]
            for row in zip(ranking.top.tolist(), ranking.score.tolist(), strict=True)
        ]

    def table(self, ranking: Ranking, **keys: pa.Array) -> pa.Table:
        """`keys` are leading columns, with a value for each list."""
        row, place = np.nonzero(ranking.top >= 0)
        columns = {name: values.take(row) for name, values in keys.items()}
        columns["rank"] = (place + 1).astype(np.int32)
        columns |= {name: values.take(ranking.top[row, place]) for name, values in self._shown.items()}
        return pa.table(columns | {"score": ranking.score[row, place]})

    def user_vectors(self) -> Tensor:
        """Every user's query. Once they are made, ranking for a known user is an inner product alone."""
        if self._encoded is None:
            scorer, stored = self.scorer, self.fitted.weights.get("users")
            if not isinstance(scorer, VectorScorer):
                raise UserError(f"{self.settings.model.name} has no vectors.")
            with refusals():
                self._encoded = EncodedUsers(
                    scorer.targets, scorer.encode(self.everyone) if stored is None else stored
                )
        return self._encoded.users

    @cached_property
    def likeness(self) -> Scorer:
        """What `similar` ranks with."""
        with refusals(" Choose another --variant."):
            return self.scorer.likeness()

    def _strangers(self, items: np.ndarray, length: np.ndarray) -> Queries:
        """Histories of no known user, which all happen at the log's end."""
        time, times = (None if self._now is None else np.full(len(n), self._now) for n in (length, items))
        end = length.cumsum()
        return Queries(len(self.labels.items), items, end - length, end, None, time, times)

    def _rank_rows(self, rows: np.ndarray, k: int) -> Ranking:
        return self._rank(self.everyone[rows], self._encoded or self.scorer, k, not self.repeats)

    def _rank(self, asked: Queries, scorer: Scorer, k: int, mask: bool) -> Ranking:
        with refusals():
            return Ranker(asked, mask).rank(scorer, self._length(k))

    def _length(self, k: int) -> int:
        if not isinstance(k, Integral) or k < 1:
            raise UserError(f"k is {k!r}. Ask for 1 item or more.")
        return min(int(k), len(self.labels.items))

    @cached_property
    def _shown(self) -> dict[str, pa.Array]:
        return {"item": pa.array(self.labels.items), "title": pa.array(self.labels.titles)}


@contextmanager
def refusals(remedy: str = "") -> Iterator[None]:
    """What a model cannot do is for the user to mend."""
    try:
        yield
    except (ModelError, Unset) as error:
        raise UserError(f"{error}{remedy}") from None
