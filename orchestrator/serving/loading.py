"""Turns a sweep's output, or an export, into a model that answers queries."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from orchestrator.errors import UserError

if TYPE_CHECKING:
    from orchestrator.serving.recommender import Recommender

SAVED = Path("model", "data", "saved")
"""Where an export keeps the model: inside its MLflow model, which must be complete by itself."""


def load_model(
    run: str | Path,
    variant: str | None = None,
    seed: int | None = None,
    *,
    refit: bool = False,
    as_of: Literal["val", "test"] | None = None,
    new_items: str | Path | None = None,
    encoding: str | None = None,
    say: Callable[[str], object] = lambda line: None,
) -> Recommender:
    """`run` is a sweep's output or an export. Variant and seed default to the best on validation.

    `refit` trains the trial again on all events, and keeps the result for later calls. `as_of` cuts the
    users' histories to what the evaluation of that split knew. `new_items` is a file, in `encoding`, of
    items to add by their features. `say` is told what was chosen and done, line by line.
    """
    run = Path(run)
    if as_of not in (None, "val", "test"):
        raise UserError(f"--as-of is {as_of!r}. Give 'val' or 'test'.")
    if as_of and refit:
        raise UserError(f"A refit has trained on the {as_of} events. Leave out --refit or --as-of.")
    if (run / SAVED).is_dir():
        if variant or seed is not None or refit or as_of or new_items:
            raise UserError(
                f"{run} is an export, which holds one finished model. "
                "--variant, --seed, --refit, --as-of and --new-items need the sweep's output."
            )
        from orchestrator.serving.saved import read_saved

        model = read_saved(run / SAVED)
        say(model.description)
        return model

    from orchestrator.results import load_sweep
    from orchestrator.serving.choice import choose

    sweep = load_sweep(run)
    choice = choose(sweep, variant, seed)
    say(choice.reason)

    # Only now, so that a wrong name is refused without waiting for PyTorch.
    from orchestrator.serving.building import build

    return build(sweep, choice, refit, as_of, Path(new_items) if new_items else None, encoding, say)
