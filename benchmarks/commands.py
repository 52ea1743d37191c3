"""Whole commands, as users run them: start-up, Ray, MLflow and the report included."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from benchmarks.harness import Comparison, Timing, compare, timed
from benchmarks.inputs import source
from benchmarks.training import WALK, peer_steps, settings_of

PINSWEEP = str(Path(sys.executable).with_name("pinsweep"))
ALL_CORES = sorted(os.sched_getaffinity(0))


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, ALL_CORES[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def pinsweep(folder: str, *arguments: str, status: int = 0) -> None:
    done = subprocess.run([PINSWEEP, *arguments], cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != status:
        raise RuntimeError(done.stdout + done.stderr)


def table_5_6(folder: str, size: str, seeds: int, epochs: int, cores: int) -> None:
    config = {
        "name": "bench",
        "data": {"source": source(size).source},
        "defaults": yaml.safe_load(
            f"{{{WALK}, train: {{epochs: {epochs}}}, evaluate: {{protocol: thesis}}}}"
        ),
        "variants": {"pinsage": {}},
        "seeds": list(range(1, seeds + 1)),
        "resources": {"concurrent": cores},
    }
    Path(folder, "bench.yaml").write_text(yaml.safe_dump(config))
    with on_cores(cores):
        pinsweep(folder, "sweep", "bench.yaml")


def sweep(size: str) -> Iterator[Comparison]:
    """Five seeds of Table 5.6 on one core, between two runs of DGL's bare step; then ten on two cores."""
    if size != "ml-1m":
        return
    with tempfile.TemporaryDirectory() as folder:
        table_5_6(folder, size, 1, 1, 1)  # fills the caches of data and kernels
    one, two, dgl = Timing(), Timing(), Timing()
    peer, count = peer_steps(settings_of(WALK), size)

    def time_dgl():
        began = time.perf_counter()
        while time.perf_counter() - began < 5:
            with timed(dgl, count):
                peer()

    with tempfile.TemporaryDirectory() as folder:
        time_dgl()
        with timed(one, 5 * 100_000):
            table_5_6(folder, size, 5, 100, 1)
        time_dgl()
        yield Comparison("five-seed sweep of Table 5.6, per step", one, dgl, "DGL")
        yield compare(
            "the finished sweep again", lambda: pinsweep(folder, "sweep", "bench.yaml"), warm_up=False
        )
        yield compare("report", lambda: pinsweep(folder, "report", "runs/bench"), warm_up=False)
    if len(ALL_CORES) > 1:
        with tempfile.TemporaryDirectory() as folder, timed(two, 10 * 100_000):
            table_5_6(folder, size, 10, 100, 2)
        yield Comparison("ten seeds on two cores, per step", two, one, "one core")


def startup(size: str) -> Iterator[Comparison]:
    if size != "small":
        return
    with tempfile.TemporaryDirectory() as folder:
        yield compare("--help", lambda: pinsweep(folder, "--help"), rounds=5)
        wrong = "sweep", "demo", "--set", "model.name=pinsag"
        yield compare("a config error", lambda: pinsweep(folder, *wrong, status=2), rounds=5)
        yield compare("--dry-run", lambda: pinsweep(folder, "sweep", "demo", "--dry-run"), rounds=5)
        with on_cores(2):
            yield compare(
                "the demo, on two cores", lambda: pinsweep(tempfile.mkdtemp(dir=folder), "sweep", "demo")
            )
