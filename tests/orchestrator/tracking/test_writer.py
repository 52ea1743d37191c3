from dataclasses import replace

import numpy as np
import pytest

from data_pipeline.ownership import Owned
from orchestrator.tracking.follow import Follower
from orchestrator.training.records import Epoch
from tests.orchestrator.report.made_up import POPULARITY, MadeUpSweep, Spec


def losses(seed, epochs=4, shift=0.0):
    return [(epoch, pytest.approx(shift + seed / epoch)) for epoch in range(1, epochs + 1)]


def test_parents_and_children(database, deliver, tmp_path):
    variants = {"a": Spec(), "it's <b>": Spec(2, {"model": {"hidden": 8}}), "pop": Spec(0, POPULARITY)}
    sweep = MadeUpSweep(tmp_path / "out", variants).train_all()
    Owned(sweep.folder).write({"report.html": "<p>", "report/training.png": "png"})
    deliver(sweep)
    runs = database.runs(sweep)
    assert len(runs) == 3 + 9 and {run.info.status for run in runs.values()} == {"FINISHED"}

    parent, child = runs["it's <b>"], runs["it's <b> seed 3"]
    assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert (child.data.tags["variant"], child.data.tags["seed"]) == ("it's <b>", "3")
    assert child.data.params["model.hidden"] == "8"
    assert child.inputs.dataset_inputs[0].dataset.digest == "f" * 16
    assert database.curve(child) == losses(3)
    assert database.curve(parent) == losses(2)
    rates = [np.mean(sweep.ranks("it's <b>", seed)["test"] <= 10) for seed in sweep.seeds]
    assert child.data.metrics["with_best_epoch.test_hit_at_10"] == pytest.approx(rates[2])
    assert parent.data.metrics["with_best_epoch.test_hit_at_10"] == pytest.approx(np.mean(rates))
    assert (runs["a"].data.tags["verdict"], parent.data.tags["verdict"]) == ("reference", "better")
    assert {each.path for each in database.client.list_artifacts(parent.info.run_id)} == {
        "report",
        "report.html",
    }
    assert list((tmp_path / "mlartifacts").glob("*/artifacts/report/training.png"))

    before = (tmp_path / "mlflow.db").read_bytes()
    deliver(sweep)
    assert (tmp_path / "mlflow.db").read_bytes() == before


def test_a_resumed_trial_keeps_its_run_and_has_each_epoch_once(database, deliver, sweep):
    sweep.train("a", 1, last=3)
    deliver(sweep)
    assert database.statuses(sweep) == {"a": "KILLED", "a seed 1": "KILLED"}
    first = database.runs(sweep)["a seed 1"].info.run_id

    sweep.train("a", 1, last=1)
    deliver(sweep, last=False)
    assert database.statuses(sweep) == {"a": "RUNNING", "a seed 1": "RUNNING"}
    sweep.train("a", 1, first=2)
    deliver(sweep)
    run = database.runs(sweep)["a seed 1"]
    assert (run.info.run_id, run.info.status, database.curve(run)) == (first, "FINISHED", losses(1))


def test_a_trial_stopped_before_its_first_epoch_is_killed_and_no_more(database, deliver, sweep):
    sweep.store.begin(sweep.identity("a", 1))
    deliver(sweep, last=False)
    sweep.store.mark_all_idle()
    deliver(sweep)
    assert database.statuses(sweep) == {"a": "KILLED", "a seed 1": "KILLED"}


def test_an_attempt_that_took_another_path_leaves_no_point_behind(database, deliver, sweep):
    sweep.train("a", 1, last=3, shift=5)
    sweep.train("a", 2, last=3)
    deliver(sweep, last=False)
    deliver(sweep.train_all())
    runs = database.runs(sweep)
    assert (database.curve(runs["a seed 1"]), database.curve(runs["a"])) == (losses(1), losses(1.5))
    assert runs["a seed 2"].data.tags["mlflow.parentRunId"] == runs["a"].info.run_id


