"""Splits, results and scores as pandas data frames, with the original ids."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from data_pipeline.load import PARTS, load, load_labels
from data_pipeline.prepare import prepare
from orchestrator.config.resolving import ConfigSource, check_sweep
from orchestrator.errors import UserError
from orchestrator.evaluation.config import EvaluateConfig, Metric
from orchestrator.results import PLAN, load_sweep
from orchestrator.storage.tables import curves_table, results_table


class Splits(NamedTuple):
    train: pd.DataFrame
    """`user`, `item` and `time`, by user and then oldest first. The ids are categories, whose codes are the
    numbers that a model sees."""
    val: pd.DataFrame
    test: pd.DataFrame
    items: pd.DataFrame
    """`id`, `label` and the side columns. The index is the number that a model sees."""
    users: pd.DataFrame


def load_splits(source: ConfigSource) -> Splits:
    """`source` is a sweep's output, a prepared folder, or a config, whose data is prepared if need be."""
    folder = Path(source).expanduser() if isinstance(source, str | Path) else None
    if folder and (folder / PLAN).exists():
        folder = load_sweep(folder).data
    elif not (folder and (folder / "manifest.json").exists()):
        folder = prepare(check_sweep(source, (), ()).data)
    data, labels = load(folder), load_labels(folder)
    train, val, test = (
        pd.DataFrame(
            {
                "user": pd.Categorical.from_codes(events.user, labels.users),
                "item": pd.Categorical.from_codes(events.item, labels.items),
                "time": pd.to_datetime(events.time, utc=True)
                if "time" in data.manifest["columns"]
                else pd.NaT,
            }
        )
        for events in (getattr(data, part) for part in PARTS)
    )
    items, users = (
        pd.read_parquet(folder / f"{role}.parquet").set_index("index") for role in ("items", "users")
    )
    return Splits(train, val, test, items, users)


def load_results(output: str | Path) -> pd.DataFrame:
    """A row for each trial that has ended, also while the sweep runs."""
    return results_table([trial for trial in load_sweep(output).trials if trial.ended]).to_pandas()


def load_curves(output: str | Path) -> pd.DataFrame:
    """A row for each variant, seed and epoch so far."""
    return curves_table(load_sweep(output).trials).to_pandas()


def load_user_scores(
    output: str | Path, metrics: str | Sequence[str] = ("hit@10", "ndcg@10")
) -> pd.DataFrame:
    """A row for each finished trial and user: `variant`, `seed`, `user`, and a column for each metric.

    A name without `val_` is of the test split. A user with nothing held out in a split has NaN there.
    """
    sweep = load_sweep(output)
    wanted = [Metric.parse(name) for name in ([metrics] if isinstance(metrics, str) else metrics)]
    ids, frames = load_labels(sweep.data).users, []
    for trial in (trial for trial in sweep.trials if trial.status == "done"):
        evaluate, columns = EvaluateConfig.from_stored(sweep.variants[trial.variant]["evaluate"]), {}
        for metric in wanted:
            if metric.kind == "coverage" or (metric.kind == "novelty" and metric.name not in trial.metrics):
                raise UserError(f"{trial.variant} has no {metric.short} for each user.")
            lists = sweep.lists(metric.split, evaluate.protocol)
            scores = trial.judged(lists, metric.split).totals(metric) / lists.weights(metric)
            columns[metric.name] = pd.Series(scores, lists.users)
        frame = pd.DataFrame(columns)
        user = pd.Categorical.from_codes(np.asarray(frame.index), ids)
        frames.append(frame.assign(variant=trial.variant, seed=trial.seed, user=user))
    names = ["variant", "seed", "user", *dict.fromkeys(metric.name for metric in wanted)]
    return pd.concat(frames, ignore_index=True)[names] if frames else pd.DataFrame(columns=names)
