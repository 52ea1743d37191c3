"""`pinsweep submit`."""

from typing import Annotated

import typer

from orchestrator.commands.sweep import Only, Output, Overrides
from orchestrator.errors import UserError


def submit(
    config: Annotated[
        str | None, typer.Argument(help="A config file, or the name of a shipped study.")
    ] = None,
    address: Annotated[
        str,
        typer.Option(
            metavar="URL", envvar=["RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"], help="The Ray dashboard."
        ),
    ] = "http://127.0.0.1:8265",
    output: Output = None,
    overrides: Overrides = None,
    only: Only = None,
    env: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Give the sweep this variable of yours, such as a key. May be repeated."
        ),
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Return once the cluster has accepted it.")
    ] = False,
    attach: Annotated[
        str | None, typer.Option(metavar="JOB", help="Follow a job and fetch its results.")
    ] = None,
    stop: Annotated[
        str | None, typer.Option(metavar="JOB", help="Stop a job. Submit again to resume.")
    ] = None,
) -> None:
    """Run a sweep on a Ray cluster, and bring back its results and report."""
    if sum(each is not None for each in (config, attach, stop)) != 1:
        raise UserError("Give one of CONFIG, --attach JOB and --stop JOB.")
    from orchestrator.config.resolving import check_sweep

    # The data may be on the cluster alone.
    checked = check_sweep(config, overrides or [], only or [], data=False) if config else None

    from orchestrator.cluster.submit.client import Submissions

    submissions = Submissions(address)
    if stop:
        submissions.stop(stop)
        return
    job = submissions.send(checked, output, only or [], env or []) if checked else str(attach)
    raise typer.Exit(submissions.follow(job, output, detach))
