"""`pinsweep sweep --dry-run`: lists what would run, and tries out the user's own code."""

from collections.abc import Iterator, Sequence

from orchestrator.config import SweepConfig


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
        from data_pipeline.load import load
        from data_pipeline.prepare import prepare
        from orchestrator.sweep.preflight import check_against, rehearse

        data = load(prepare(config.data))
        config.columns_read(data.manifest)
        check_against(config, [name for name in names if name not in own], data)
        rehearse(config, own, data)
        yield f"Built, trained briefly, saved and asked, on a sample of the data: {', '.join(own)}."
    yield f"The config is sound: {len(names) * seeds} trials. No trial was run."
