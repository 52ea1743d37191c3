import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import requests
import yaml

from data_pipeline.load import load_labels
from data_pipeline.ownership import LEDGER
from orchestrator.results import load_sweep
from orchestrator.serving import load_model
from orchestrator.serving.export import export_model
from orchestrator.tracking.backend.location import environment


def evaluated(run, variant):
    """Each user's test item, and the rank that the sweep found for it."""
    sweep = load_sweep(run)
    labels, held = load_labels(sweep.data), sweep.held_out["test"]
    rows = zip(held.user, held.item, sweep.trials_of(variant)[0].ranks["test"], strict=True)
    return {labels.users[user]: (labels.items[item], rank) for user, item, rank in rows}


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    export_model(load_model(run, "history", as_of="test"), folder)
    return folder


@pytest.fixture(scope="module")
def ask(exported, tmp_path_factory):
    """Posts to a real `mlflow models serve`, which has a moved copy of the model alone."""
    folder = tmp_path_factory.mktemp("served")
    shutil.copytree(exported / "model", folder / "moved")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = f"mlflow models serve --env-manager local -m moved --host 127.0.0.1 --port {port}".split()
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
    with (folder / "log").open("w") as log, requests.Session() as session:
        options = {"cwd": folder, "env": environment() | path, "stdout": log, "stderr": log}
        server = subprocess.Popen([sys.executable, "-m", *command], start_new_session=True, **options)
        session.trust_env = False  # no proxy
        try:
            deadline = time.monotonic() + 240
            while "Uvicorn running" not in (folder / "log").read_text():
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.2)
            yield lambda body: session.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=60)
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


@pytest.mark.parametrize("variant", ["history", "thesis"])
def test_inner_products_of_the_vectors_are_the_evaluated_ranking(run, pinsweep, tmp_path, variant):
    assert pinsweep("export", run, "--variant", variant, "--as-of", "test", "-o", tmp_path)[0] == 0
    items, users = (pq.read_table(tmp_path / f"{name}.parquet").to_pandas() for name in ("items", "users"))
    index, expected, differences = np.stack(items["vector"]), evaluated(run, variant), []
    assert index.dtype == np.float32
    for user in users.itertuples():
        item, rank = expected[user.id]
        scores = np.where(items["id"].isin(user.exclude), -np.inf, index @ user.vector)
        differences.append(np.count_nonzero(scores >= scores[items["id"] == item]) - rank)
    assert len(differences) == 600 and np.abs(differences).max() <= 1 and np.count_nonzero(differences) <= 2

    alike = np.stack(items["similarity_vector"])
    nearest = items["id"][np.argsort(-alike @ alike[0])[1:6]].tolist()
    assert nearest == [each.item for each in load_model(run, variant).similar(items["id"][0], 5)]


def test_the_model_has_a_signature_and_no_pickle(exported):
    described = yaml.safe_load((exported / "model" / "MLmodel").read_text())
    assert '"user"' in described["signature"]["inputs"] and '"scores"' in described["signature"]["outputs"]
    files = [file for file in (exported / "model").rglob("*") if file.is_file()]
    assert {file.name for file in files if "data" in file.relative_to(exported).parts} == {
        "model.json",
        "model.safetensors",
    }
    assert not [file for file in files if file.suffix != ".safetensors" and file.read_bytes()[:1] == b"\x80"]
    assert sorted(entry.name for entry in exported.iterdir()) == [
        LEDGER,
        "items.parquet",
        "model",
        "users.parquet",
    ]


def test_the_served_model(run, ask):
    """One test, so that parallel test runs start one server."""
    expected, model = evaluated(run, "history"), load_model(run, "history", as_of="test")
    answers = ask({"dataframe_records": [{"user": user} for user in expected], "params": {"k": 300}}).json()
    rows = zip(expected.values(), answers["predictions"], strict=True)
    differences = [answer["items"].index(item) + 1 - rank for (item, rank), answer in rows]
    assert np.abs(differences).max() <= 1 and np.count_nonzero(differences) <= 2

    mixed = [
        {"items": ["3", "9"]},
        {"user": "5", "items": None},
        {"similar": "3", "items": []},
        {"items": ["9"]},
    ]
    direct = [model.for_items([3, 9]), model.for_user(5), model.similar(3), model.for_items([9])]
    for answer, own in zip(ask({"dataframe_records": mixed}).json()["predictions"], direct, strict=True):
        items, titles, scores = map(list, zip(*own, strict=True))
        assert answer == {"items": items, "titles": titles, "scores": pytest.approx(scores, abs=1e-4)}
    for body in {"dataframe_records": [{"user": 5}]}, {"inputs": {"user": "5"}}, {"inputs": [{"user": "5"}]}:
        assert ask(body).json()["predictions"][0]["items"] == [each.item for each in direct[1]]

    for rows, k, message in [
        ([{"user": "nobody"}], 10, "knows no user 'nobody'"),
        ([{"items": []}], 10, "exactly one of"),
        ([{"user": "1", "similar": "1"}], 10, "exactly one of"),
        ([{"person": "1"}], 10, "'user', 'items'"),
        ([{"user": "1"}], 0, "1 item or more"),
    ]:
        refusal = ask({"dataframe_records": rows, "params": {"k": k}})
        assert refusal.status_code == 400 and message in refusal.json()["message"]


def test_a_baseline_replaces_an_export_and_leaves_no_stale_vectors(run, exported, pinsweep, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "export")
    (folder / "notes.txt").write_text("mine")
    status, shown, _ = pinsweep("export", run, "--variant", "markov", "-o", folder)
    assert status == 0 and "has no vectors" in shown
    assert sorted(entry.name for entry in folder.iterdir()) == [LEDGER, "model", "notes.txt"]
    assert load_model(folder).for_users() == load_model(run, "markov").for_users()


def test_other_files_are_never_overwritten(run, pinsweep, tmp_path):
    (tmp_path / "items.parquet").write_text("mine")
    status, _, said = pinsweep("export", run, "-o", tmp_path)
    assert status == 2 and "would be replaced" in said
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_an_export_answers_but_cannot_be_changed(exported, pinsweep, tmp_path):
    status, shown, said = pinsweep("recommend", exported, "--user", 1)
    assert (status, len(shown.splitlines())) == (0, 12) and "Variant history" in said
    assert "is an export" in pinsweep("recommend", exported, "--user", 1, "--refit")[2]
    record = shutil.copytree(exported, tmp_path / "newer") / "model" / "data" / "saved" / "model.json"
    record.write_text(record.read_text().replace('"format_version": 2', '"format_version": 99'))
    assert "Upgrade pinsweep" in pinsweep("recommend", tmp_path / "newer", "--user", 1)[2]
