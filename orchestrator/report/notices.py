"""What a reader must know before trusting the figures."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from data_pipeline.sources.locations import NAMED
from models.config import DefaultFloor
from orchestrator.credentials import redact
from orchestrator.evaluation.config import OF_LISTS, EvaluateConfig, Metric
from orchestrator.evaluation.metrics import Judged
from orchestrator.report.study import Study, Variant
from orchestrator.report.verdicts import Group
from orchestrator.report.wording import count, listed, rate
from orchestrator.training.settings import TrialSettings

_LONGEST_CAUSE = 300
_NOTABLE_SHARE = 0.05


def notices(study: Study, groups: list[Group]) -> list[str]:
    found = [
        *_failures(study),
        *_unfinished(study),
        *_collapses(study),
        *_mixed_hardware(study),
        *_ordered_ties(study),
    ]
    for group in groups:
        found += [*_below_floor(study, group), *_held_back_by_ties(group)]
    if len(groups) > 1:
        found.append(
            f"The {listed([group.protocol for group in groups])} protocols ask different questions. "
            "Each has its own reference, and no variant is compared across them."
        )
    if any(sweep.versions != study.sweeps[0].versions for sweep in study.sweeps):
        found.append("These sweeps ran on different library versions, which can shift figures slightly.")
    return found


def _seeds(seeds: list[int]) -> str:
    return f"seed{'s' if len(seeds) > 1 else ''} {listed(seeds, 8)}"


def _failures(study: Study) -> Iterator[str]:
    for variant in study.variants:
        causes = defaultdict(list)
        for trial in variant.trials:
            if trial.status == "failed":
                causes[trial.cause or "no cause was recorded"].append(trial.seed)
        for cause, seeds in causes.items():
            text = f"{variant.name} failed on {_seeds(seeds)}: {redact(cause)[:_LONGEST_CAUSE].rstrip('.')}."
            yield text + (" Its figures leave that out, and may flatter it." if variant.done else "")


def _unfinished(study: Study) -> Iterator[str]:
    missing = defaultdict(list)
    for variant in study.variants:
        seeds = tuple(trial.seed for trial in variant.trials if trial.status not in ("done", "failed"))
        if seeds:
            missing[seeds].append(variant.name)
    for seeds, names in missing.items():
        yield f"Not finished, and left out: {_seeds(list(seeds))} of {listed(names, 8)}."
    for sweep in study.sweeps:
        searching = {trial.variant: None for trial in sweep.candidates if trial.variant not in sweep.variants}
        if searching:
            yield f"The search has no winner yet for {listed(list(searching))}."


def _collapses(study: Study) -> Iterator[str]:
    for variant in study.variants:
        if collapsed := sum(trial.collapsed for trial in variant.done):
            yield (
                f"{variant.name} collapsed on {collapsed} of {count(len(variant.done), 'seed')}: "
                "nearly all items ended with the same vector."
            )


def _mixed_hardware(study: Study) -> Iterator[str]:
    for variant in study.variants:
        if len(variant.hardware) > 1 or "+" in "".join(variant.hardware):
            kinds = "; ".join(variant.hardware)
            yield f"{variant.name} ran on unlike hardware ({kinds}), which adds to its noise."


def _ordered_ties(study: Study) -> Iterator[str]:
    manifest = study.manifest
    if manifest["ties"] == "file" and manifest["source"] not in NAMED and manifest["equal_time_share"]:
        yield (
            f"{manifest['equal_time_share']:.1%} of events have the time of the one before, and were read "
            "in the file's order, which a model can learn. Unless it is real, set data.ties to together."
        )


def _held_back_by_ties(group: Group) -> Iterator[str]:
    metric = group.metric
    for variant in group.variants if metric.kind not in OF_LISTS else ():
        if estimate := variant.estimate(metric):
            served = fmean(each.mean(metric) for each in variant.judged(metric.split, as_served=True))
            if served > estimate.mean * (1 + _NOTABLE_SHARE):
                yield (
                    f"{variant.name} gives many items equal scores, which count against the target. Its "
                    f"{metric.label} is {rate(estimate.mean)}, and {rate(served)} in the served lists."
                )


def _below_floor(study: Study, group: Group) -> Iterator[str]:
    baseline = next((v for v in group.variants if v.traits.floor and v.done), None)
    name = baseline.name if baseline else DefaultFloor().name
    rivals = [
        v for v in group.variants if v.done and not v.traits.floor and group.metric.kind not in OF_LISTS
    ]
    for metric in dict.fromkeys([group.metric, group.metric.on("val")]):
        floor = _floor(study, group, baseline, metric) if rivals else None
        if floor is None:
            continue
        # The tolerance keeps a tie from showing as a loss when one side was summed in single precision.
        below = {v: e.mean for v in rivals if (e := v.estimate(metric)) and e.mean < floor - 1e-6}
        if below:
            names = listed([f"{variant.name} ({rate(mean)})" for variant, mean in below.items()], 8)
            verb = "scores" if len(below) == 1 else "score"
            yield f"{names} {verb} below {name} ({rate(floor)}) on {metric.label}."
        rivals = [variant for variant in rivals if variant not in below]


def _floor(study: Study, group: Group, baseline: Variant | None, metric: Metric) -> float | None:
    if baseline and (estimate := baseline.estimate(metric)):
        return estimate.mean
    data = study.sweeps[0].data
    if metric.split == "val" and data.is_dir():
        ranks = _default_floor_ranks(data, group.reference.evaluate)
        return Judged(group.reference.lists("val"), ranks).mean(metric)
    return None


@lru_cache(maxsize=2)
def _default_floor_ranks(folder: Path, evaluate: EvaluateConfig) -> NDArray[np.int32]:
    """For a sweep that ran no such baseline. This one needs neither weights nor PyTorch."""
    from data_pipeline.load import load
    from orchestrator.evaluation.evaluator import Evaluator
    from orchestrator.evaluation.timelines import training_data

    data, settings = load(folder, times=False), TrialSettings(model=DefaultFloor())
    data = replace(data, test=data.test[:0])
    scorer = settings.model.scorer(settings.recipe, training_data(data), {}, "cpu")
    return Evaluator(evaluate, data)(scorer).ranks["val"]
