"""Numbers and lists as the report writes them."""

import json
from collections.abc import Sequence
from typing import Any

from orchestrator.report.statistics import Estimate

NOTHING = "–"


def rate(value: float, sign: str = "") -> str:
    """Four decimals, or the first digit of what would otherwise read as zero."""
    decimals = next((places for places in (4, 5, 6) if round(value, places)), 4)
    text = f"{round(value, decimals) + 0.0:{sign}.{decimals}f}"
    return text.replace("-", "−")


def with_margin(estimate: Estimate | None) -> str:
    if estimate is None:
        return NOTHING
    return rate(estimate.mean) + (f" ± {rate(estimate.margin())}" if estimate.sources else "")


def with_interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return NOTHING
    low, high = (rate(estimate.mean + side * estimate.margin(), "+") for side in (-1, 1))
    return rate(estimate.mean, "+") + (f" [{low}, {high}]" if estimate.sources else "")


def relative(difference: Estimate | None, base: Estimate | None) -> str:
    if difference is None or base is None or base.mean == 0:
        return NOTHING
    return f"{difference.mean / base.mean:+,.1%}".replace("-", "−")


def probability(p: float | None) -> str:
    if p is None:
        return NOTHING
    if p < 0.001:
        return "<0.001"
    # 0.0497 must not read as 0.050 beside the word "better".
    return f"{min(p, 0.049) if p < 0.05 else p:.3f}"


def duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 600 else f"{seconds:.{int(seconds < 100)}f} s"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def listed(items: Sequence[object], most: int = 4) -> str:
    words = [str(item) for item in items]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def setting(value: Any) -> str:
    """A value as it would be typed in a config."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
