"""`pinsweep sweep`."""

from typing import Annotated

import typer

ConfigArgument = Annotated[str, typer.Argument(help="A config file, or the name of a shipped study.")]
Output = Annotated[
    str | None,
    typer.Option("--output", "-o", metavar="DIR", help="A folder or an s3:// URL. Default: runs/<name>."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key, such as train.epochs=5. May be repeated."),
]
Only = Annotated[
    list[str] | None,
    typer.Option("--only", metavar="VARIANT", help="Run just this variant. May be repeated."),
]


def sweep(
    config: ConfigArgument,
    output: Output = None,
    overrides: Overrides = None,
    only: Only = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the config and your own code, and list the work.")
    ] = False,
    in_process: Annotated[
        bool, typer.Option("--in-process", help="Train here, without Ray, so that a debugger works.")
    ] = False,
) -> None:
    """Train every variant with every seed, and compare them. Run it again to resume."""
    from orchestrator.cluster.job_folder import leave_ray_job_folder
    from orchestrator.commands.dry_run import outline
    from orchestrator.config.resolving import check_sweep
    from orchestrator.credentials import redact

    only = only or []
    checked = check_sweep(config, overrides or [], only)
    output = output or str(checked.output)
    if dry_run:
        for line in outline(checked, redact(output), only):
            typer.echo(line)
        return

    from rich.console import Console

    from orchestrator.sweep.driver import execute, failures

    leave_ray_job_folder()
    try:
        finished = execute(checked, output, only, Console(), in_process=in_process)
    except KeyboardInterrupt as stop:
        typer.echo(
            f"Stopped. The work so far is in {redact(output)}. Run the same command to resume.", err=True
        )
        raise typer.Exit(getattr(stop, "status", 130)) from None
    raise typer.Exit(1 if failures(finished, only) else 0)
