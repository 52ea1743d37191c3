"""The command, with a Ray of its own."""

import ipaddress
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
import torch

from orchestrator.results import load_sweep
from orchestrator.training.process import choose_device
from orchestrator.training.settings import TrialSettings

SCRIPTS = Path(__file__).parents[3] / "scripts"


def watch(process, until):
    """Gives the sweep's processes, and the addresses that they use, up to when `until()` holds."""
    family, addresses = set(), set()
    while process.poll() is None and not until():
        with suppress(psutil.Error):
            family |= {psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)}
            for connection in psutil.net_connections():
                if connection.pid in {member.pid for member in family}:
                    addresses |= {end.ip for end in (connection.laddr, connection.raddr) if end}
        time.sleep(0.3)
    return family, addresses


def survivors(family):
    return [each for each in psutil.wait_procs(family, timeout=3)[1] if each.status() != psutil.STATUS_ZOMBIE]


def test_a_sweep_in_an_awkward_folder_is_quiet_private_and_tidy(tiny, faulty, start, tmp_path, monkeypatch):
    own = faulty("my study.models.mine")
    own["sampler"]["path"] = "models.mine:Sampler"
    folder, home = tmp_path / "my study", tmp_path / "home"
    (folder / "models/__init__.py").write_text("raise RuntimeError('these are not our models')")
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    config = tiny({"pinsage": {}, "own": own}, resources={"concurrent": 1})

    process = start(config, cwd=folder)
    family, addresses = watch(process, lambda: False)
    said, complained = process.communicate()
    assert (process.returncode, complained) == (0, "")
    assert "report.html" in said and "ray" not in said.lower().split()
    assert {trial.status for trial in load_sweep(folder / "runs/tiny").trials} == {"done"}
    assert addresses and all(
        ipaddress.ip_address(each.removeprefix("::ffff:")).is_loopback for each in addresses
    )
    assert not survivors(family)
    assert not list(home.glob("*ray*"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_busy_sweep_and_leaves_nothing_running(tiny, faulty, start, tmp_path, stop):
    config = tiny({"slow": faulty(fault="hang", at=30, once=str(tmp_path / "hanging"))}, seeds=[1])
    process = start(config)
    family, _ = watch(process, (tmp_path / "hanging").exists)
    second = start(config)
    assert "Another sweep is running" in second.communicate()[1] and second.returncode == 2

    # A terminal, like a batch scheduler, signals the whole group.
    os.killpg(process.pid, stop)
    _, complained = process.communicate(timeout=45)
    assert process.returncode == 128 + stop
    assert complained == "Stopped. The work so far is in runs/tiny. Run the same command to resume.\n"
    assert not survivors(family)
    assert list(Path("runs/tiny").glob("trials/*/checkpoint-2.safetensors"))
    if Path("mlflow.db").exists():
        with closing(sqlite3.connect("mlflow.db")) as database:
            assert not database.execute("select 1 from runs where status = 'RUNNING'").fetchall()


def test_a_few_runs_of_the_kill_drill():
    drill = subprocess.run(
        [sys.executable, SCRIPTS / "kill_drill.py", "--runs", "2"], capture_output=True, text=True
    )
    assert drill.returncode == 0, drill.stdout + drill.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a card")
def test_without_a_usable_card_auto_falls_back_and_an_explicit_gpu_is_refused():
    assert choose_device(TrialSettings().traits, gpu=True) == "cpu"
    with pytest.raises(RuntimeError, match="CUDA build"):
        choose_device(TrialSettings().traits, gpu=True, required=True)
