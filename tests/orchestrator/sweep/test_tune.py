"""Sweeps from Python, on one real Ray with a logical GPU."""

import errno
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
import ray

from orchestrator import run_sweep
from orchestrator.cluster.session import private_ray
from orchestrator.errors import UserError
from orchestrator.results import load_sweep
from orchestrator.storage.store import Store


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with private_ray(num_cpus=2, num_gpus=1):
        yield


def test_dead_workers_are_replaced_and_faults_stay_with_their_trials(
    tiny, train, faulty, figures, tmp_path, capsys
):
    variants = {
        "pinsage": {},
        "dies-once": faulty(fault="die", at=30, once=str(tmp_path / "died")),
        "raises": faulty(fault="raise"),
        "searched": {"train": {"learning_rate": {"grid": [1e-2, 1e-5, 1e-6]}}},
    }
    config = tiny(variants, resources={"checkpoint_seconds": 0, "gpus": 0, "concurrent": 1})
    results = run_sweep(config, "ray")
    assert results.groupby("variant", sort=False).status.unique().map(list).to_dict() == {
        "pinsage": ["done"],
        "dies-once": ["done"],
        "raises": ["failed"],
        "searched": ["done"],
    }
    said = "".join(capsys.readouterr())
    assert "Trying again from epoch 2" in said and "raylet" not in said
    assert figures(load_sweep("ray")) == figures(train(config).sweep)
    assert Path("ray/report.html").exists()
    with closing(sqlite3.connect("mlflow.db")) as database:
        assert (
            {"FINISHED", "FAILED"}
            >= {status for (status,) in database.execute("select status from runs")}
            > set()
        )


@pytest.fixture
def no_mlflow(monkeypatch):
    """A server that is down, which also saves making a database."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://user:hunter2secret@127.0.0.1:9")


def test_a_worker_that_always_dies_fails_its_trial_and_an_mlflow_outage_stops_nothing(
    tiny, faulty, no_mlflow, capsys
):
    variants = {"dies": faulty(fault="die"), "count": {"model": {"name": "popularity"}}}
    results = run_sweep(tiny(variants, seeds=[1], resources={"retries": 0, "gpus": 0, "concurrent": 1}))
    assert results.status.tolist() == ["failed", "done"]
    assert "its worker died" in results.cause[0]
    said = capsys.readouterr().out
    assert "is not up to date" in said and "hunter2secret" not in said
    assert not any(
        b"hunter2secret" in path.read_bytes() for path in Path("runs").rglob("*") if path.is_file()
    )


def test_trials_share_a_gpu_and_a_full_disk_ends_the_sweep_in_words(tiny, no_mlflow, monkeypatch, capsys):
    free = []

    def full(*_):
        free.append(ray.available_resources().get("GPU", 0))
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Store, "add_checkpoint", full)
    with pytest.raises(UserError, match=r"No space left on device.*resume"):
        run_sweep(tiny())
    assert "on 2 workers with 1 CPU and 0.5 GPU each" in capsys.readouterr().out
    assert free[0] <= 0.5
    assert {trial.status for trial in load_sweep("runs/tiny").trials} == {"pending"}
    deadline = time.monotonic() + 30
    while ray.available_resources().get("GPU") != 1:
        assert time.monotonic() < deadline, "the workers were not released"
        time.sleep(0.1)


def test_a_trial_that_no_node_fits_is_refused(tiny, no_mlflow):
    with pytest.raises(UserError, match=r"resources\.cpus is 64"):
        run_sweep(tiny(resources={"cpus": 64}))
