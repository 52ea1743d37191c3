"""The `evaluate` section, and the names of metrics."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from orchestrator.errors import UserError
from sampling.config import Added, Config, Count

Protocol = Literal["standard", "set", "thesis"]
SPLITS = {"val": "validation", "test": "test"}
KINDS = {
    "hit": "Hit",
    "ndcg": "NDCG",
    "recall": "Recall",
    "precision": "Precision",
    "map": "MAP",
    "mrr": "MRR",
    "coverage": "Coverage",
    "novelty": "Novelty",
}
OF_SETS = "recall", "precision", "map"
"""With one target for each list, these say nothing that Hit and MRR do not."""
OF_LISTS = "coverage", "novelty"
"""These look at the lists and not at the targets, so they are known only at the main K."""
_NAME = re.compile(rf"(?:(val|test)_)?(?:(?!mrr)({'|'.join(KINDS)})(?:_at_|@)([1-9]\d{{0,8}})|mrr)")


@dataclass(frozen=True)
class Metric:
    split: str
    kind: str
    k: int | None = None

    @classmethod
    def parse(cls, name: str) -> "Metric":
        """Read a name such as `val_hit_at_10` or `NDCG@10`. Without a split, it is test."""
        match = _NAME.fullmatch(name.strip().lower())
        if match is None:
            raise UserError(
                f"--metric is {name!r}. Name one such as hit@10, ndcg@10, recall@20, mrr or val_hit_at_10."
            )
        split, kind, k = match.groups()
        return cls(split or "test", kind or "mrr", int(k) if k else None)

    @property
    def name(self) -> str:
        return f"{self.split}_{self.kind}" + (f"_at_{self.k}" if self.k else "")

    @property
    def short(self) -> str:
        return KINDS[self.kind] + (f"@{self.k}" if self.k else "")

    @property
    def label(self) -> str:
        return f"{SPLITS[self.split]} {self.short}"

    @property
    def title(self) -> str:
        return f"{SPLITS[self.split].capitalize()} {self.short}"

    def on(self, split: str) -> "Metric":
        return replace(self, split=split)


class EvaluateConfig(Config):
    """Full ranking after each epoch."""

    k: tuple[Count, ...] = Field((5, 10, 50, 200), min_length=1, max_length=50, description="List lengths.")
    protocol: Protocol = Field(
        "standard",
        description="`standard` asks for each held-out basket, with all earlier events. `set` asks once for "
        "each user and split, and is the default and only choice for an unordered split. `thesis` asks with "
        "the training events only.",
    )
    monitor: Literal["hit", "ndcg", "recall", "precision", "map", "mrr", "coverage", "novelty"] = Field(
        "hit", description="The validation metric that picks the epoch, at the `k` nearest to 10."
    )
    refit: Annotated[bool, Added(False)] = Field(
        False, description="Once validation has chosen, train again on train and validation, and test that."
    )
    score: Literal["auto", "euclidean", "dot"] = Field(
        "auto", description="`auto` is Euclidean for a last-item query with the margin or difference loss."
    )
    users: Count | None = Field(
        None, description="Rank for a seeded sample of this many users between epochs, and all at the end."
    )

    @field_validator("k")
    @classmethod
    def _ascending(cls, k: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(k)))

    @model_validator(mode="after")
    def _refit_fits(self) -> Self:
        if self.refit and self.protocol == "thesis":
            raise ValueError(
                "protocol 'thesis' tests without the validation events. Choose 'set', or no refit."
            )
        return self

    @property
    def main_k(self) -> int:
        return min(self.k, key=lambda k: abs(k - 10))

    @property
    def monitored(self) -> Metric:
        """The validation metric that picks the best epoch."""
        return Metric("val", self.monitor, None if self.monitor == "mrr" else self.main_k)

    def knows(self, split: str) -> str:
        """The split at whose beginning the queries of `split` start."""
        return "val" if self.protocol == "thesis" else split

    def metrics(self, split: str) -> list[Metric]:
        """All that a trial records for a split."""
        at_k = [Metric(split, kind, k) for kind in ("hit", "ndcg", *OF_SETS) for k in self.k]
        return [*at_k, Metric(split, "mrr"), *(Metric(split, kind, self.main_k) for kind in OF_LISTS)]
