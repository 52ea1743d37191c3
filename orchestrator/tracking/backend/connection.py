"""Opens a sweep's experiment, making the database first if there is none."""

import os
import shutil
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment

from orchestrator.tracking import edits
from orchestrator.tracking.backend.checks import check_schema
from orchestrator.tracking.backend.database import artifact_root, follow_move
from orchestrator.tracking.backend.location import SWEEP_TAG, database_path

_NAMED = "mlflow.pinsweep.name"


def connect(uri: str) -> MlflowClient:
    check_schema(uri)
    if database := database_path(uri):
        if not database.exists():
            _create_database(database)
        follow_move(database)
    return MlflowClient(uri)


def open_experiment(client: MlflowClient, name: str, sweep_id: str, tags: dict[str, str]) -> str:
    tags = tags | {_NAMED: edits.digest(name)}
    experiment = _renamed(client, name, sweep_id) or client.get_experiment_by_name(name)
    if experiment is not None and experiment.lifecycle_stage == "active":
        for key, value in edits.changes(experiment.tags, tags).items():
            client.set_experiment_tag(experiment.experiment_id, key, value)
        return experiment.experiment_id
    if experiment is not None:
        # A deleted experiment keeps its name. It stays deleted, under another one.
        client.restore_experiment(experiment.experiment_id)
        client.rename_experiment(experiment.experiment_id, f"{name} (deleted {experiment.experiment_id})")
        client.delete_experiment(experiment.experiment_id)
    # MLflow would put artifacts under whichever folder is current, not beside the database.
    database = database_path(client.tracking_uri)
    artifacts = artifact_root(database).as_uri() if database else None
    return client.create_experiment(name, artifacts, edits.changes({}, tags))


def _renamed(client: MlflowClient, name: str, sweep_id: str) -> Experiment | None:
    """A sweep stays with its runs, whatever the user has called their experiment since."""
    for experiment in client.search_experiments(filter_string=f"tags.`{_NAMED}` = '{edits.digest(name)}'"):
        if client.search_runs(
            [experiment.experiment_id], f"tags.`{SWEEP_TAG}` = '{sweep_id}'", max_results=1
        ):
            return experiment
    return None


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
