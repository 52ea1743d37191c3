import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml
from rich.console import Console

from orchestrator.config import load_config
from orchestrator.results import load_sweep
from orchestrator.storage.store import open_store
from orchestrator.sweep.plan import Plan
from orchestrator.sweep.progress import Progress
from orchestrator.sweep.scheduler import Scheduler
from orchestrator.sweep.worker import Place, Worker

FAULTY = '''
import os, pathlib, signal, time
import numpy as np

class Sampler:
    """Neighbours at random. It misbehaves at call number `at`; with `once`, only until that file exists."""

    def __init__(self, data, fault=None, at=1, once=None):
        self.items, self.fault, self.at, self.once, self.calls = data.n_items, fault, at, once, 0

    def neighbors(self, items, rng):
        self.calls += 1
        if self.fault and self.calls == self.at and not (self.once and os.path.exists(self.once)):
            if self.once:
                pathlib.Path(self.once).touch()
            if self.fault == "raise":
                raise KeyError("no such neighbour")
            if self.fault == "memory":
                np.empty(2**60, np.uint8)
            if self.fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "hang":
                time.sleep(600)
        return rng.integers(self.items, size=(len(items), 2)), np.full((len(items), 2), 0.5)
'''


@pytest.fixture(autouse=True)
def in_own_folders(own_folders):
    pass


@pytest.fixture
def tiny():
    """Makes a config whose trials take a few hundredths of a second."""

    def make(variants=None, epochs=4, **keys):
        return {
            "name": "tiny",
            "data": {"source": "synthetic"},
            "defaults": {
                "train": {"epochs": epochs, "batches": 5, "learning_rate": 0.01},
                "evaluate": {"k": [10]},
            },
            "variants": variants or {"pinsage": {}},
            "seeds": [1, 2],
            "resources": {"checkpoint_seconds": 0},
        } | keys

    return make


@pytest.fixture
def faulty(tmp_path):
    """Makes a variant with a plug-in sampler from the working folder. An epoch calls it about 12 times."""

    def make(module="faulty", **options):
        path = tmp_path / f"{module.replace('.', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(FAULTY)
        return {"sampler": {"name": "plugin", "path": f"{module}:Sampler", "options": options}}

    return make


@pytest.fixture
def train(planted, tmp_path):
    """Works through a sweep's scheduler in this process, with real trainers. It stops dead after `steps`."""

    def run(document, output="out", only=(), steps=None, meddle=None):
        jobs, console = [], Console(record=True, width=200)
        with open_store(tmp_path / output) as store:
            plan = Plan(load_config(document), only, store, planted.with_digest_of_times().manifest)
            plan.write()
            scheduler = Scheduler(plan, Progress(console))
            scheduler.use(workers=1, stack=5)
            while steps != 0 and (job := scheduler.start("job")):
                jobs.append(job)
                worker, going = Worker(job, planted, Place()), True
                while going and steps != 0:
                    report = worker.step()
                    going = not (meddle and meddle(scheduler, job, report)) and scheduler.deliver(
                        "job", report
                    )
                    steps = steps and steps - 1
            assert steps == 0 or scheduler.over
        return SimpleNamespace(sweep=load_sweep(tmp_path / output), jobs=jobs, said=console.export_text())

    return run


@pytest.fixture
def figures():
    """All that a sweep found, without the times."""

    def of(sweep):
        return [
            (
                trial.key,
                trial.status,
                trial.params,
                trial.metrics,
                [{key: value for key, value in row.items() if "seconds" not in key} for row in trial.curve],
                {split: ranks.tolist() for split, ranks in trial.ranks.items()},
            )
            for trial in sweep.trials + sweep.candidates
        ]

    return of


@pytest.fixture
def start(tmp_path):
    """Starts `python -m orchestrator.sweep` on a config, and ends it with the test."""
    started = []

    def run(document, *arguments, cwd=tmp_path):
        (cwd / "config.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
        command = [sys.executable, "-m", "orchestrator.sweep", "config.yaml", *arguments]
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(
            subprocess.Popen(command, cwd=cwd, env=environment, text=True, start_new_session=True, **pipes)
        )
        return started[-1]

    yield run
    for process in started:
        if process.poll() is None:
            process.terminate()
            process.communicate()
