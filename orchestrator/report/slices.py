"""A metric broken down by how popular the item is, or how long the user's history."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from orchestrator.evaluation.config import OF_LISTS, Metric
from orchestrator.report.statistics import Floats
from orchestrator.report.study import Study, Variant
from orchestrator.report.verdicts import Group

_BANDS = 5


@dataclass(frozen=True)
class Slices:
    metric: Metric
    axis: str
    labels: list[str]
    sizes: list[int]
    means: dict[Variant, Floats]
    """`[seeds, bands]` for each variant that has finished seeds."""


def slice_results(study: Study, group: Group) -> list[Slices]:
    held_out, metric = study.held_out(group.metric.split), group.metric
    if metric.kind in OF_LISTS or not group.single:  # A list's score is not that of any one event.
        metric = Metric(metric.split, "hit", metric.k or group.reference.evaluate.main_k)

    axes = {"Item's training events": held_out.item_events, "User's training events": held_out.user_events}
    found = []
    for axis, values in axes.items():
        labels, band = bands(values)
        sizes = np.bincount(band)
        means = {
            variant: np.array(
                [
                    np.bincount(band, each.event_scores(metric)) / sizes
                    for each in variant.judged(metric.split)
                ]
            )
            for variant in group.variants
            if variant.done
        }
        found.append(Slices(metric, axis, labels, sizes.tolist(), means))
    return found


def bands(values: NDArray[np.integer]) -> tuple[list[str], NDArray[np.intp]]:
    """Cut counts into bands of about equal size, none empty. Zero, the cold start, is a band of its own."""
    if not len(values):
        return [], np.zeros(0, dtype=np.intp)
    seen = values[values > 0]
    starts = np.quantile(seen, np.arange(_BANDS) / _BANDS, method="lower") if len(seen) else []
    edges = np.unique([values.min(), *starts, values.max() + 1]).astype(np.int64)
    labels = [f"{low:,}" if high - low == 1 else f"{low:,}–{high - 1:,}" for low, high in pairwise(edges)]
    return labels, np.searchsorted(edges, values, side="right") - 1
