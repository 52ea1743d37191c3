"""`pinsweep prepare`: write a config's data as Parquet splits."""

from pathlib import Path
from typing import Annotated

import typer


def prepare(
    config: Annotated[str, typer.Argument(help="A config file, or the name of a shipped study.")],
    output: Annotated[
        Path | None, typer.Option(help="A new or empty folder. Default: the cache, where sweeps find it.")
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the config.")
    ] = None,
) -> None:
    """Read, clean and split the data, without training."""
    from orchestrator.config import load_config

    data = load_config(config, overrides or ()).data
    data.check()

    from data_pipeline.load import load_manifest
    from data_pipeline.prepare import prepare as prepare_data
    from data_pipeline.summary import describe

    folder = prepare_data(data, output)
    typer.echo("\n".join([*describe(load_manifest(folder)), f"Prepared data: {folder}"]))
