"""Starts the MLflow UI on loopback, with one worker and no telemetry."""

import os
import socket
import sys

from orchestrator.credentials import redact
from orchestrator.errors import UserError
from orchestrator.tracking.backend.checks import check_schema, explain
from orchestrator.tracking.backend.database import follow_move, latest_experiment
from orchestrator.tracking.backend.location import (
    database_path,
    environment,
    is_server,
    page_address,
    tracking_uri,
)

HOST, PORT = "127.0.0.1", 5000


def serve(port: int | None) -> None:
    """Becomes MLflow's server, so that Ctrl-C and SIGTERM reach it directly."""
    uri = tracking_uri()
    if is_server(uri):
        print(f"MLFLOW_TRACKING_URI names a server, which has its own UI. Open {redact(uri)}")
        return
    database = database_path(uri)
    if database is not None and not database.exists():
        raise UserError(
            f"There is no {database.resolve()}. Run `pinsweep ui` in the folder where you ran the sweep, "
            "or fill a new database with `pinsweep report DIR --mlflow`."
        )
    try:
        check_schema(uri)
        check_schema(os.environ.get("MLFLOW_REGISTRY_STORE_URI", ""))
    except UserError:
        raise
    except Exception as error:  # Each driver has exceptions of its own.
        raise UserError(
            f"MLflow's database at {redact(uri)} cannot be reached: {explain(error).rstrip('.?')}. "
            "Start it, or check MLFLOW_TRACKING_URI."
        ) from None
    if database is not None:
        follow_move(database)
    chosen = _free(port) if port else _free(PORT) or _free(0)
    if chosen is None:
        raise UserError(f"Port {port} is in use or not allowed. Choose another --port, or leave it out.")
    address = page_address(f"http://{HOST}:{chosen}", latest_experiment(database) if database else None)
    print(f"Starting the MLflow UI, which takes a few seconds. Ctrl-C stops it. Open {address}", flush=True)
    options = ["--host", HOST, "--port", str(chosen), "--workers", "1"]
    # The address goes through the environment: a command line, with any password in it, is public.
    settings = {
        "MLFLOW_BACKEND_STORE_URI": uri,
        "MLFLOW_LOGGING_LEVEL": "WARNING",
        "PYTHONWARNINGS": "ignore",
    }
    command = [
        sys.executable,
        "-P",
        "-m",
        "mlflow",
        "server",
        *options,
        "--uvicorn-opts",
        "--log-level warning",
    ]
    os.execve(sys.executable, command, environment() | settings)


def _free(port: int) -> int | None:
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        return None
