"""Metrics by name, and each held-out event's share in them."""

import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from orchestrator.errors import UserError

SPLITS = {"val": "validation", "test": "test"}
_KINDS = {"hit": "Hit", "ndcg": "NDCG", "mrr": "MRR", "coverage": "Coverage"}
_NAME = re.compile(r"(?:(val|test)_)?(?:(hit|ndcg)(?:_at_|@)([1-9]\d{0,8})|mrr)")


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
            raise UserError(f"--metric is {name!r}. Name one such as hit@10, ndcg@10, mrr or val_hit_at_10.")
        split, kind, k = match.groups()
        return cls(split or "test", kind or "mrr", int(k) if k else None)

    @property
    def name(self) -> str:
        return f"{self.split}_{self.kind}" + (f"_at_{self.k}" if self.k else "")

    @property
    def short(self) -> str:
        return _KINDS[self.kind] + (f"@{self.k}" if self.k else "")

    @property
    def label(self) -> str:
        return f"{SPLITS[self.split]} {self.short}"

    @property
    def title(self) -> str:
        return f"{SPLITS[self.split].capitalize()} {self.short}"

    def on(self, split: str) -> "Metric":
        return replace(self, split=split)

    def scores(self, ranks: NDArray[np.integer]) -> NDArray[np.float64]:
        """One score per event. Their mean is the metric."""
        if self.k is None:
            return 1.0 / ranks
        gain = 1.0 / np.log2(ranks + 1.0) if self.kind == "ndcg" else 1.0
        return np.where(ranks <= self.k, gain, 0.0)