def test_a_failure_that_is_later_mended(database, sweep):
    sweep.train("a", 1)
    sweep.fail("a", 2, "out of memory")
    follower = Follower(sweep.folder, 0)
    follower.deliver(last=False)
    run = database.runs(sweep)["a seed 2"]
    assert (run.info.status, run.data.tags["cause"]) == ("FAILED", "out of memory")
    sweep.train("a", 2)
    follower.deliver(last=True)
    runs = database.runs(sweep)
    assert runs["a seed 2"].info.status == "FINISHED" and "cause" not in runs["a seed 2"].data.tags
    assert database.curve(runs["a"]) == losses(1.5)


def test_a_new_seed_changes_the_means_and_new_settings_supersede(database, deliver, sweep):
    deliver(sweep.train_all())
    child = database.runs(sweep)["a seed 1"].info.run_id
    sweep.seeds.append(6)
    sweep.plan()
    sweep.train("a", 6)
    deliver(sweep)
    runs = database.runs(sweep)
    assert database.curve(runs["a"]) == losses(3) and runs["a seed 1"].info.run_id == child

    sweep.variants["a"] = replace(sweep.variants["a"], settings={"model": {"hidden": 4}})
    sweep.plan()
    deliver(sweep.train_all())
    runs = database.runs(sweep)
    assert runs["a seed 1 (superseded)"].info.run_id == child
    assert runs["a seed 1"].data.params["model.hidden"] == "4"


def test_a_curve_longer_than_a_batch(database, deliver, tmp_path):
    sweep = MadeUpSweep(tmp_path / "out", {"a": Spec()}, seeds=[1], users=20, epochs=100).train_all()
    deliver(sweep)
    assert database.curve(database.runs(sweep)["a seed 1"]) == losses(1, 100)


def test_a_twin_from_a_late_request_is_removed(database, deliver, sweep):
    deliver(sweep.train_all())
    run = database.runs(sweep)["a seed 1"]
    database.client.create_run(run.info.experiment_id, tags=run.data.tags)
    deliver(sweep)
    assert database.runs(sweep)["a seed 1"].info.run_id == run.info.run_id


def test_a_deleted_experiment_stays_deleted(database, deliver, sweep):
    deliver(sweep.train_all())
    old = database.runs(sweep)["a"].info.experiment_id
    database.client.delete_experiment(old)
    deliver(sweep)
    assert len(database.runs(sweep)) == 3
    assert database.client.get_experiment(old).lifecycle_stage == "deleted"


def test_search_candidates_are_apart_from_trials(database, deliver, sweep):
    sweep.plan([{"variant": "a", "seed": 1, "identity": "c1", "params": {"train.learning_rate": 0.01}}])
    sweep.store.begin("c1")
    sweep.store.add_epoch("c1", Epoch(1, 1, {"loss": float("nan"), "val_hit_at_10": 0.1}))
    sweep.store.end("c1", "pruned")
    deliver(sweep)
    runs = database.runs(sweep)
    assert set(runs) == {"a search", "a candidate 1"}
    assert runs["a candidate 1"].data.params["train.learning_rate"] == "0.01"
    assert not {"variant", "seed"} & set(runs["a candidate 1"].data.tags)


def test_no_credential_is_stored(database, deliver, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2-env")
    monkeypatch.setenv("HUB", "hunter2")
    options = {"api_key": "${env:HUB}", "store url": "s3://me:${env:HUB}@bucket/x", "tokens": 5, "a@b": 1}
    variants = {"a": Spec(0, {"model": {"name": "plugin", "path": "mine:Layer", "options": options}})}
    sweep = MadeUpSweep(tmp_path / "out", variants, source="https://host.example/log.csv?sig=hunter2")
    sweep.fail("a", 1, "the key hunter2-env was refused")
    deliver(sweep)
    assert database.runs(sweep)["a seed 1"].data.params["model.options.tokens"] == "5"
    assert b"hunter2" not in (tmp_path / "mlflow.db").read_bytes()
