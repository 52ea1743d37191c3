"""What the drills demand of a sweep that has been through a fault."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

from orchestrator.results import load_sweep

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def ray_workers(parent: int) -> list[psutil.Process]:
    """The workers under a process, by the titles that Ray gives them when idle and when in a call."""
    workers = []
    for member in psutil.Process(parent).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if " ".join(member.cmdline()).startswith(("ray::Trainable", "ray::_Inner")):
                workers.append(member)
    return workers


def check_same_figures(output: Path, reference: Path) -> None:
    """Every figure and every weight, bit for bit. Only the times may differ."""
    for name in ("results.parquet", "curves.parquet"):
        ours, theirs = (pd.read_parquet(folder / name) for folder in (output, reference))
        times = ["train_seconds", "eval_seconds"]
        pd.testing.assert_frame_equal(ours.drop(columns=times), theirs.drop(columns=times), check_exact=True)
    for ours, theirs in zip(load_sweep(output).trials, load_sweep(reference).trials, strict=True):
        assert ours.status == "done", f"{ours.key} is {ours.status}"
        assert ours.weights.read_bytes() == theirs.weights.read_bytes(), f"{ours.key} has other weights"
    assert (output / "report.html").stat().st_size


def check_mlflow(uri: str, output: Path) -> None:
    """One finished run for each trial and each variant, and each epoch once in each curve."""
    from mlflow import MlflowClient

    sweep, client = load_sweep(output), MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(sweep.name).experiment_id])
    found = Counter((run.data.tags["variant"], run.data.tags.get("seed")) for run in runs)
    trials = {(trial.variant, str(trial.seed)): trial for trial in sweep.trials}
    assert found == Counter([*trials, *((variant, None) for variant in sweep.variants)]), found
    for run in runs:
        assert run.info.status == "FINISHED", f"{run.info.run_name} is {run.info.status}"
        variant, seed = run.data.tags["variant"], run.data.tags.get("seed")
        curve = trials[variant, seed or str(sweep.seeds[0])].curve
        for name in {"loss", "val_hit_at_10", "test_ndcg_at_10"} & curve[0].keys():
            points = sorted(
                (point.step, point.value) for point in client.get_metric_history(run.info.run_id, name)
            )
            assert [step for step, _ in points] == list(range(1, len(curve) + 1)), (run.info.run_name, points)
            assert not seed or [value for _, value in points] == [row[name] for row in curve]
