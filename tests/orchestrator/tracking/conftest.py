import os
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter

import pytest
import requests

from orchestrator.tracking.backend.location import environment
from orchestrator.tracking.follow import Follower
from tests.orchestrator.report.browser import page  # noqa: F401
from tests.orchestrator.report.made_up import MadeUpSweep, Spec

# Before any test imports MLflow.
os.environ.update(environment())


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


class View:
    """What MLflow holds, read through its own client."""

    wait_until = staticmethod(wait_until)

    def __init__(self, uri):
        from mlflow import MlflowClient

        self.uri, self.client = uri, MlflowClient(uri)

    def runs(self, sweep):
        experiment = self.client.get_experiment_by_name("study")
        ours = f"tags.`pinsweep.sweep` = '{sweep.store.plan['id']}'"
        runs = self.client.search_runs([experiment.experiment_id], ours) if experiment else []
        assert set(Counter(run.info.run_name for run in runs).values()) <= {1}
        return {run.info.run_name: run for run in runs}

    def statuses(self, sweep):
        return {name: run.info.status for name, run in self.runs(sweep).items()}

    def curve(self, run, name="loss"):
        return sorted((m.step, m.value) for m in self.client.get_metric_history(run.info.run_id, name))


@pytest.fixture
def sweep(tmp_path):
    return MadeUpSweep(tmp_path / "out", {"a": Spec()}, seeds=[1, 2], users=50)


@pytest.fixture
def deliver():
    """One pass, which starts afresh from what MLflow holds, as after a kill."""

    def deliver(sweep, last=True):
        assert Follower(sweep.folder, 0).deliver(last) is None

    return deliver


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    from orchestrator.tracking.backend.connection import connect

    path = tmp_path_factory.mktemp("template") / "mlflow.db"
    connect(f"sqlite:///{path}")
    return path


@pytest.fixture
def database(empty_database, tmp_path, monkeypatch):
    uri = f"sqlite:///{shutil.copy(empty_database, tmp_path)}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return View(uri)


@pytest.fixture(scope="session")
def server(empty_database, tmp_path_factory):
    """A real MLflow server, started by `pinsweep ui`."""
    folder = tmp_path_factory.mktemp("server")
    shutil.copy(empty_database, folder)
    command = [
        sys.executable,
        "-c",
        "from orchestrator.commands.app import main; main()",
        "ui",
        "--port",
        str(_free_port()),
    ]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    with subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[-1].partition("/#")[0]
            wait_until(lambda: _answers(address))
            view = View(address)
            view.pid = process.pid
            yield view
        finally:
            process.terminate()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _answers(address):
    try:
        return requests.get(f"{address}/health", timeout=5).ok
    except requests.RequestException:
        return False
