"""Picks the trial to use from a sweep. Only validation figures have a say."""

from dataclasses import dataclass
from statistics import fmean

from data_pipeline.errors import listed, shown, suggestion
from orchestrator.errors import UserError
from orchestrator.results import Sweep, Trial
from orchestrator.training.settings import TrialSettings


@dataclass(frozen=True)
class Choice:
    trial: Trial
    settings: TrialSettings
    reason: str
    """Which trial this is, and why, for the user."""


def choose(sweep: Sweep, variant: str | None = None, seed: int | None = None) -> Choice:
    """The variant with the best mean over its seeds, as one lucky seed says little; then its best seed."""
    asked = _asked_for(sweep, variant, seed)
    names = list(dict.fromkeys(trial.variant for trial in asked if trial.status == "done"))
    settings = {name: TrialSettings.from_stored(sweep.variants[name]) for name in names}
    done = {name: [trial for trial in sweep.trials_of(name) if trial.status == "done"] for name in names}
    # Variants with different cut-offs may have only this metric in common.
    metric = next(
        metric
        for metric in (*(each.monitor for each in settings.values()), "val_mrr")
        if all(metric in trials[0].metrics for trials in done.values())
    )
    means = {name: fmean(trial.metrics[metric] for trial in trials) for name, trials in done.items()}
    name = max(names, key=means.__getitem__)
    seeds = [trial for trial in done[name] if seed in (None, trial.seed)]
    trial = max(seeds, key=lambda trial: trial.metrics[metric])

    reason = f"Variant {name}"
    if len(names) > 1:
        reason += f" (the best of {len(names)} on validation, with a mean {metric} of {means[name]:.4f})"
    if sweep.traits[name].seeded:
        reason += f", seed {trial.seed}" + (f" (the best of {len(seeds)})" if len(seeds) > 1 else "")
    if sweep.traits[name].iterative:
        reason += f", epoch {trial.best_epoch}"
    reason += f": {metric} {trial.metrics[metric]:.4f}."
    if unfinished := sum(not trial.ended for trial in asked):
        reason += f" {unfinished} of {len(asked)} trials have not finished."
    if trial.collapsed:
        reason += " This trial collapsed: nearly all its items have the same vector."
    return Choice(trial, settings[name], reason)


def _asked_for(sweep: Sweep, variant: str | None, seed: int | None) -> list[Trial]:
    if variant is not None and variant not in sweep.variants:
        hint = suggestion(variant, sweep.variants) or f" It has {listed(sweep.variants) or 'none yet'}."
        raise UserError(f"{sweep.folder} has no variant {shown(variant)}.{hint}")
    if seed is not None and seed not in sweep.seeds:
        raise UserError(f"{sweep.folder} has no seed {seed}. It has {', '.join(map(str, sweep.seeds))}.")
    asked = [each for each in sweep.trials if variant in (None, each.variant) and seed in (None, each.seed)]
    if not any(trial.status == "done" for trial in asked):
        which = (f" of {shown(variant)}" if variant else "") + ("" if seed is None else f" with seed {seed}")
        cause = next((f" One failed: {trial.cause}" for trial in asked if trial.cause), "")
        raise UserError(
            f"{sweep.folder} has no finished trial{which}. Run the sweep again to finish it.{cause}"
        )
    return asked
