"""What a trainer tells its caller."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Epoch:
    """One row of a seed's curve."""

    seed: int
    epoch: int
    values: dict[str, float]
    """`loss`, `restart` and `walks` where they apply; the cumulative `train_seconds` and `eval_seconds`;
    and for `val` and `test`: `val_hit_at_10`, `val_ndcg_at_10`, `val_coverage_at_10`, `val_mrr`..."""


@dataclass(frozen=True)
class Finished:
    """A seed's outcome at its best validation epoch, over all users."""

    seed: int
    best_epoch: int
    epochs: int
    train_seconds: float
    eval_seconds: float
    metrics: dict[str, float]
    ranks: dict[str, NDArray[np.int32]]
    """For `val` and `test`, the rank (from 1) of each event's item, in the split's row order."""
    weights: bytes
    """A safetensors file."""
    collapsed: bool
    """Whether nearly all items ended with the same vector."""
    details: dict[str, np.ndarray] = field(default_factory=dict)
    """As in `Evaluation`."""
    device: str | None = None
    precision: str | None = None
    """Like `device`, several with a `+` between them for a trial that was resumed on other hardware."""


@dataclass(frozen=True)
class Failed:
    """A seed that cannot go on, such as one with a non-finite loss. Its companions continue."""

    seed: int
    cause: str


Event = Epoch | Finished | Failed
