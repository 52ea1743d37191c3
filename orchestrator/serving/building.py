"""Builds a model from a finished trial and the data that its sweep kept."""

from collections.abc import Callable
from pathlib import Path

from data_pipeline.load import Labels, load, load_labels
from data_pipeline.references import Unset, revealed
from models.base import section
from orchestrator.errors import UserError
from orchestrator.evaluation.timelines import Merged, folded, training_data
from orchestrator.plugins.importing import make_ready
from orchestrator.plugins.source import source_files
from orchestrator.results import Sweep
from orchestrator.serving.choice import Choice
from orchestrator.serving.recommender import Fitted, Recommender
from orchestrator.serving.refit import refitted
from orchestrator.serving.saved import read_tensors
from orchestrator.sweep.identity import Identities
from orchestrator.training.trainer import BEFORE_REFIT


def build(
    sweep: Sweep,
    choice: Choice,
    refit: bool,
    as_of: str | None,
    new_items: Path | None,
    encoding: str | None,
    say: Callable[[str], object],
) -> Recommender:
    settings, traits, notes = choice.settings, sweep.traits[choice.trial.variant], [choice.reason]
    labels, data = load_labels(sweep.data), load(sweep.data, traits.timed)

    def note(line: str) -> None:
        notes.append(line)
        say(line)

    new = None
    if new_items:  # A bad file is refused before a refit takes its minutes.
        from orchestrator.serving.new_items import read_new_items

        new = read_new_items(new_items, encoding, settings, sweep, labels)
    # Otherwise no layer or sampler runs, and so no plug-in.
    source = _find_source(sweep, choice) if traits.user_code or refit or new else {}
    tested_refit = settings.evaluate.refit and as_of != "val"
    if refit or tested_refit:
        data = folded(data, "test" if refit else "val")
    weights, training = {}, training_data(data)
    if traits.weights:
        path = refitted(sweep, choice, data, say) if refit else choice.trial.weights
        weights = read_tensors(path)
        if settings.evaluate.refit:
            own = {key: value for key, value in weights.items() if not key.startswith(BEFORE_REFIT)}
            weights = own if tested_refit else section(weights, BEFORE_REFIT)
    if refit:
        note(f"Refitted on all {len(data.train):,} events. The figure is from before the refit.")
    if new:
        if new.ids:
            weights = settings.model.with_new_items(settings.recipe, training, weights, new.features)
        labels = Labels(labels.users, labels.items + new.ids, labels.titles + new.titles)
        note(new.summary)
    if as_of:
        weights.pop("users", None)
        note(f"Histories end where the evaluation of {as_of} began.")
    log = Merged(data).before(as_of and settings.evaluate.knows(as_of))
    fitted = Fitted(settings, training, weights, source if traits.user_code else {})
    return Recommender(fitted, labels, log, " ".join(notes))


def _find_source(sweep: Sweep, choice: Choice) -> dict[str, Path]:
    """The user's files behind the trial, which must be as they were."""
    variant, plugins = choice.trial.variant, choice.settings.plugins
    folders = [*map(Path, sweep.config.get("plugins", [])), Path.cwd()]
    try:
        folders = make_ready(choice.settings, folders)
        revealed(choice.settings.model_dump())
    except (ValueError, Unset) as error:
        raise UserError(f"{sweep.folder}, variant {variant}: {error}") from None
    identities, trial = Identities(sweep.manifest, folders), choice.trial
    names = identities.of(choice.settings, trial.seed), *identities.earlier(choice.settings, trial.seed)
    if plugins and trial.identity not in names:
        now = identities.code(choice.settings)
        edited = (name for name, then in sweep.code.get(variant, {}).items() if now.get(name) != then)
        what = next(edited, "its code, or an option that was stored as ***,")
        raise UserError(
            f"{sweep.folder}, variant {variant}: {what} has changed since it was trained. "
            "Run the sweep again, or put the earlier code back."
        )
    return source_files(plugins, folders)
