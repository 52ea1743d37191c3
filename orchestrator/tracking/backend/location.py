"""Where MLflow keeps its data, and the settings under which we run it."""

import os
import re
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
    if uri == _SQLITE + DATABASE:
        return Path(DATABASE)
    if not uri.startswith("sqlite"):
        return None
    # Slow to import, but it alone knows which file MLflow will open.
    import sqlalchemy

    try:
        url = sqlalchemy.make_url(uri)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        return None
    plain = url.database and url.database != ":memory:" and not url.host and "uri" not in url.query
    return Path(str(url.database)) if plain else None


def is_sql(uri: str) -> bool:
    return bool(re.match(r"(sqlite|postgresql|mysql|mssql)(\+\w+)?:", uri, re.IGNORECASE))


def is_server(uri: str) -> bool:
    return uri.lower().startswith(("http://", "https://"))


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
