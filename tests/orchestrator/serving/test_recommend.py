import csv
import json
import shutil
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.load import load, load_labels
from orchestrator.errors import UserError
from orchestrator.results import load_sweep
from orchestrator.serving import load_model, recommender
from orchestrator.serving.choice import choose
from orchestrator.serving.recommender import Recommender
from orchestrator.training.trainer import Trainer

TINY = "{train: {epochs: 1, batches: 5}}"


def histories(run):
    """Each user's items, from the prepared files."""
    folder = load_sweep(run).data
    labels, found = load_labels(folder), {}
    for part in ("train", "val", "test"):
        for row in pq.read_table(folder / part).to_pylist():
            found.setdefault(labels.users[row["user"]], []).append(labels.items[row["item"]])
    return found


def edit(trial, **fields):
    path = trial.folder / "record.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.fixture(scope="module")
def model(run):
    return load_model(run, "history")


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize("variant", ["history", "thesis", "sage", "markov", "item_knn", "popularity"])
def test_the_lists_are_the_evaluated_ranking(run, pinsweep, tmp_path, variant, split):
    output, sweep = tmp_path / "all.parquet", load_sweep(run)
    status, *_ = pinsweep(
        "recommend", run, "--all", "-k", 999, "-o", output, "--variant", variant, "--as-of", split
    )
    assert status == 0
    lists = pq.read_table(output).to_pandas()
    labels, held = load_labels(sweep.data), sweep.held_out[split]
    keys = [(labels.users[user], labels.items[item]) for user, item in zip(held.user, held.item, strict=True)]
    # Evaluation counts the items with an equal score as ahead.
    lists["behind_ties"] = lists.groupby(["user", "score"])["rank"].transform("max")
    listed = lists.set_index(["user", "item"]).loc[keys, "behind_ties"].to_numpy()
    difference = listed - sweep.trials_of(variant)[0].ranks[split]
    # Rounding depends on the shape of a batch, and may swap two items that are all but tied.
    assert np.abs(difference).max() <= 1 and np.count_nonzero(difference) <= 2


def test_a_known_user_is_their_whole_history(run, model):
    for user, items in list(histories(run).items())[:20]:
        own, anonymous = model.for_user(user, 20), model.for_items(items, 20)
        assert [each.item for each in own] == [each.item for each in anonymous]
        assert not {each.item for each in own} & set(items)


def test_stored_user_vectors_change_nothing(run):
    model, users = load_model(run, "history"), ["7", "3", "7", "600"]
    after = model.for_users(users)
    del model.fitted.weights["users"]
    encoding_afresh = Recommender(model.fitted, model.labels, model.log, "")
    before = encoding_afresh.for_users(users)
    assert before["user"].to_pylist() == [user for user in users for _ in range(10)]
    assert before.drop_columns("score") == after.drop_columns("score")
    np.testing.assert_allclose(before["score"], after["score"], atol=1e-4)


@given(items=st.lists(st.integers(1, 300), min_size=1, max_size=40), k=st.integers(1, 400))
def test_any_history_gets_its_best_unseen_items(model, items, k):
    found = model.for_items(items, k)
    assert len({each.item for each in found}) == len(found) == min(k, 300 - len(set(items)))
    assert not {int(each.item) for each in found} & set(items)
    assert found == model.for_items(items, 300)[:k] == sorted(found, key=lambda each: -each.score)


def test_similar_items_are_the_nearest_by_cosine(model):
    vectors, ids = model.scorer.vectors.numpy(), model.labels.items
    cosine = vectors @ vectors[5] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[5])
    nearest = np.argsort(-cosine)[1:6]
    found = model.similar(ids[5], 5)
    assert [each[:2] for each in found] == [(ids[at], model.labels.titles[at]) for at in nearest]
    assert [each.score for each in found] == pytest.approx(cosine[nearest], abs=1e-5)


def test_validation_alone_chooses_by_the_mean_and_then_the_seed(make_run):
    run = make_run("{lucky: " + TINY + ", steady: {train: {epochs: 1, batches: 6}}}", seeds=(1, 2))
    figures = {("lucky", 1): 0.9, ("lucky", 2): 0.1, ("steady", 1): 0.5, ("steady", 2): 0.6}
    for trial in load_sweep(run).trials:
        value = figures[trial.variant, trial.seed]
        edit(trial, metrics={"val_hit_at_10": value, "test_hit_at_10": 1 - value})
    choice = choose(load_sweep(run))
    assert (choice.trial.variant, choice.trial.seed) == ("steady", 2)
    assert "steady" in choice.reason and "seed 2" in choice.reason and "0.5500" in choice.reason
    assert choose(load_sweep(run), "lucky").trial.seed == 1

    (choice.trial.folder / "record.json").unlink()
    assert "1 of 4 trials have not finished" in choose(load_sweep(run)).reason
    edit(load_sweep(run).trials_of("steady")[0], status="failed", cause="the loss is not finite.")
    assert choose(load_sweep(run)).trial.variant == "lucky"
    with pytest.raises(UserError, match=r"no finished trial of 'steady'.*not finite"):
        choose(load_sweep(run), "steady")


