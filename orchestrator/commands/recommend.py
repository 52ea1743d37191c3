"""`pinsweep recommend`: asks a trained model."""

from collections.abc import Container
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from orchestrator.errors import UserError

Run = Annotated[Path, typer.Argument(help="The output of a sweep, or an export.")]
Variant = Annotated[str | None, typer.Option(metavar="NAME", help="Default: the best on validation.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Default: the variant's best on validation.")]
Refit = Annotated[
    bool,
    typer.Option("--refit", help="Train again on all events, held-out ones included. Kept for next time."),
]
AsOf = Annotated[
    Literal["val", "test"] | None,
    typer.Option(help="Cut users' histories as this split's evaluation did, to reproduce its ranking."),
]
NewItems = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Add the items of this table, by their features alone.")
]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Of --new-items. Default: UTF-8.")]
Ids = list[str] | None

say = partial(typer.echo, err=True)


def recommend(
    run: Run,
    users: Annotated[
        Ids, typer.Option("--user", "--users", metavar="ID,...", help="For known users.")
    ] = None,
    items: Annotated[
        Ids, typer.Option("--items", "--item", metavar="ID,...", help="For one history, oldest item first.")
    ] = None,
    similar: Annotated[Ids, typer.Option(metavar="ID,...", help="The items most like each of these.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="For all users. Needs --output.")] = False,
    k: Annotated[int, typer.Option("-k", "--top", min=1, metavar="K", help="Items in a list.")] = 10,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write .parquet or .csv.")
    ] = None,
    variant: Variant = None,
    seed: Seed = None,
    refit: Refit = False,
    as_of: AsOf = None,
    new_items: NewItems = None,
    encoding: Encoding = None,
) -> None:
    """List the top items for users or for a history, or the items most like one."""
    if sum(map(bool, (users, items, similar, everyone))) != 1:
        raise UserError("Ask one thing: --user ID, --items ID,ID, --similar ID or --all.")
    if everyone and output is None:
        raise UserError("--all writes a file. Add --output recommendations.parquet.")
    if output and (output.suffix.lower() not in (".parquet", ".csv") or output.is_dir()):
        raise UserError(f"--output is {str(output)!r}. Name a file that ends in .parquet or .csv.")
    if output and new_items and output.resolve() == new_items.resolve():
        raise UserError(f"--output would overwrite {new_items}, the new items. Name another file.")

    from orchestrator.serving import load_model
    from orchestrator.serving.output import check_output, show, write
    from orchestrator.storage.layout import check_apart_from_data

    if output:
        check_output(output)
        check_apart_from_data(run, output.parent, output.name)

    model = load_model(
        run, variant, seed, refit=refit, as_of=as_of, new_items=new_items, encoding=encoding, say=say
    )

    import pyarrow as pa

    if items:
        tables = iter([model.table(model.rank_histories([_split(items, model.items)], k))])
    elif similar:
        ids = _split(similar, model.items)
        tables = iter([model.table(model.rank_similar(ids, k), similar_to=pa.array(ids))])
    else:
        tables = model.tables(_split(users, model.users) if users else None, k)
    if output:
        say(f"Wrote {write(tables, output):,} rows to {output}")
    else:
        show(tables)


def _split(values: list[str], known: Container[str]) -> list[str]:
    """At commas, unless they are part of an id."""
    ids = [part for value in values for part in ([value] if value in known else value.split(","))]
    return [id.strip() for id in ids if id.strip()] or values
