"""What is checked before MLflow opens a store, and what follows a move."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from data_pipeline.ownership import Owned
from orchestrator.errors import UserError
from orchestrator.tracking import check_store
from orchestrator.tracking.backend import checks
from orchestrator.tracking.follow import Follower

# The schema version of MLflow 2.16. For want of a newer table, MLflow would migrate this on opening it.
OLDER = "UPDATE alembic_version SET version_num = '4465047574b1'; DROP TABLE logged_models"


def alter(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize("address", ["", "sqlite+pysqlite:///mlflow.db", "sqlite:///file:mlflow.db?uri=true"])
@pytest.mark.parametrize(
    ("script", "message"),
    [
        (OLDER, "mlflow db upgrade"),
        ("DROP TABLE alembic_version", "mlflow db upgrade"),
        ("UPDATE alembic_version SET version_num = 'fffffffffff0'", "upgrade MLflow"),
        ("ALTER TABLE runs RENAME TO invoices", "other than MLflow"),
    ],
)
def test_a_store_that_mlflow_would_change_stays_as_it_is(
    empty_database, sweep, own_folders, pinsweep, monkeypatch, address, script, message
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("the server was started"))
    alter(shutil.copy(empty_database, "mlflow.db"), script)
    before = Path("mlflow.db").read_bytes()
    with pytest.raises(UserError, match=message):
        check_store()
    assert message in Follower(sweep.folder, 0).attempt(last=True)
    status, _, said = pinsweep("ui")
    assert status == 2 and message in said
    assert Path("mlflow.db").read_bytes() == before


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("localhost:5000", "neither a server"),
        ("htp://127.0.0.1:5000", "neither a server"),
        ("postgres://ada:hunter2@127.0.0.1/db", "neither a server"),
        ("./mlruns", "neither a server"),
        ("http://127.0.0.1:port", "no valid host and port"),
        ("http://", "no valid host and port"),
        ("sqlite://mlflow.db", "no address of a database"),
        ("sqlite://", "names no file"),
        ("mysql+nosuch://ada:hunter2@127.0.0.1/db", "no address of a database"),
        ("mssql+pymssql://ada:hunter2@127.0.0.1/db", "needs the driver pymssql"),
        ("sqlite:///notes.txt", "not a database"),
        ("sqlite:///notes.txt/mlflow.db", "notes.txt is a file"),
    ],
)
def test_an_address_that_can_never_work(own_folders, monkeypatch, address, message):
    Path("notes.txt").write_text("My notes, which are no database.")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    with pytest.raises(UserError, match=f"{message}.*MLFLOW_TRACKING_URI") as refusal:
        check_store()
    assert "hunter2" not in str(refusal.value) and list(Path().iterdir()) == [Path("notes.txt")]


def test_a_server_that_is_down_is_only_mentioned(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
    assert check_store() is None
    with socket.create_server(("127.0.0.1", 0)) as silent, monkeypatch.context() as impatient:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:hunter2@127.0.0.1:{silent.getsockname()[1]}")
        impatient.setattr(checks, "PATIENCE_SECONDS", 0.1)
        assert "Training goes on" in check_store()
    assert "refused" in check_store() and "hunter2" not in check_store()


def test_a_sound_store_is_checked_without_importing_mlflow(empty_database, own_folders):
    assert check_store() is None and not Path("mlflow.db").exists()
    shutil.copy(empty_database, "mlflow.db")
    script = "import sys, orchestrator.tracking as t; print(t.check_store(), 'mlflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["None", "False"]


@pytest.mark.parametrize("how", ["moved", "copied", "moved, and opened by the UI", "the database alone"])
def test_artifacts_follow_their_folder(
    database, deliver, sweep, tmp_path_factory, pinsweep, monkeypatch, how
):
    old, new = sweep.folder.parent, tmp_path_factory.mktemp("100% new")
    Owned(sweep.train_all().folder).write({"report.html": "<p>"})
    deliver(sweep)
    theirs = database.client.create_experiment("theirs", "file:///mnt/shared/mlartifacts")
    run = database.runs(sweep)["a"].info.run_id
    for name in ["mlflow.db"] if how == "the database alone" else ["mlflow.db", "mlartifacts"]:
        shutil.move(old / name, new)
    if how == "copied":
        shutil.copytree(new / "mlartifacts", old / "mlartifacts")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{new}/mlflow.db")
    monkeypatch.setattr(os, "execve", lambda *_: None)
    pinsweep("ui") if "UI" in how else deliver(sweep)

    client, home = type(database)(uri).client, old if how == "the database alone" else new
    assert [each.path for each in client.list_artifacts(run)] == ["report.html"]
    later = client.create_run(client.get_run(run).info.experiment_id).info.run_id
    assert all(client.get_run(each).info.artifact_uri.startswith(home.as_uri()) for each in (run, later))
    assert client.get_experiment(theirs).artifact_location == "file:///mnt/shared/mlartifacts"
