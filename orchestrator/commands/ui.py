"""`pinsweep ui`: serves MLflow's own UI to this machine."""

from typing import Annotated

import typer


def ui(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="By default 5000, or a free port if that is taken.")
    ] = None,
) -> None:
    """Start the MLflow UI on loopback, for the sweeps that were run from this folder."""
    from orchestrator.tracking.server import serve

    serve(port)
