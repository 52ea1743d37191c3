"""Runs 500 tiny trials, each as a Tune trial of its own, and measures the overhead and the driver's memory.

python scripts/many_trials.py
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from orchestrator.results import load_sweep

VARIANTS = 10
CONFIG = """
name: many
data: {source: synthetic}
defaults:
  train: {epochs: 2, batches: 2}
  evaluate: {k: [10]}
variants: {%s}
seeds: %s
resources: {stack: 1, concurrent: 1, gpus: 0}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    seeds = list(range(parser.parse_args().trials // VARIANTS))
    variants = ", ".join(f"walks-{n}: {{sampler: {{walks: {n}}}}}" for n in range(1, VARIANTS + 1))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "many.yaml").write_text(CONFIG % (variants, seeds))
        began, memory = time.monotonic(), []
        driver = subprocess.Popen(
            [sys.executable, "-u", "-m", "orchestrator.sweep", "many.yaml"],
            cwd=folder,
            env=os.environ
            | {"PINSWEEP_CACHE": f"{folder}/cache", "MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for line in driver.stdout:
            if ": done, " in line:
                memory.append(psutil.Process(driver.pid).memory_info().rss / 2**20)
        assert driver.wait() == 0
        seconds = time.monotonic() - began
        trials = load_sweep(Path(folder, "runs/many")).trials
    work = sum(trial.train_seconds + trial.eval_seconds for trial in trials)
    print(
        f"{len(trials)} trials on one worker in {seconds:.1f} s, of which {work:.1f} s trained and evaluated"
    )
    print(f"overhead, with start-up, MLflow and the report: {(seconds - work) / len(trials):.3f} s a trial")
    marks = [len(memory) * fifth // 5 for fifth in range(1, 6)]
    print("driver memory:", ", ".join(f"{memory[mark - 1]:.0f} MB after {mark}" for mark in marks))


if __name__ == "__main__":
    main()
