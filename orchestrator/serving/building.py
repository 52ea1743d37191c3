"""Builds a model from a finished trial and the data that its sweep kept."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from data_pipeline.dataset import Dataset
from data_pipeline.load import Labels, load, load_labels
from orchestrator.errors import UserError
from orchestrator.plugins import allow_imports_from
from orchestrator.results import Sweep
from orchestrator.serving.choice import Choice
from orchestrator.serving.recommender import Log, Recommender
from orchestrator.serving.refit import refitted, with_all_events
from orchestrator.serving.saved import CPU, read_tensors
from orchestrator.training.evaluation import timelines
from orchestrator.training.stack import make_scorer


def build(
    sweep: Sweep,
    choice: Choice,
    refit: bool,
    as_of: str | None,
    new_items: Path | None,
    encoding: str | None,
    say: Callable[[str], object],
) -> Recommender:
    settings, labels, data = choice.settings, load_labels(sweep.data), load(sweep.data)
    notes = [choice.reason]

    def note(line: str) -> None:
        notes.append(line)
        say(line)

    new = None
    if new_items:  # A bad file is refused before a refit takes its minutes.
        from orchestrator.serving.new_items import read_new_items

        new = read_new_items(new_items, encoding, settings, sweep, labels)
    if refit:
        data = with_all_events(data)
    scorer = users = None
    if not settings.deterministic:
        if refit or new:  # Otherwise no layer runs, and so no plug-in.
            _find_plugins(sweep, choice)
        path = refitted(sweep, choice, data, say) if refit else choice.trial.weights
        weights = read_tensors(path, "Delete it." if refit else "Delete its folder and run the sweep again.")
        scorer, users = make_scorer(settings, weights, CPU), None if as_of else weights.get("users")
    if refit:
        note(f"Refitted on all {len(data.train):,} events. The figure is from before the refit.")
    if new and scorer:
        from orchestrator.serving.placing import with_new_items

        scorer = with_new_items(scorer, new.features, settings, weights, data) if new.ids else scorer
        labels = Labels(labels.users, labels.items + new.ids, labels.titles + new.titles)
        note(new.summary)
    if as_of:
        note(f"Histories end where the evaluation of {as_of} began.")
    # The thesis's protocol asks with the training events alone, also for the test.
    log = log_of(data, "val" if as_of and settings.evaluate.protocol == "thesis" else as_of)
    return Recommender(settings, labels, log, data.repeats, scorer, " ".join(notes), users)


def _find_plugins(sweep: Sweep, choice: Choice) -> None:
    allow_imports_from(sweep.config.get("plugins", []))
    try:
        choice.settings.check_installed()
    except ValueError as error:
        raise UserError(f"{sweep.folder}, variant {choice.trial.variant}: {error}") from None


def log_of(data: Dataset, as_of: str | None = None) -> Log:
    items, start, _ = timelines(data)
    trained = start[:-1] + np.bincount(data.train.user, minlength=data.n_users)
    validated = trained + np.bincount(data.val.user, minlength=data.n_users)
    return Log(items, start[:-1], trained, {"val": trained, "test": validated, None: start[1:]}[as_of])