def test_a_refit_counts_the_held_out_events(run):
    counts = Counter(item for items in histories(run).values() for item in items)
    found = load_model(run, "popularity", refit=True).for_items([1], 300)
    assert {each.item: each.score for each in found} == {item: n for item, n in counts.items() if item != "1"}


def test_a_refit_keeps_the_schedule_stops_at_the_best_epoch_and_is_kept(run, tmp_path, monkeypatch):
    run, trainers = shutil.copytree(run, tmp_path / "run"), []
    edit(load_sweep(run).trials_of("history")[0], best_epoch=2)

    class Watched(Trainer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            trainers.append(self)

    monkeypatch.setattr("orchestrator.training.trainer.Trainer", Watched)
    first, second = (load_model(run, "history", refit=True) for _ in range(2))
    (trainer,) = trainers
    assert (trainer.epoch, trainer.settings.train.epochs) == (2, 3)
    assert len(trainer.data.train) == sum(map(len, histories(run).values()))
    assert first.for_user(1) == second.for_user(1) != load_model(run, "history").for_user(1)
    lasts = [
        items[-1] in [each.item for each in first.for_items(items[:-1])] for items in histories(run).values()
    ]
    assert np.mean(lasts) > 3 * load_sweep(run).trials_of("popularity")[0].metrics["test_hit_at_10"]


def test_repeats_stay_in_the_lists_if_the_data_keeps_them(make_run):
    run = make_run("{popularity: {model: {name: popularity}}}", repeats="keep")
    assert load(load_sweep(run).data).repeats
    assert len(load_model(run).for_user(1, 300)) == 300


def test_ids_and_titles_stay_text(make_run, pinsweep, tmp_path):
    (tmp_path / "log.csv").write_text(
        "user,item,time\n"
        + "".join(
            f"u{n},{item},{time}\n"
            for n in range(4)
            for time, item in enumerate(["007", '"a,b"', "é", f"x{n}"])
        )
    )
    (tmp_path / "items.csv").write_text("item,title\n007,=1+1\né,red\x1b[31m\n")
    sources = {"source": str(tmp_path / "log.csv"), "items": str(tmp_path / "items.csv")}
    run = make_run("{markov: {model: {name: markov}}}", **sources)
    assert pinsweep("recommend", run, "--items", "007", "-k", 1)[1].split()[3:5] == ["1", "a,b"]
    status, shown, _ = pinsweep(
        "recommend", run, "--items", "a,b", "--items", " e\u0301", "-o", tmp_path / "out.csv"
    )
    first = next(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (status, first["item"], first["title"]) == (0, "007", "'=1+1")
    shown = pinsweep("recommend", run, "--similar", "007")[1]
    assert "red" in shown and "\x1b" not in shown
    assert "Did you mean '007'?" in pinsweep("recommend", run, "--items", 7)[2]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_written_in_pieces_is_whole(run, model, pinsweep, tmp_path, monkeypatch, suffix):
    import pandas as pd

    expected = model.for_users(k=3).to_pandas()
    monkeypatch.setattr(recommender, "ROWS_PER_TABLE", 700)
    pinsweep("recommend", run, "--variant", "history", "--all", "-k", 3, "-o", tmp_path / f"all.{suffix}")
    written = getattr(pd, f"read_{suffix}")(tmp_path / f"all.{suffix}")
    assert len(written) == 1800
    assert written.drop(columns="score").astype(str).equals(expected.drop(columns="score").astype(str))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Ask one thing"),
        ("--user 1 --similar 1", "Ask one thing"),
        ("--all", "Add --output"),
        ("--all -o all.xlsx", "ends in .parquet or .csv"),
        ("--user 1,nobody -o all.csv", "knows no user 'nobody'. It has 600 users"),
        ("--items 1,9999,2", "knows no item '9999'"),
        ("--items ,", "knows no item ','"),
        ("--similar Harbour", "Give ids, not titles"),
        ("--similar 1 --variant popularity", "does not know which items are alike"),
        ("--user 1 --variant histroy", "Did you mean 'history'?"),
        ("--user 1 --seed 9", "no seed 9. It has 1."),
        ("--user 1 --refit --as-of test", "has trained on the test events"),
    ],
)
def test_a_bad_question_gets_a_remedy(run, pinsweep, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, shown, said = pinsweep("recommend", run, *arguments.split())
    assert (status, shown) == (2, "") and message in said
    assert not list(tmp_path.iterdir())


def test_damaged_weights_are_named(run, pinsweep, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    weights = load_sweep(run).trials_of("thesis")[0].weights
    weights.write_bytes(weights.read_bytes()[:-9])
    status, _, said = pinsweep("recommend", run, "--variant", "thesis", "--user", 1)
    assert status == 2 and f"{weights} is missing or damaged" in said
