"""Submissions to a real Ray head on loopback, with token authentication."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import requests
import yaml

from orchestrator.cluster.submit.bundle import CONFIG, copy_sweep
from orchestrator.config import load_config
from orchestrator.errors import UserError
from orchestrator.results import load_sweep
from tests.models.registered import FOLDERS

BIN = Path(sys.executable).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def head():
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks cloud metadata services where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        token, dashboard, port = secrets.token_hex(32), free_port(), free_port()
        shared = {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        }
        own = {"HOME": home, "PINSWEEP_CACHE": f"{home}/cache", "MLFLOW_TRACKING_URI": "http://127.0.0.1:9"}
        ports = [f"--port={port}", f"--dashboard-agent-listen-port={free_port()}"]
        ports += [f"--ray-client-server-port={free_port()}", "--min-worker-port=0", "--max-worker-port=0"]
        options = (
            f"--head --block --num-cpus=1 --num-gpus=0 --node-ip-address=127.0.0.1 --temp-dir={home}/ray"
        )
        process = psutil.Popen(
            [BIN / "ray", "start", *options.split(), f"--dashboard-port={dashboard}", *ports],
            env=os.environ | shared | own,
            cwd=home,
            stdout=subprocess.DEVNULL,
        )
        try:
            address = f"http://127.0.0.1:{dashboard}"
            while process.poll() is None:
                with suppress(requests.ConnectionError):
                    if requests.get(
                        f"{address}/api/version", headers={"Authorization": f"Bearer {token}"}
                    ).ok:
                        break
                time.sleep(0.3)
            yield SimpleNamespace(address=address, port=port, home=Path(home), environment=shared)
        finally:
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


def submit(head, *arguments, **environment):
    command = [BIN / "pinsweep", "submit", "--address", head.address, *arguments]
    return subprocess.run(
        command, env=os.environ | head.environment | environment, capture_output=True, text=True
    )


def test_a_sweep_is_submitted_stopped_resumed_and_brought_back(head, tiny, faulty, train, figures, tmp_path):
    config = tiny({"own": faulty(fault="hang", at=30, once=str(tmp_path / "hanging"))}, seeds=[1])
    shutil.copy(Path(FOLDERS[0], "my_model.py"), "example.py")
    config["variants"]["simgcl"] = {"model": {"name": "custom", "path": "example:SimGCL"}}
    Path("c.yaml").write_text(yaml.safe_dump(config))
    secret = secrets.token_hex(12)
    arguments = ["c.yaml", "--detach", "--output", "back", "--env", "SOME_SECRET"]

    detached = submit(head, *arguments, SOME_SECRET=secret)
    assert detached.returncode == 0, detached.stdout + detached.stderr
    assert not detached.stderr
    job = re.search(r"--stop (\S+)", detached.stdout)[1]
    deadline = time.monotonic() + 200
    while not Path("hanging").exists() and time.monotonic() < deadline:
        time.sleep(0.2)
    assert "Stopped" in submit(head, "--stop", job).stdout and Path("hanging").exists()

    job = re.search(r"--attach (\S+)", submit(head, *arguments, SOME_SECRET=secret).stdout)[1]
    attached = submit(head, "--attach", job, MLFLOW_TRACKING_URI="http://127.0.0.1:9")
    assert attached.returncode == 0, attached.stdout + attached.stderr
    assert "own seed 1: done" in attached.stdout
    assert figures(load_sweep("back")) == figures(train(config).sweep)
    assert Path("back/report.html").exists() and (load_sweep("back").data / "manifest.json").exists()
    logs = [path for path in head.home.glob("ray/session_2*/**/*") if path.is_file()]
    assert logs and not any(secret.encode() in path.read_bytes() for path in logs)


def test_a_plain_ray_job_keeps_its_output_beyond_the_job(head, tiny):
    Path("c.yaml").write_text(
        yaml.safe_dump(tiny({"count": {"model": {"name": "popularity"}}}, name="plain"))
    )
    command = [BIN / "ray", "job", "submit", "--address", head.address, "--working-dir", ".", "--"]
    command += ["python", "-m", "orchestrator.sweep", "c.yaml"]
    done = subprocess.run(command, env=os.environ | head.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {trial.status for trial in load_sweep(head.home / "pinsweep/runs/plain").trials} == {"done"}


def test_ray_address_joins_the_cluster(head, tiny, start, monkeypatch):
    for name, value in (head.environment | {"MLFLOW_TRACKING_URI": "http://127.0.0.1:9"}).items():
        monkeypatch.setenv(name, value)
    config = tiny({"count": {"model": {"name": "popularity"}}})
    monkeypatch.setenv("RAY_ADDRESS", head.address)
    assert "Use `pinsweep submit" in start(config).communicate()[1]
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{head.port}")
    said, complained = start(config).communicate()
    assert "count: done" in said and not complained, said + complained


def test_what_cannot_work_is_refused_with_the_remedy(head):
    for refused, remedy in [
        (submit(head, "demo", "--set", "resources.gpus=1"), "Set resources.gpus to auto or 0"),
        (submit(head, "demo", RAY_AUTH_TOKEN="0" * 64), "Set RAY_AUTH_TOKEN"),
        (submit(head, "--attach", "absent"), "has no job 'absent'"),
        (submit(head, "demo", "--address", "http://127.0.0.1:9"), "Cannot reach Ray"),
    ]:
        said = refused.stdout + refused.stderr
        assert refused.returncode == 2 and remedy in said and "Traceback" not in said, said


def test_local_data_and_plugins_travel_with_the_job(tiny, faulty, tmp_path, monkeypatch):
    for name in ("logs/2024/a.csv", "logs/2025/a.csv", "logs/2025/notes.txt", "items.csv"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    Path("private.py").touch()
    data = {"source": "logs/*/*.csv", "items": "items.csv", "users": "/on/the/cluster.csv"}
    config = load_config(tiny({"own": faulty("travelling")}, data=data))
    copy_sweep(config, tmp_path / "job")
    shipped = load_config(tmp_path / "job" / CONFIG)
    assert shipped.variants == config.variants and shipped.data.users.source == "/on/the/cluster.csv"
    assert Path(shipped.data.items.source).is_relative_to(tmp_path / "job")
    assert sorted(path.read_text() for path in Path("job/sweep-data").rglob("*.*") if path.is_file()) == [
        "items.csv",
        "logs/2024/a.csv",
        "logs/2025/a.csv",
    ]
    assert [path.name for path in Path("job").glob("*.py")] == ["travelling.py"]

    monkeypatch.setattr("orchestrator.cluster.submit.bundle.MOST_DATA", 10)
    with pytest.raises(UserError, match="Put it on S3"):
        copy_sweep(config, tmp_path / "large")
