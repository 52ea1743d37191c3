"""Intervals and tests for scores that vary with both the seed and the user.

Seeds and users are crossed random effects, as readers and cases are in Obuchowski and Rockette's model.
The variance of a mean difference is a sum of a seed part and a user part. Each part is scaled by its own
t quantile (Banerjee's interval), because pooling their degrees of freedom is too bold with few seeds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
POWER = 0.8

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Variance:
    """One source's share of an estimate's variance."""

    value: float
    degrees: float


@dataclass(frozen=True)
class Estimate:
    """A mean with its independent sources of noise. With none, it is exact."""

    mean: float
    sources: tuple[Variance, ...] = ()

    def margin(self, alpha: float = ALPHA) -> float:
        """Half the width of the two-sided interval at level `1 - alpha`."""
        return math.sqrt(sum(stdtrit(v.degrees, alpha / 2) ** 2 * v.value for v in self.sources))

    def p_value(self) -> float:
        """The level at which the interval just touches zero."""
        size = abs(self.mean)
        if size == 0:
            return 1.0
        error = math.sqrt(sum(v.value for v in self.sources))
        if error == 0:
            return 0.0
        # The answer lies between the t-tests at each source's degrees of freedom. Bisecting between them
        # spares every sweep the import of scipy.optimize.
        bounds = [max(2 * stdtr(v.degrees, -size / error), 1e-100) for v in self.sources if v.value]
        low, high = min(bounds), max(bounds)
        while high > low * (1 + 1e-9):
            middle = math.sqrt(low * high)
            low, high = (middle, high) if self.margin(middle) > size else (low, middle)
        return float(high)

    def detectable(self, alpha: float = ALPHA) -> float:
        """The true effect that a test at level `alpha` would find with probability `POWER`."""
        return self.margin(alpha) + self.margin(2 * (1 - POWER))


def over_seeds(values: Sequence[float] | Floats) -> Estimate:
    """The mean of one figure per seed, with Student's interval."""
    n = len(values)
    sources = (Variance(float(np.var(values, ddof=1)) / n, n - 1),) if n > 1 else ()
    return Estimate(float(np.mean(values)), sources)


def margins(values: Floats) -> Floats:
    """`over_seeds(column).margin()` for each column of `[seeds, n]` values."""
    seeds = len(values)
    return -stdtrit(seeds - 1, ALPHA / 2) * values.std(axis=0, ddof=1) / math.sqrt(seeds)


def effective_users(events: NDArray[np.integer]) -> float:
    """Kish's count: the number of users, or fewer if some hold most of the events."""
    weights = events.astype(np.float64)
    return float(weights.sum() ** 2 / (weights**2).sum())


def difference(a: Floats, b: Floats, events: NDArray[np.integer], *, paired: bool) -> Estimate:
    """Estimate the mean score per event of `a` minus that of `b`.

    Both are `[seeds, users]` totals over each user's `events`. A single row stands for a variant that
    does not depend on the seed. If `paired`, equal rows of the two come from the same seed.
    """
    groups = [a - b] if paired else [a, -b]
    n_users = len(events)
    mean, influence, shared, sources = 0.0, np.zeros(n_users), 0.0, []
    for totals in groups:
        means = totals.sum(axis=1) / events.sum()
        # How far each seed's mean moves when a user is left out with all their events: the jackknife.
        moves = (totals - np.outer(means, events)) / (events.sum() - events)
        moves *= math.sqrt((n_users - 1) / n_users)
        seeds = over_seeds(means)
        mean += seeds.mean
        influence += moves.mean(axis=0)
        for source in seeds.sources:
            sources.append(source)
            # Noise that belongs to one seed and one user shows in both parts, and must count once.
            interaction = float(moves.var(axis=0, ddof=1).sum()) / len(means)
            shared += min(interaction, source.value)
    users = Variance(max(float(influence @ influence) - shared, 0.0), effective_users(events) - 1)
    return Estimate(mean, (*sources, users))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction, in the order given."""
    adjusted, running = [0.0] * len(p_values), 0.0
    for place, index in enumerate(np.argsort(p_values, kind="stable")):
        running = max(running, min(1.0, (len(p_values) - place) * p_values[index]))
        adjusted[index] = running
    return adjusted
