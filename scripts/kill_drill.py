"""Kills sweeps at random moments and amid writes, and compares each rerun with an undisturbed sweep.

    python scripts/kill_drill.py --runs 20

Each run starts with no prepared data, no output and no MLflow database.
"""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from drill_checks import check_mlflow, check_same_figures, ray_workers

CONFIG = """
name: drill
data: {source: synthetic}
defaults:
  train: {epochs: 30, batches: 40, learning_rate: 3e-3}
  evaluate: {k: [10]}
variants:
  pinsage: {}
  arp: {sampler: {restart: {adaptive: 0.5}}}
  popularity: {model: {name: popularity}}
seeds: [1, 2]
resources: {checkpoint_seconds: 0.1, concurrent: 1, gpus: 0}
"""
PHASES = {
    "preparing": "out/trials",
    "starting": "out/sweep.json",
    "training": "out/trials/*/checkpoint-*",
    "reporting": "out/results.parquet",
}
"""The file whose appearance begins each phase."""
WRITES = {
    "a checkpoint": ("out/trials/.*.partial", "out/trials/*/.checkpoint*.partial"),
    "a report": ("out/.report*.partial", "out/report/.*.partial"),
    "to MLflow": ("mlflow.db-journal",),
}
"""Files that exist only while each write is under way."""
FAULTS = [
    ("everything", "training", "a checkpoint"),
    ("worker", "training", None),
    ("everything", "reporting", "a report"),
    ("driver", "preparing", None),
    ("everything", "training", "to MLflow"),
    ("driver", "training", "a checkpoint"),
    ("everything", "starting", None),
    ("everything", "reporting", "to MLflow"),
    ("driver", "reporting", None),
    ("everything", "training", None),
]


def start(folder: Path) -> psutil.Popen:
    folder.mkdir(exist_ok=True)
    (folder / "drill.yaml").write_text(CONFIG)
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS")
    }
    with (folder / "log").open("a") as log:
        return psutil.Popen(
            [sys.executable, "-m", "orchestrator.sweep", "drill.yaml", "--output", "out"],
            cwd=folder,
            env=environment | {"PINSWEEP_CACHE": str(folder / "cache")},
            stdout=log,
            stderr=subprocess.STDOUT,
        )


def reach(phase: str, folder: Path, driver: psutil.Popen) -> float:
    while not any(folder.glob(PHASES[phase])):
        assert driver.poll() is None, (folder / "log").read_text()
        time.sleep(0.02)
    return time.monotonic()


def finish(folder: Path, driver: psutil.Popen) -> None:
    assert driver.wait() == 0, (folder / "log").read_text()


def undisturbed(folder: Path) -> dict[str, float]:
    """Gives the length of each phase."""
    driver = start(folder)
    times = [reach(phase, folder, driver) for phase in PHASES]
    finish(folder, driver)
    lengths = {
        phase: end - begin
        for phase, (begin, end) in zip(PHASES, itertools.pairwise([*times, time.monotonic()]), strict=True)
    }
    last = max(record.stat().st_mtime for record in folder.glob("out/trials/*/record.json"))
    first = min(record.stat().st_mtime for record in folder.glob("out/trials/*/record.json"))
    return lengths | {"training": min(lengths["training"], last - first)}


def freeze_amid(write: str, folder: Path, family: list[psutil.Process]) -> bool:
    """Holds every process still in the middle of that write. False if the driver, the first, ends before."""

    def under_way() -> bool:
        return any(any(folder.glob(pattern)) for pattern in WRITES[write])

    while family[0].is_running() and family[0].status() != psutil.STATUS_ZOMBIE:
        if under_way():
            signal_all(family, signal.SIGSTOP)
            if under_way():
                return True
            signal_all(family, signal.SIGCONT)
    return False


def signal_all(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def disturb(folder: Path, victim: str, phase: str, write: str | None, delay: float) -> bool:
    """Says whether the victim was still there to be killed."""
    driver = start(folder)
    reach(phase, folder, driver)
    time.sleep(delay)
    if driver.poll() is not None:
        return False
    if write and not freeze_amid(write, folder, [driver, *driver.children(recursive=True)]):
        finish(folder, driver)
        return False
    family = driver.children(recursive=True)
    victims = {"driver": [driver], "worker": ray_workers(driver.pid), "everything": [driver, *family]}[victim]
    signal_all(victims, signal.SIGKILL)
    signal_all(family, signal.SIGCONT)
    if victim == "worker":
        finish(folder, driver)
    driver.wait()
    finish(folder, start(folder))
    alive = [
        each for each in psutil.wait_procs(family, timeout=70)[1] if each.status() != psutil.STATUS_ZOMBIE
    ]
    assert not alive, f"left running: {alive}"
    return bool(victims)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        reference = Path(scratch, "reference")
        lengths = undisturbed(reference)
        for run, (victim, phase, write) in zip(range(1, options.runs + 1), itertools.cycle(FAULTS)):
            delay = rng.uniform(0, (0.3 if write else 0.9) * lengths[phase])
            while not disturb(folder := Path(tempfile.mkdtemp(dir=scratch)), victim, phase, write, delay):
                delay /= 2
            check_same_figures(folder / "out", reference / "out")
            check_mlflow(f"sqlite:///{folder / 'mlflow.db'}", folder / "out")
            assert not (left := list((folder / "out").rglob("*.partial"))), f"left behind: {left}"
            moment = f"while writing {write}, in" if write else f"{delay:.2f} s into"
            print(f"run {run}: killed {victim} {moment} {phase}: identical", flush=True)


if __name__ == "__main__":
    main()
