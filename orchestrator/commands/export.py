"""`pinsweep export`: writes a trained model for use elsewhere."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.commands.recommend import AsOf, Encoding, NewItems, Refit, Seed, Variant, say


def export(
    run: Annotated[Path, typer.Argument(help="The output of a sweep.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Default: RUN/export.")
    ] = None,
    variant: Variant = None,
    seed: Seed = None,
    refit: Refit = False,
    as_of: AsOf = None,
    new_items: NewItems = None,
    encoding: Encoding = None,
) -> None:
    """Write item and user vectors as Parquet, and an MLflow model to serve."""
    from orchestrator.serving import load_model
    from orchestrator.serving.export import ITEMS, MODEL, check_output, export_model
    from orchestrator.storage.layout import check_apart_from_data

    output = output or run / "export"
    check_output(output)
    check_apart_from_data(run, output, ITEMS)
    model = load_model(
        run, variant, seed, refit=refit, as_of=as_of, new_items=new_items, encoding=encoding, say=say
    )
    for path in export_model(model, output):
        typer.echo(f"Wrote {path}")
    if not model.settings.traits.vectors:
        typer.echo("This model has no vectors. For those, export another --variant.")
    typer.echo(f"Serve it: mlflow models serve --env-manager local -m {shlex.quote(str(output / MODEL))}")
