"""The runs that MLflow should hold for a sweep: a parent for each variant, and a child for each seed."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from orchestrator.credentials import redact
from orchestrator.evaluation.config import SPLITS
from orchestrator.report.page.paper import markdown_text
from orchestrator.report.study import Variant, flatten, merge
from orchestrator.report.verdicts import Group, Verdict, judge
from orchestrator.report.wording import probability, rate, setting, with_interval, with_margin
from orchestrator.results import Sweep, Trial, read_curve
from orchestrator.tracking.edits import NOTE

Row = dict[str, float]

BEST = "with_best_epoch."
"""The prefix of figures at the best validation epoch. MLflow's own tables show a curve's last point.
The UI orders charts by name, and this puts them after the curves."""
WAITING = "SCHEDULED"
"""The status of a run that has nothing to show yet, and is not written."""
_STATUS = {"running": "RUNNING", "done": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}
# The report is the same for every variant, and a large sweep should not store hundreds of copies.
_MOST_REPORTS = 8


@dataclass(frozen=True)
class Run:
    key: str
    name: str
    status: str
    params: dict[str, str]
    tags: dict[str, str | None]
    """A tag of None must be absent. Tags that are not listed are left alone."""
    curve: Callable[[], list[Row]] = list
    best: Row = field(default_factory=dict)
    """Empty until the figures are final."""
    parent: str | None = None
    report: Path | None = None


def plan_runs(sweep: Sweep, *, last: bool, with_report: bool) -> list[Run]:
    """Parents come before their children. In the `last` pass nothing is running, and verdicts are in."""
    study, page = merge([sweep]), sweep.folder / "report.html"
    verdicts = (
        {v.variant: (v, group) for group in judge(study) for v in group.verdicts} if with_report else {}
    )
    shared: dict[str, str | None] = {
        "mlflow.source.name": "pinsweep",
        "mlflow.source.type": "LOCAL",
        **{f"version.{_key(name)}": version for name, version in sweep.versions.items()},
    }
    data = {
        "data.source": redact(setting(sweep.manifest["source"])),
        "data.fingerprint": sweep.manifest["fingerprint"],
    }
    runs = list(_searches(sweep, shared, data, last))
    for place, variant in enumerate(study.variants):
        params, tags = _params(variant.flat_settings) | data, shared | {"variant": variant.name}
        digest = hashlib.sha256(
            json.dumps([variant.stored, data["data.fingerprint"]], sort_keys=True).encode()
        )
        parent = Run(
            key=f"{variant.name}/{digest.hexdigest()[:16]}",
            name=variant.name,
            status=_joint_status(variant.trials, last),
            params=params,
            tags=tags | (_verdict_tags(*verdicts[variant]) if verdicts else {}),
            curve=partial(_mean_curve, variant),
            best=_mean_best(variant),
            report=page if with_report and place < _MOST_REPORTS and page.exists() else None,
        )
        runs.append(_with_headline(parent, variant))
        for trial in variant.trials:
            name, seed = f"{variant.name} seed {trial.seed}", {"seed": str(trial.seed)}
            runs.append(
                _with_headline(_child(trial, name, parent, params | seed, tags | seed, last), variant)
            )
    return runs


def _searches(sweep: Sweep, tags: dict[str, str | None], data: dict[str, str], last: bool) -> Iterator[Run]:
    for name in dict.fromkeys(trial.variant for trial in sweep.candidates):
        trials = [trial for trial in sweep.candidates if trial.variant == name]
        parent = Run(
            f"search/{name}", f"{name} search", _joint_status(trials, last), {}, tags | {"search": name}
        )
        yield parent
        # A search can draw the same values twice. They are one trial.
        unique = {trial.key: trial for trial in trials}
        for number, trial in enumerate(unique.values(), start=1):
            params = _params(flatten(trial.params)) | data
            run = _child(trial, f"{name} candidate {number}", parent, params, parent.tags, last)
            yield replace(run, key=f"search/{run.key}")


def _child(
    trial: Trial, name: str, parent: Run, params: dict[str, str], tags: dict[str, str | None], last: bool
) -> Run:
    status = _STATUS.get(trial.status) or ("KILLED" if _started(trial) else WAITING)
    outcome = {
        "folder": f"trials/{trial.identity}",
        "cause": redact(trial.cause)[:2000] if trial.cause else None,
        "collapsed": "true" if trial.collapsed else None,
        "pruned": "true" if trial.status == "pruned" else None,
    }
    return Run(
        key=trial.key,
        name=name,
        status="KILLED" if last and status == "RUNNING" else status,
        params=params,
        tags=tags | outcome,
        curve=partial(read_curve, trial.folder),
        best=_best(trial) if trial.status == "done" else {},
        parent=parent.key,
    )


def _with_headline(run: Run, variant: Variant) -> Run:
    """Repeats the judged metric as tags, whose short names and rounded values fit the UI's columns."""
    names = [variant.monitor.on(split).name for split in SPLITS]
    tags = {name: rate(run.best[BEST + name]) for name in names if BEST + name in run.best}
    return replace(run, tags=run.tags | tags)


def _started(trial: Trial) -> bool:
    return trial.status != "pending" or bool(read_curve(trial.folder))


def _joint_status(trials: list[Trial], last: bool) -> str:
    if not any(map(_started, trials)):
        return WAITING
    if not all(trial.ended for trial in trials):
        return "KILLED" if last else "RUNNING"
    return "FAILED" if all(trial.status == "failed" for trial in trials) else "FINISHED"


def _best(trial: Trial) -> Row:
    figures = trial.metrics | {"epoch": trial.best_epoch or 0}
    return {BEST + name: value for name, value in figures.items()}


def _mean_best(variant: Variant) -> Row:
    done = [_best(trial) for trial in variant.trials if trial.status == "done"]
    return _mean(done) if done and all(trial.ended for trial in variant.trials) else {}


def _mean_curve(variant: Variant) -> list[Row]:
    """Up to the epoch that every seed has reached, as a point cannot be changed once it is logged."""
    curves = [read_curve(trial.folder) for trial in variant.trials if trial.status != "failed"]
    return [_mean(rows) for rows in zip(*curves, strict=False)]


def _mean(rows: Sequence[Row]) -> Row:
    return {name: fmean(row[name] for row in rows) for name in rows[0] if all(name in row for row in rows)}


def _verdict_tags(verdict: Verdict, group: Group) -> dict[str, str | None]:
    """Tags and not metrics, because a verdict changes when seeds or variants are added."""
    compared, metric = verdict.outcome != "reference", group.metric
    note = f"{metric.title}: {with_margin(verdict.variant.estimate(metric))}. "
    if compared:
        note += f"Against {markdown_text(group.reference.name)}: **{markdown_text(verdict.words)}**."
    else:
        note += f"This is the reference. {markdown_text(group.headline)} The report is under Artifacts."
    return {
        "verdict": verdict.words,
        "difference": with_interval(verdict.difference) if verdict.difference else None,
        "p_holm": None if verdict.p_holm is None else probability(verdict.p_holm),
        "reference": group.reference.name if compared else None,
        NOTE: note,
    }


def _params(settings: dict[str, Any]) -> dict[str, str]:
    return {_key(key): setting(value)[:6000] for key, value in settings.items()}


def _key(name: str) -> str:
    """A plug-in's options can have any keys, and MLflow's cannot."""
    return re.sub(r"[^\w. -]", "_", name)[:200]
