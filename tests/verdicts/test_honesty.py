"""What is reported is what is served, and no held-out event has a say in either."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline.config import DataConfig
from data_pipeline.load import load, load_labels
from data_pipeline.prepare import prepare
from orchestrator import load_model, run_sweep
from orchestrator.evaluation.config import EvaluateConfig
from orchestrator.evaluation.evaluator import Evaluator
from tests.models.registered import FOLDERS, VARIANTS
from tests.verdicts.logs import ITEMS, baskets, scanned, written

CUTS = {"val": "2024-02-01", "test": "2024-02-15"}
BY_DATES = {"name": "time"} | CUTS
TRAIN = {"epochs": 2, "batches": 30, "learning_rate": 0.02}


def from_lists(lists, held, k):
    """The field's metrics, from a table of lists and one of held-out events. Ties count against a target."""
    lists = lists.merge(held[["user", "item"]].drop_duplicates().assign(good=1), how="left").fillna(
        {"good": 0}
    )
    lists = lists[lists.user.isin(held.user)].sort_values(
        ["user", "score", "good"], ascending=[True, False, True]
    )
    top = lists.assign(place=lists.groupby("user").cumcount() + 1).query(f"place <= {k}")
    wanted, found = held.groupby("user").item.nunique(), top.groupby("user").good.sum()
    ideal = wanted.map(lambda n: (1 / np.log2(np.arange(2, min(n, k) + 2))).sum())
    return {
        "recall": (found / wanted).mean(),
        "precision": (found / k).mean(),
        "ndcg": ((top.good / np.log2(top.place + 1)).groupby(top.user).sum() / ideal).mean(),
        "map": (
            (top.good * top.groupby("user").good.cumsum() / top.place).groupby(top.user).sum() / wanted
        ).mean(),
    }


@pytest.mark.parametrize(
    ("split", "evaluate"),
    [("last", {}), (BY_DATES, {"protocol": "set"}), (BY_DATES, {"protocol": "set", "refit": True})],
    ids=["last basket", "sets", "sets after a refit"],
)
def test_reported_figures_are_those_of_the_recommended_lists(
    split, evaluate, own_folders, tmp_path, pinsweep
):
    log = baskets(0, 120, 5, 5, taste=0.6)
    names = "popularity", "markov", "item_knn", "ease", "pinsage", "history", "custom", "Sequential"
    config = {
        "name": "shop",
        "data": written(scanned(log), tmp_path, columns={"basket": "invoice"}, repeats="keep", split=split),
        "defaults": {"train": TRAIN, "evaluate": evaluate},
        "variants": {name: VARIANTS[name] for name in names},
        "seeds": [1],
        "plugins": FOLDERS,
    }
    results = run_sweep(config, quiet=True, in_process=True).set_index("variant")
    assert results.test_recall_at_10["ease"] > 2 * results.test_recall_at_10["popularity"]
    if split == "last":
        part = log.groupby("user").time.rank(method="dense", ascending=False).map({1: "test", 2: "val"})
    else:
        part = pd.Series(np.select([log.time >= CUTS["test"], log.time >= CUTS["val"]], ["test", "val"], ""))
        part = part.where(log.user.isin(log.user[part == ""]))
    for name in names:
        for held in "val", "test":
            asked = "--all", "-k", ITEMS, "--variant", name, "--as-of", held, "-o", f"{name}-{held}.parquet"
            assert pinsweep("recommend", "runs/shop", *asked)[0] == 0
            for metric, value in from_lists(pd.read_parquet(asked[-1]), log[part == held], 10).items():
                assert results.loc[name, f"{held}_{metric}_at_10"] == pytest.approx(value, abs=1e-9), name


def test_a_refit_has_learned_from_validation_and_leaves_its_figures_alone(own_folders, tmp_path):
    log = baskets(0, 120, 5, 5, taste=0.6)
    variants = {
        f"{name}{refit}": VARIANTS[name] | {"evaluate": {"protocol": "set", "refit": refit}}
        for name in ("popularity", "pinsage")
        for refit in (False, True)
    }
    data = written(log, tmp_path, repeats="keep", split=BY_DATES)
    config = {"name": "s", "data": data, "defaults": {"train": TRAIN}, "variants": variants, "seeds": [1, 2]}
    results = run_sweep(config, quiet=True, in_process=True).set_index("variant")
    assert results.val_mrr["pinsageTrue"].tolist() == results.val_mrr["pinsageFalse"].tolist()
    assert (results.test_mrr["pinsageTrue"].to_numpy() != results.test_mrr["pinsageFalse"].to_numpy()).all()
    known = log[
        (log.time < CUTS["test"]) & log.user.isin(log.user[log.time < CUTS["val"]])
    ].item.value_counts()
    served = load_model("runs/s", "popularityTrue").for_user("u0", ITEMS)
    assert {each.item: each.score for each in served if each.score} == known.to_dict()


@settings(max_examples=12)
@given(
    st.integers(0, 10_000),
    st.sampled_from(["val", "test"]),
    st.sampled_from(["standard", "set"]),
    st.sampled_from(["history", "pinsage", "ease", "Sequential"]),
)
def test_held_out_events_change_no_query_of_theirs_and_no_weight(
    fit, settings_of, seed, split, protocol, name
):
    """The expected histories come from the rows of the file, by their times alone."""
    log, rng = baskets(seed, 25, 6, 3), np.random.default_rng(seed)
    log["item"] = log.item.str[-1]  # Ten items, so that the catalogue is the same after the change.
    end = CUTS["test"] if split == "val" else "2030-01-01"
    held = (log.time >= CUTS[split]) & (log.time < end)
    if protocol == "standard":  # An earlier held-out basket is rightly known to a later one.
        held &= log.time == log.time.where(held).groupby(log.user).transform("max")
    changed = log.assign(item=log.item.mask(held, rng.integers(10, size=len(log)).astype(str)))
    found = []
    for rows in log, changed:
        with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(FOLDERS[1])
            config = DataConfig(**written(rows, Path(folder), repeats="keep", split=BY_DATES))
            prepared = prepare(config, Path(folder, "prepared"))
            data, labels = load(prepared), load_labels(prepared)
            trial = settings_of(str(VARIANTS[name])[1:-1], epochs=1)
            weights = safetensors.torch.load(fit(trial, data=data)[1][-1].weights)
        evaluator = Evaluator(EvaluateConfig(protocol=protocol), data)
        lists = len(evaluator.lists["val"])
        asked = evaluator.asked[slice(lists) if split == "val" else slice(lists, None)]
        histories = np.split(asked.bags()[1], asked.bags()[0][1:-1])
        queries = [
            (labels.users[user], sorted(labels.items[item] for item in history))
            for user, history in zip(asked.user, histories, strict=True)
        ]
        # `users` is for recommending, and so is encoded from all events.
        learned = {
            key: value.tolist() for key, value in weights.items() if key not in ("users", "model/pickle")
        }
        found.append((queries, [each.tolist() for each in histories], asked.time.tolist(), learned))
    assert found[0] == found[1]

    log = log.drop_duplicates(["user", "item", "time"])
    log = log[log.user.isin(log.user[log.time < CUTS["val"]])]
    targets = log[(log.time >= CUTS[split]) & (log.time < end)].groupby(["user", "time"]).size().reset_index()
    targets = targets.drop_duplicates("user") if protocol == "set" else targets
    expected = [
        (t.user, sorted(log.item[(log.user == t.user) & (log.time < t.time)])) for t in targets.itertuples()
    ]
    assert sorted(found[0][0]) == sorted(expected)
