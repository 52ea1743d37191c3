"""What can be known of a sweep before any work: whether its config is sound, and what it would run."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from data_pipeline.errors import DataError
from orchestrator.config import SweepConfig, load_config
from orchestrator.config.loading import ConfigSource
from orchestrator.config.messages import suggestion
from orchestrator.errors import UserError


def check_sweep(
    source: ConfigSource, overrides: Iterable[str], only: Sequence[str], data: bool = True
) -> SweepConfig:
    config = load_config(source, overrides)
    for name in only:
        if name not in config.variants:
            hint = suggestion(name, config.variants)
            raise UserError(
                f"--only {name}: no such variant. {hint}The variants are {', '.join(config.variants)}."
            )
    if data:
        try:
            config.data.check()
        except DataError as error:
            raise DataError(f"{source}: {error}" if isinstance(source, str | Path) else str(error)) from None
    return config


def default_output(config: SweepConfig) -> Path:
    return Path("runs", config.name)


def leave_ray_job_folder() -> None:
    """Ray deletes a job's working folder with the job, so results and MLflow's file go to ~/pinsweep."""
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "working_dir_files" in Path.cwd().parts:
        lasting = Path.home() / "pinsweep"
        lasting.mkdir(exist_ok=True)
        os.chdir(lasting)


def outline(config: SweepConfig, output: str, only: Sequence[str]) -> Iterator[str]:
    yield f"Sweep {config.name} on {config.data.public_source}, into {output}"
    names = [name for name in config.variants if name in only or not only]
    width = max(map(len, names))
    for name in names:
        settings, seeds = config.variants[name], len(config.seeds)
        work = f"{settings.model.name}, {seeds} seed{'s' * (seeds > 1)} of {settings.epochs} epochs"
        if settings.deterministic:
            work = f"{settings.model.name}, counted once for all seeds"
        if name in config.spaces:
            keys = ", ".join(config.spaces[name].dimensions)
            work += f", after up to {config.search.trials} candidates over {keys}"
        yield f"  {name:<{width}}  {work}"
    yield f"The config is sound: {len(names) * len(config.seeds)} trials. Nothing was run."
