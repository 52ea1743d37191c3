"""`pinsweep init`: look at a log and write a config for it."""

from pathlib import Path
from typing import Annotated

import typer


def init(
    source: Annotated[
        str, typer.Argument(help="A file, folder, glob, archive or URL of events, or a named set.")
    ],
    items: Annotated[str | None, typer.Option(help="A table with one row per item.")] = None,
    users: Annotated[str | None, typer.Option(help="A table with one row per user.")] = None,
    output: Annotated[
        Path | None, typer.Option(help="The config to write. Default: named after SOURCE.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Settle a key under `data`: data.columns.user=buyer."
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Set aside a config that is in the way.")] = False,
) -> None:
    """Check your own data and write a commented config that is ready to sweep."""
    from orchestrator.config.template import write_starter

    typer.echo("\n".join(write_starter(source, items, users, overrides or [], output, force)))
