"""A loaded model. It ranks with the evaluation's own code, so it gives the lists that were measured."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from torch import Tensor, nn
from torch.nn import functional

from data_pipeline.load import Labels
from models.counting import BASELINES
from models.scorers import Scorer, VectorScorer
from orchestrator.errors import UserError
from orchestrator.serving.names import Id, Names
from orchestrator.training.ranking import Histories, Items, Places, Ranker, Ranking, encode
from orchestrator.training.settings import TrialSettings
from sampling.graph import Interactions

ROWS_PER_TABLE = 1 << 20


class Log(NamedTuple):
    """User u's history is `items[first[u]:end[u]]`. The model learned from the part before `trained[u]`."""

    items: Items
    first: Places
    trained: Places
    end: Places


class Recommendation(NamedTuple):
    item: str
    title: str
    score: float


class Recommender:
    """Ids are the original ones. A list is best first, and shorter than `k` only if the items run out."""

    def __init__(
        self,
        settings: TrialSettings,
        labels: Labels,
        log: Log,
        repeats: bool,
        scorer: VectorScorer | None,
        description: str,
        user_vectors: Tensor | None = None,
    ) -> None:
        """A counting baseline has no `scorer`, and counts the log."""
        self.settings, self.labels, self.log, self.repeats = settings, labels, log, repeats
        self.description = description
        self.users, self.items = Names("user", labels.users), Names("item", labels.items, labels.titles)
        self.scorer: Scorer = scorer or BASELINES[settings.model.name](self._interactions())
        self._histories, self._user_vectors = Histories(log.items, log.first, log.end), user_vectors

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
        rows = np.arange(len(self._histories)) if users is None else self.users.indices(users)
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
        given = Histories(np.concatenate(each), length.cumsum() - length, length.cumsum())
        return self._rank(given, self.scorer, k, mask=not self.repeats)

    def rank_similar(self, items: Iterable[Id], k: int) -> Ranking:
        rows = self.items.indices(items)
        places = np.arange(len(rows))
        return self._rank(Histories(rows, places, places + 1), self.likeness, k, mask=True)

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
        if self._user_vectors is None:
            if not isinstance(self.scorer, VectorScorer):
                raise UserError(f"{self.settings.model.name} is a counting baseline, and has no vectors.")
            self._user_vectors = encode(self.scorer, self._histories)
        return self._user_vectors

    @cached_property
    def likeness(self) -> Scorer:
        """What `similar` ranks with. A baseline that reads the last item has its own measure."""
        if isinstance(self.scorer, VectorScorer):
            unit = functional.normalize(self.scorer.vectors, dim=1)
            return VectorScorer(unit, functional.pad(unit, (0, 1)), nn.Identity(), 1)
        if self.settings.model.name == "popularity":
            raise UserError("popularity does not know which items are alike. Choose another --variant.")
        return self.scorer

    def _rank_rows(self, rows: np.ndarray, k: int) -> Ranking:
        queries = None if self._user_vectors is None else self._user_vectors[rows]
        return self._rank(self._histories[rows], self.scorer, k, not self.repeats, queries)

    def _rank(
        self, histories: Histories, scorer: Scorer, k: int, mask: bool, queries: Tensor | None = None
    ) -> Ranking:
        ranker = Ranker(histories, len(self.labels.items), scorer.window, mask)
        return ranker.rank(scorer, self._length(k), queries=queries)

    def _length(self, k: int) -> int:
        if not isinstance(k, Integral) or k < 1:
            raise UserError(f"k is {k!r}. Ask for 1 item or more.")
        return min(int(k), len(self.labels.items))

    @cached_property
    def _shown(self) -> dict[str, pa.Array]:
        return {"item": pa.array(self.labels.items), "title": pa.array(self.labels.titles)}

    def _interactions(self) -> Interactions:
        log, n_users = self.log, len(self.labels.users)
        user = np.repeat(np.arange(n_users, dtype=np.int32), np.diff(log.first, append=len(log.items)))
        learned = np.arange(len(user)) < log.trained[user]
        return Interactions(n_users, len(self.labels.items), user[learned], log.items[learned], self.repeats)
