"""Turns ranks into scores, for the trainer, the report and MLflow alike."""

import numpy as np
from numpy.typing import NDArray

from orchestrator.evaluation.config import Metric


def event_scores(metric: Metric, ranks: NDArray[np.integer]) -> NDArray[np.float64]:
    """One score for each held-out event."""
    if metric.k is None:
        return 1.0 / ranks
    gain = 1.0 / np.log2(ranks + 1.0) if metric.kind == "ndcg" else 1.0
    return np.where(ranks <= metric.k, gain, 0.0)


def mean_score(metric: Metric, ranks: NDArray[np.integer]) -> float:
    scores = event_scores(metric, ranks)
    return float(scores[scores > 0].sum() / max(len(ranks), 1))
