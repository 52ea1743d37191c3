"""Where MLflow keeps its data, and the settings under which we run it."""

import os
from pathlib import Path

DATABASE = "mlflow.db"
VIEW = "pinsweep"
SWEEP_TAG = "pinsweep.sweep"
_SQLITE = "sqlite:///"


def tracking_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or the database that a bare `mlflow ui` finds in the working folder."""
    return os.environ.get("MLFLOW_TRACKING_URI") or _SQLITE + DATABASE


def database_path(uri: str) -> Path | None:
    """The file behind a SQLite address."""
    return Path(uri.removeprefix(_SQLITE).partition("?")[0]) if uri.startswith(_SQLITE) else None


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def page_address(server: str, experiment_id: str | None) -> str:
    """Unless the address says otherwise, the UI opens on its pages for language models."""
    page = f"/{experiment_id}/runs?viewStateShareKey={VIEW}&" if experiment_id else "?"
    return f"{server.rstrip('/')}/#/experiments{page}workflowType=machine_learning"


def environment() -> dict[str, str]:
    """The environment for a process that imports MLflow, which then contacts its own store alone."""
    return {
        **os.environ,
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
