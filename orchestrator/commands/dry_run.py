"""`pinsweep sweep --dry-run`: lists what would run, and tries out the user's own code."""

from collections.abc import Iterator, Sequence

from orchestrator.config import SweepConfig
from orchestrator.errors import UserError

SAMPLE_USERS = SAMPLE_ITEMS = 2000
STEPS = 2


def outline(config: SweepConfig, output: str, only: Sequence[str]) -> Iterator[str]:
    yield f"Sweep {config.name} on {config.data.public_source}, into {output}"
    names = [name for name in config.variants if name in only or not only]
    width, seeds = max(map(len, names)), len(config.seeds)
    for name in names:
        settings = config.variants[name]
        work = f"{seeds} seed{'s' * (seeds > 1)}" if settings.traits.seeded else "fitted once for all seeds"
        work += f" of {settings.epochs} epochs" if settings.traits.iterative else ""
        if name in config.spaces:
            keys = ", ".join(config.spaces[name].dimensions)
            work += f", after up to {config.search.trials} candidates over {keys}"
        yield f"  {name:<{width}}  {settings.model.name}, {work}"
    if own := [name for name in names if config.variants[name].plugins]:
        _rehearse(config, own)
        yield f"Built, trained briefly, saved and asked, on a sample of the data: {', '.join(own)}."
    yield f"The config is sound: {len(names) * seeds} trials. No trial was run."


def _rehearse(config: SweepConfig, names: list[str]) -> None:
    from data_pipeline.load import load
    from data_pipeline.prepare import prepare
    from orchestrator.plugins.errors import cause_of
    from orchestrator.training.records import Failed
    from orchestrator.training.trainer import Trainer

    data, seed = load(prepare(config.data)).sample(SAMPLE_USERS, SAMPLE_ITEMS), config.seeds[0]
    for name in names:
        settings = config.variants[name]
        brief = settings.train.model_copy(update={"epochs": 2, "batches": STEPS, "patience": None})
        settings = settings.model_copy(update={"train": brief})
        try:
            trainer = Trainer(settings, data, [seed])
            outcome = trainer.train_epoch()[-1]
            if trainer.running:
                resumed = Trainer(settings, data, [seed], checkpoints={seed: trainer.checkpoint(seed)})
                outcome = resumed.train_epoch()[-1]
        except (Exception, SystemExit) as error:
            raise UserError(f"variants.{name}: {cause_of(error)}") from None
        if isinstance(outcome, Failed):
            raise UserError(f"variants.{name}: {outcome.cause}")
