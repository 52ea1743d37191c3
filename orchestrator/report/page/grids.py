"""The report's tables, as rows of text."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from orchestrator.credentials import redact
from orchestrator.evaluation.config import OF_SETS
from orchestrator.report.slices import Slices
from orchestrator.report.study import Study, Variant, flatten
from orchestrator.report.verdicts import Group
from orchestrator.report.wording import NOTHING, duration, listed, rate, setting, with_margin
from orchestrator.results import Sweep

_MOST_CANDIDATES = 10


@dataclass(frozen=True)
class TextTable:
    headings: list[str]
    rows: list[list[str]]


def seeds_of(variant: Variant) -> str:
    if not variant.traits.seeded and variant.done:
        return "any"
    done, planned = len(variant.done), len(variant.trials)
    return str(done) if done == planned else f"{done} of {planned}"


def all_metrics(group: Group, split: str) -> TextTable:
    evaluate, unshown = group.reference.evaluate, set(OF_SETS) - {group.metric.kind} if group.single else ()
    at_every_k = "hit" if group.single else "recall"
    metrics = [
        metric
        for metric in evaluate.metrics(split)
        if metric.kind == at_every_k or (metric.k in (None, evaluate.main_k) and metric.kind not in unshown)
    ]
    rows = [[v.name, *(with_margin(v.estimate(metric)) for metric in metrics)] for v in group.variants]
    return TextTable(["Variant", *(metric.short for metric in metrics)], rows)


def costs(group: Group) -> TextTable:
    rows = [
        [
            variant.name,
            _spread([trial.best_epoch or 0 for trial in variant.done]),
            _spread([trial.epochs or 0 for trial in variant.done]),
            duration(variant.train_seconds),
            duration(float(np.mean([trial.eval_seconds or 0 for trial in variant.done]))),
            *(_used(variant, name) for name in ("restart", "walks")),
            listed(variant.hardware) or NOTHING,
        ]
        for variant in group.variants
        if variant.done
    ]
    return TextTable(
        ["Variant", "Best epoch", "Epochs", "Training", "Evaluation", "Restart", "Walks", "Ran on"], rows
    )


def by_slice(slices: Slices) -> TextTable:
    rows = [[variant.name, *map(rate, means.mean(axis=0))] for variant, means in slices.means.items()]
    return TextTable(
        [slices.axis, *slices.labels], [["Held-out events", *(f"{n:,}" for n in slices.sizes)], *rows]
    )


def changed_settings(group: Group) -> Iterator[tuple[str, list[tuple[str, str, str | None]]]]:
    """For each other variant: key, its value and the reference's, wherever the two differ."""
    base = group.reference.flat_settings
    for variant in group.variants[1:]:
        yield (
            variant.name,
            [
                (key, setting(value), setting(base[key]) if key in base else None)
                for key, value in variant.flat_settings.items()
                if key not in base or base[key] != value
            ],
        )


def searches(sweep: Sweep) -> Iterator[tuple[str, TextTable]]:
    """The best candidates of each search."""
    for name in dict.fromkeys(trial.variant for trial in sweep.candidates):
        candidates = [trial for trial in sweep.candidates if trial.variant == name]
        if name not in sweep.variants:
            continue
        monitor = Variant(name, sweep.variants[name], sweep.traits[name], []).monitor
        scored = [trial for trial in candidates if monitor.name in trial.metrics]
        scored.sort(key=lambda trial: (trial.status != "done", -trial.metrics[monitor.name]))
        keys = list(dict.fromkeys(key for trial in scored for key in trial.params))
        rows = []
        for trial in scored[:_MOST_CANDIDATES]:
            values = [
                f"{v:.4g}" if isinstance(v := trial.params.get(key, NOTHING), float) else setting(v)
                for key in keys
            ]
            rows.append([trial.status, rate(trial.metrics[monitor.name]), str(trial.epochs), *values])
        yield (
            f"{name}: the best of {len(candidates)} candidates",
            TextTable(["Status", monitor.title, "Epochs", *keys], rows),
        )


PROTOCOLS = {
    "standard": "standard (each held-out basket is asked for with all earlier events)",
    "set": "set (one list for each user and split)",
    "thesis": "thesis (test asks with training events only)",
}


def data_card(study: Study, groups: list[Group]) -> dict[str, str]:
    manifest = study.manifest
    rows, dropped = manifest["rows"], {reason: n for reason, n in manifest["dropped"].items() if n}
    share = manifest["equal_time_share"]
    return {
        "Source": redact(setting(manifest["source"])),
        "Size": f"{manifest['users']:,} users, {manifest['items']:,} items",
        "Events": f"{rows['train']:,} training, {rows['val']:,} validation, {rows['test']:,} test",
        "Users tested": f"{len(np.unique(study.held_out('test').user)):,}",
        "Dropped rows": ", ".join(f"{n:,} ({why})" for why, n in dropped.items()) or "none",
        "Split": _described(manifest["split"]),
        "Protocol": listed([PROTOCOLS[group.protocol] for group in groups]) or NOTHING,
        "Equal times": NOTHING if share is None else f"{share:.1%} of a user's consecutive events",
        "Order of equal times": "none: they are one basket"
        if manifest["ties"] == "together"
        else manifest["ties"],
        "Repeats": _described(manifest["repeats"]),
        "Fingerprint": manifest["fingerprint"][:16],
    }


def _described(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(
            f"{key}: {setting(each)}" for key, each in flatten(value).items() if each is not None
        )
    return setting(value)


def _spread(values: list[int]) -> str:
    return str(values[0]) if min(values) == max(values) else f"{min(values)}–{max(values)}"


def _used(variant: Variant, name: str) -> str:
    curves = variant.curves(name)
    return f"{curves.mean():.4g}" if curves.size else NOTHING
