"""The variants of one sweep, or of several that can be set side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from models.base import Traits
from orchestrator.errors import UserError
from orchestrator.evaluation.config import OF_LISTS, EvaluateConfig, Metric
from orchestrator.evaluation.metrics import Judged, Lists
from orchestrator.report.statistics import Estimate, Floats, over_seeds
from orchestrator.results import HeldOut, Sweep, Trial, load_sweep
from orchestrator.training.settings import TrialSettings


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    stored: dict[str, Any]
    traits: Traits
    trials: list[Trial]
    sweep: Sweep | None = None
    """One that it is from."""

    # Only what a report needs is read from the stored settings, so it can open a sweep that this release
    # could not run.
    @cached_property
    def evaluate(self) -> EvaluateConfig:
        return EvaluateConfig.from_stored(self.stored["evaluate"])

    @property
    def monitor(self) -> Metric:
        """The metric that picked each seed's epoch."""
        return self.evaluate.monitored

    @cached_property
    def flat_settings(self) -> dict[str, Any]:
        """The settings that the variant reads, by dotted key."""
        return {key: value for key, value in flatten(self.stored).items() if self.traits.uses(key)}

    @cached_property
    def done(self) -> list[Trial]:
        """The finished repeats. A model that draws nothing has one, however many seeds were asked for."""
        done = [trial for trial in self.trials if trial.status == "done"]
        return done if self.traits.seeded else done[:1]

    def lists(self, split: str) -> Lists:
        assert self.sweep
        return self.sweep.lists(split, self.evaluate.protocol)

    def judged(self, split: str, as_served: bool = False) -> Iterator[Judged]:
        """For each finished repeat."""
        return (trial.judged(self.lists(split), split, as_served) for trial in self.done)

    def estimate(self, metric: Metric) -> Estimate | None:
        """The mean over seeds, at each seed's best validation epoch."""
        if not self.done:
            return None
        if all(metric.name in trial.metrics for trial in self.done):
            return over_seeds([trial.metrics[metric.name] for trial in self.done])
        if metric.kind in OF_LISTS:
            return None
        return over_seeds([judged.mean(metric) for judged in self.judged(metric.split)])

    def curves(self, name: str) -> Floats:
        """`[seeds, epochs]`, over the finished seeds or, until there are any, those under way.

        It ends with the shortest seed: a mean over the seeds that went on would flatter later epochs.
        """
        trials = self.done or [trial for trial in self.trials if trial.status != "failed"]
        curves = [trial.curve for trial in trials if trial.curve and name in trial.curve[0]]
        epochs = min(map(len, curves), default=0)
        rows = [[row.get(name) for row in curve[:epochs]] for curve in curves]
        return np.array(rows, dtype=np.float64).reshape(len(curves), epochs)

    @property
    def hardware(self) -> list[str]:
        """The devices and precisions of its finished seeds."""
        return sorted({f"{trial.device}, {trial.precision}" for trial in self.done if trial.device})

    @property
    def train_seconds(self) -> float:
        return float(np.mean([trial.train_seconds or 0.0 for trial in self.done]))


@dataclass(frozen=True)
class Study:
    sweeps: list[Sweep]
    variants: list[Variant]

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(sweep.name for sweep in self.sweeps))

    @property
    def manifest(self) -> dict[str, Any]:
        return self.sweeps[0].manifest

    def held_out(self, split: str) -> HeldOut:
        return self.sweeps[0].held_out[split]


def load_study(dirs: Sequence[str | Path]) -> Study:
    folders = {Path(folder).resolve(): Path(folder) for folder in dirs}
    return merge([load_sweep(folder) for folder in folders.values()])


def merge(sweeps: list[Sweep]) -> Study:
    """Variants with one name and equal settings and code pool their seeds. All others stay apart."""
    for sweep in sweeps[1:]:
        _check_alike(sweeps[0], sweep)
    merged: dict[str, Variant] = {}
    for sweep in sweeps:
        for name, stored in sweep.variants.items():
            labels = (name, f"{name} ({sweep.folder.resolve().name})", f"{name} ({sweep.folder.resolve()})")
            label = next(each for each in labels if each not in merged or _same(merged[each], name, sweep))
            seeds = {trial.seed: trial for trial in merged[label].trials} if label in merged else {}
            for trial in sweep.trials_of(name):
                if trial.seed not in seeds or seeds[trial.seed].status != "done":
                    seeds[trial.seed] = trial
            merged[label] = Variant(label, stored, sweep.traits[name], list(seeds.values()), sweep)
    return Study(sweeps, list(merged.values()))


def _same(variant: Variant, name: str, sweep: Sweep) -> bool:
    other = variant.sweep
    if other is None or variant.stored != sweep.variants[name]:
        return False
    if other.revisions.get(name, []) != sweep.revisions.get(name, []):
        return False
    if name in other.code and name in sweep.code:
        return other.code[name] == sweep.code[name]
    # Format 1 has the plug-ins' code only within its trials' names.
    shared = {trial.identity for trial in variant.trials} & {
        trial.identity for trial in sweep.trials_of(name)
    }
    return bool(shared) or not TrialSettings.from_stored(variant.stored).plugins


def flatten(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _check_alike(first: Sweep, other: Sweep) -> None:
    prints = [sweep.manifest["fingerprint"] for sweep in (first, other)]
    if prints[0] != prints[1]:
        raise UserError(
            f"{first.folder} and {other.folder} ran on different data (fingerprints {prints[0][:12]} and "
            f"{prints[1][:12]}), so their figures cannot be compared. Report each by itself, or run both "
            "with the same `data` section."
        )
    if first.by_event != other.by_event and any(
        len(h.user) > len(set(h.user)) for h in first.held_out.values()
    ):
        old = first if first.by_event else other
        raise UserError(
            f"{old.folder} has means over events, from an earlier release, and the other has means over "
            "users. Run it again, or report each by itself."
        )
    protocols = [
        " and ".join(sorted({stored["evaluate"]["protocol"] for stored in sweep.variants.values()}))
        for sweep in (first, other)
    ]
    if all(protocols) and protocols[0] != protocols[1]:
        raise UserError(
            f"{first.folder} used protocol {protocols[0]} and {other.folder} used {protocols[1]}, so their "
            "figures cannot be compared. Report each by itself, or run both with one evaluate.protocol."
        )
