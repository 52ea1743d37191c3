"""Compares each variant with the reference, and says the outcome in words."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from orchestrator.errors import UserError
from orchestrator.evaluation.config import OF_LISTS, SPLITS, Metric
from orchestrator.report import statistics
from orchestrator.report.statistics import ALPHA, Estimate, Floats
from orchestrator.report.study import Study, Variant
from orchestrator.report.wording import count, listed, rate, with_interval

Outcome = Literal["reference", "better", "worse", "no detectable difference", "no verdict"]
FEW_VARIANTS = 7
"""As many as can be told apart in one figure."""
FEWEST_USERS = 20
"""Below this, means of zeros and ones are too far from normal for a t interval."""


@dataclass(frozen=True)
class Verdict:
    variant: Variant
    outcome: Outcome
    detail: str = ""
    difference: Estimate | None = None
    """Variant minus reference. Without a verdict it has no sources of noise, and so no interval."""
    p_value: float | None = None
    p_holm: float | None = None
    detectable: float | None = None
    seeds: int = 0
    """How many seeds the comparison rests on; 0 if neither side depends on one."""
    as_served: Estimate | None = None
    """The difference between the lists that `recommend` gives, in which no tie counts against a target."""

    @property
    def words(self) -> str:
        return f"{self.outcome}; {self.detail}" if self.detail else self.outcome

    @property
    def figures(self) -> dict[str, float | None]:
        """The comparison as plain numbers, for tables and MLflow."""
        mean = self.difference.mean if self.difference else None
        margin = self.difference.margin() if self.difference and self.difference.sources else None
        low, high = (None, None) if mean is None or margin is None else (mean - margin, mean + margin)
        return {
            "difference": mean,
            "difference_low": low,
            "difference_high": high,
            "p_value": self.p_value,
            "p_holm": self.p_holm,
            "detectable": self.detectable,
        }


@dataclass(frozen=True)
class Group:
    """The variants that share a protocol, the reference first. No comparison crosses groups."""

    protocol: str
    metric: Metric
    verdicts: list[Verdict]

    @property
    def reference(self) -> Variant:
        return self.verdicts[0].variant

    @property
    def variants(self) -> list[Variant]:
        return [verdict.variant for verdict in self.verdicts]

    @property
    def headline_metrics(self) -> list[Metric]:
        """The judged metric, and the one that papers print beside it."""
        k = self.metric.k or self.reference.evaluate.main_k
        beside = "ndcg"
        if self.metric.kind in ("ndcg", "mrr"):
            beside = "hit" if self.single else "recall"
        return [self.metric, Metric(self.metric.split, beside, k)]

    @property
    def single(self) -> bool:
        """Whether each list has one held-out event."""
        return all(self.reference.lists(split).single for split in SPLITS)

    @cached_property
    def ranked(self) -> list[Variant]:
        """Best first by validation, so that test figures choose nothing."""
        estimates = {variant: variant.estimate(self.metric.on("val")) for variant in self.variants}
        return sorted(estimates, key=lambda v: -estimate.mean if (estimate := estimates[v]) else np.inf)

    @property
    def many(self) -> bool:
        return len(self.verdicts) > FEW_VARIANTS

    def for_reading(self) -> "Group":
        """A few variants keep the config's order. Many follow the reference in their order on validation."""
        place = {variant: number for number, variant in enumerate(self.ranked)}
        others = sorted(self.verdicts[1:], key=lambda verdict: place[verdict.variant])
        return replace(self, verdicts=[self.verdicts[0], *others]) if self.many else self

    @property
    def headline(self) -> str:
        reference, others = self.reference.name, self.verdicts[1:]
        judged = [verdict for verdict in others if verdict.outcome != "no verdict"]
        better = {verdict.variant for verdict in judged if verdict.outcome == "better"}
        if not others:
            return f"{reference} has no other variant to be compared with."
        if not judged:
            return f"No verdict: {others[0].detail}."
        if better:
            names = [variant.name for variant in self.ranked if variant in better]
            return f"{listed(names)} {'is' if len(names) == 1 else 'are'} better than {reference}."
        if all(verdict.outcome == "worse" for verdict in judged):
            return f"{reference} is better than {listed([verdict.variant.name for verdict in judged])}."
        worse = [verdict.variant.name for verdict in judged if verdict.outcome == "worse"]
        if len(judged) - len(worse) == 1:
            close = next(verdict.variant.name for verdict in judged if verdict.outcome != "worse")
            rest = f"; {listed(worse)} {'is' if len(worse) == 1 else 'are'} worse" if worse else ""
            return f"No detectable difference between {close} and {reference}{rest}."
        return f"No variant is detectably better than {reference}."

    @property
    def tally(self) -> str:
        outcomes = Counter(verdict.outcome for verdict in self.verdicts[1:])
        parts = [
            f"{outcomes[outcome]} {'with ' if outcome.startswith('no ') else ''}{outcome}"
            for outcome in ("better", "worse", "no detectable difference", "no verdict")
            if outcomes[outcome]
        ]
        text = f"{self.metric.title}, {self.protocol} protocol"
        return f"{text}, against {self.reference.name}: {', '.join(parts)}." if parts else f"{text}."


