"""Trains a chosen trial again on all events, the held-out ones included."""

import time
from collections.abc import Callable
from pathlib import Path

from data_pipeline.atomic import write_atomically
from data_pipeline.dataset import Dataset
from data_pipeline.ownership import set_aside
from orchestrator.errors import UserError
from orchestrator.results import Sweep
from orchestrator.serving.choice import Choice
from orchestrator.storage.repair import is_sound
from orchestrator.training.process import choose_device
from orchestrator.training.records import Failed, Finished
from orchestrator.training.trainer import refit

LINE_SECONDS = 10.0


def refitted(sweep: Sweep, choice: Choice, data: Dataset, say: Callable[[str], object]) -> Path:
    """The file of the refit's weights, which is made if it does not exist yet."""
    path = sweep.folder / "refits" / f"{choice.trial.identity}.safetensors"
    if path.exists() and not is_sound(path):
        say(f"{path} is damaged, and is made again.")
        set_aside(sweep.folder, f"refits/{path.name}")
    if not path.exists():
        path.parent.mkdir(exist_ok=True)  # fails now, not after training, if the folder is read-only
        write_atomically(path, _train(choice, data, sweep.config.get("resources", {}), say).weights)
    return path


def _train(choice: Choice, data: Dataset, resources: dict, say: Callable[[str], object]) -> Finished:
    seed, epochs = choice.trial.seed, choice.trial.best_epoch
    device = choose_device(choice.settings.traits, gpu=bool(resources.get("gpus")))
    say(
        f"Refitting for {epochs} epoch{'s' * (epochs != 1)}."
        if choice.settings.traits.iterative
        else "Refitting."
    )
    shown = time.monotonic()

    def show(epoch: int) -> None:
        nonlocal shown
        if time.monotonic() - shown > LINE_SECONDS:
            say(f"Epoch {epoch} of {epochs}.")
            shown = time.monotonic()

    outcome = refit(
        choice.settings, data, seed, epochs or 1, device, max(1, int(resources.get("cpus", 1))), show
    )
    if isinstance(outcome, Failed):
        raise UserError(f"The refit failed: {outcome.cause}")
    return outcome
