"""Opens a sweep's experiment, making the database first if there is none."""

import os
import shutil
import tempfile
from pathlib import Path

from mlflow import MlflowClient

from orchestrator.tracking.location import database_path


def open_experiment(uri: str, name: str, tags: dict[str, str]) -> tuple[MlflowClient, str]:
    database = database_path(uri)
    if database is not None and not database.exists():
        _create_database(database)
    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name(name)
    if experiment is not None and experiment.lifecycle_stage == "active":
        for key, value in tags.items() - experiment.tags.items():
            client.set_experiment_tag(experiment.experiment_id, key, value)
        return client, experiment.experiment_id
    if experiment is not None:
        # A deleted experiment keeps its name. It stays deleted, under another one.
        client.restore_experiment(experiment.experiment_id)
        client.rename_experiment(experiment.experiment_id, f"{name} (deleted {experiment.experiment_id})")
        client.delete_experiment(experiment.experiment_id)
    # MLflow would put artifacts under whichever folder is current, not beside the database.
    artifacts = (database.resolve().parent / "mlartifacts").as_uri() if database else None
    return client, client.create_experiment(name, artifacts, tags)


def _create_database(database: Path) -> None:
    """MLflow builds its tables in many steps, and cannot open a database whose building was cut short."""
    database.parent.mkdir(parents=True, exist_ok=True)
    partial = database.with_name(f"{database.name}.{os.getpid()}.partial")
    with tempfile.TemporaryDirectory(prefix="pinsweep-", ignore_cleanup_errors=True) as scratch:
        MlflowClient(f"sqlite:///{Path(scratch, 'new.db').as_posix()}")
        try:
            shutil.copyfile(Path(scratch, "new.db"), partial)
            if not database.exists():
                partial.replace(database)
        finally:
            partial.unlink(missing_ok=True)