def judge(study: Study, reference: str | None = None, metric: str | None = None) -> list[Group]:
    """By default the reference is the first variant, and the metric the test form of the one it monitors."""
    names = [variant.name for variant in study.variants]
    if reference is not None and reference not in names:
        raise UserError(f"--reference is {reference!r}. The variants are {listed(names, 30)}.")
    chosen = Metric.parse(metric) if metric is not None else None
    by_protocol: dict[str, list[Variant]] = {}
    for variant in sorted(study.variants, key=lambda variant: variant.name != reference):
        by_protocol.setdefault(variant.evaluate.protocol, []).append(variant)
    groups = []
    for protocol, (first, *others) in by_protocol.items():
        measure = chosen or first.monitor.on("test")
        tests, served = _Tests(first, measure, as_served=False), _Tests(first, measure, as_served=True)
        verdicts = [
            replace(tests.compare(each), as_served=served.compare(each).difference) for each in others
        ]
        groups.append(Group(protocol, measure, [Verdict(first, "reference"), *verdicts]))
    return _corrected(groups)


class _Tests:
    """Tests against one reference."""

    def __init__(self, reference: Variant, metric: Metric, as_served: bool) -> None:
        self.reference, self.metric, self.as_served = reference, metric, as_served
        self.events = reference.lists(metric.split).weights(metric)

    @cached_property
    def reference_totals(self) -> dict[int, Floats]:
        return self.totals(self.reference)

    def totals(self, variant: Variant) -> dict[int, Floats]:
        if self.metric.kind == "coverage":  # No user has a share in it, so only the seeds' noise is counted.
            return {
                trial.seed: self.events * np.float64(trial.metrics[self.metric.name])
                for trial in variant.done
            }
        each = zip(variant.done, variant.judged(self.metric.split, self.as_served), strict=True)
        return {trial.seed: judged.totals(self.metric) for trial, judged in each}

    def compare(self, variant: Variant) -> Verdict:
        sides = (variant, self.reference)
        for side in reversed(sides):
            if not side.done:
                return Verdict(variant, "no verdict", f"{side.name} has no finished seed")
            if self.metric.kind in OF_LISTS and side.estimate(self.metric) is None:
                return Verdict(variant, "no verdict", f"{side.name} did not record {self.metric.short}")
        totals = [self.totals(variant), self.reference_totals]
        seeded = [len(side.done) for side in sides if side.traits.seeded]
        if obstacle := self.obstacle(seeded):
            a, b = (np.mean(list(side.values()), axis=0).sum() / self.events.sum() for side in totals)
            return Verdict(variant, "no verdict", obstacle, Estimate(float(a - b)))

        seeds, detail, paired = min(seeded, default=0), "", True
        if len(seeded) == 2 and totals[0].keys() != totals[1].keys():
            common = totals[0].keys() & totals[1].keys()
            # Pairing is sharper, unless it means dropping most of the seeds.
            if paired := len(common) > seeds / 2:
                totals = [{seed: side[seed] for seed in common} for side in totals]
                seeds, detail = len(common), "paired on the seeds that both finished"
            else:
                detail = "unpaired, as they share too few seeds"
        a, b = (np.array([side[seed] for seed in sorted(side)]) for side in totals)
        estimate = statistics.difference(a, b, self.events, paired=paired)
        return Verdict(variant, "no detectable difference", detail, estimate, estimate.p_value(), seeds=seeds)

    def obstacle(self, seeded: list[int]) -> str | None:
        if 1 in seeded:
            return "one seed cannot tell a difference from noise"
        if self.metric.kind == "coverage" and not seeded:
            return "coverage is tested over seeds, and neither depends on one"
        if len(self.events) < FEWEST_USERS:
            return f"{count(len(self.events), 'user')} with held-out events are too few"
        return None


def _corrected(groups: list[Group]) -> list[Group]:
    """Apply Holm's correction over every planned comparison, and put each outcome into words.

    Those still without a test count as p = 1, so a verdict on a half-finished sweep is not too bold.
    """
    planned = [verdict for group in groups for verdict in group.verdicts[1:]]
    adjusted = statistics.holm([1.0 if v.p_value is None else v.p_value for v in planned])
    worded = {v.variant: _worded(v, p, len(planned)) for v, p in zip(planned, adjusted, strict=True)}
    return [replace(group, verdicts=[worded.get(v.variant, v) for v in group.verdicts]) for group in groups]


def _worded(verdict: Verdict, p_holm: float, comparisons: int) -> Verdict:
    if verdict.p_value is None or verdict.difference is None:
        return verdict
    difference = verdict.difference
    detectable = difference.detectable(ALPHA / comparisons)
    verdict = replace(verdict, p_holm=p_holm, detectable=detectable)
    if p_holm < ALPHA:
        served = verdict.as_served or difference
        correction = p_holm / verdict.p_value if verdict.p_value else 1
        if served.mean * difference.mean <= 0 or served.p_value() * correction >= ALPHA:
            detail = (
                f"the difference rests on equal scores, and is {with_interval(served)} in the served lists"
            )
            return replace(verdict, outcome="no verdict", detail=detail)
        return replace(verdict, outcome="better" if difference.mean > 0 else "worse")
    if detectable == 0:
        detail = "every user scores the same"
    else:
        sample = count(verdict.seeds, "seed") if verdict.seeds else "these users"
        detail = f"effects under {rate(detectable)} would be missed with {sample}"
    return replace(verdict, detail=f"{detail} ({verdict.detail})" if verdict.detail else detail)
