"""What a user does in MLflow outlasts every later sweep."""

import hashlib
from dataclasses import replace
from pathlib import Path

import pytest

from data_pipeline.ownership import Owned
from orchestrator.tracking.follow import Follower
from tests.orchestrator.report.made_up import Spec

NOTE = "mlflow.note.content"


def report(sweep, text):
    Owned(sweep.folder).write(dict.fromkeys(("report.html", "report/table.tex", "report/table.md"), text))
    return sweep


def add_seed(sweep):
    sweep.seeds.append(max(sweep.seeds) + 1)
    sweep.plan()
    sweep.train("a", sweep.seeds[-1])


def change_settings(sweep):
    sweep.variants["a"] = replace(sweep.variants["a"], settings={"model": {"hidden": 4}})
    sweep.plan()
    sweep.train_all()


def redo(sweep):
    sweep.train("a", 1, shift=3)


def add_reference(sweep):
    sweep.variants = {"b": Spec(3), **sweep.variants}
    sweep.plan()
    sweep.train_all()


def as_the_first_release_wrote_them(view, sweep):
    for run in view.runs(sweep).values():
        for key in run.data.tags:
            if key.startswith("mlflow.pinsweep."):
                view.client.delete_tag(run.info.run_id, key)
            if key == "pinsweep.report":
                digest = hashlib.sha256((sweep.folder / "report.html").read_bytes()).hexdigest()[:12]
                view.client.set_tag(run.info.run_id, key, digest)


def artifact(view, run, name):
    return Path(view.client.download_artifacts(run, name)).read_text()


def parents(view, run):
    """Those in place of `run` that are not superseded, and the number that are."""
    found = view.client.search_runs([run.info.experiment_id], "tags.variant = 'a'")
    found = [each for each in found if "seed" not in each.data.tags]
    live = [each for each in found if "superseded" not in each.data.tags]
    return live, len(found) - len(live)


@pytest.mark.parametrize("first_release", [False, True])
@pytest.mark.parametrize("event", [add_seed, change_settings, redo, add_reference])
def test_names_descriptions_tags_and_artifacts_survive(database, deliver, sweep, event, first_release):
    deliver(report(sweep.train_all(), "first"))
    if first_release:
        as_the_first_release_wrote_them(database, sweep)
    client, runs, theirs = database.client, database.runs(sweep), {}
    for name in ("a", "a seed 1"):
        run, tags = runs[name].info.run_id, runs[name].data.tags
        theirs[run] = {NOTE: tags.get(NOTE, "") + " Ship it.", "mlflow.runName": f"my {name}"}
        theirs[run] |= {"verdict": "better; says Ada", "owner": "ada"}
        for key, value in theirs[run].items():
            client.set_tag(run, key, value)
        for file in ("notes.txt", "report/table.tex"):
            client.log_text(run, "mine", file)
    event(sweep)
    deliver(report(sweep, "second"))
    deliver(report(sweep, "third"))
    for run, tags in theirs.items():
        found = client.get_run(run)
        assert found.info.lifecycle_stage == "active" and tags.items() <= found.data.tags.items()
        assert artifact(database, run, "notes.txt") == artifact(database, run, "report/table.tex") == "mine"
    (live,), _ = parents(database, runs["a"])
    place = "latest/report/table.tex" if event is add_reference else "report/table.tex"
    assert artifact(database, live.info.run_id, place) == "third"
    assert artifact(database, live.info.run_id, "report.html") == "third"


def test_a_successor_has_the_new_figures_and_the_users_words(database, deliver, sweep):
    deliver(sweep.train_all())
    run = database.runs(sweep)["a"]
    for key in ("mlflow.runName", NOTE, "owner", "verdict"):
        database.client.set_tag(run.info.run_id, key, "mine")
    for _ in range(2):
        add_seed(sweep)
        deliver(sweep)
    (live,), superseded = parents(database, run)
    assert (live.info.run_name, live.data.tags[NOTE], live.data.tags["owner"]) == ("mine",) * 3
    assert (live.data.tags["verdict"], database.curve(live)[0], superseded) == ("reference", (1, 2.5), 1)


@pytest.mark.parametrize(
    "add",
    [
        lambda client, run: client.log_text(run.run_id, "mine", "report.html"),
        lambda client, run: client.log_metric(run.run_id, "clicks", 0.3),
        lambda client, run: client.log_param(run.run_id, "market", "fr"),
        lambda client, run: client.create_run(run.experiment_id, tags={"mlflow.parentRunId": run.run_id}),
        None,
    ],
    ids=["artifact", "metric", "parameter", "child", "nothing"],
)
def test_a_run_is_deleted_only_if_all_of_it_is_ours(database, deliver, sweep, add):
    deliver(report(sweep.train_all(), "first"))
    run = database.runs(sweep)["a"].info
    if add:
        add(database.client, run)
    add_seed(sweep)
    deliver(sweep)
    assert database.client.get_run(run.run_id).info.lifecycle_stage == ("active" if add else "deleted")
    assert database.runs(sweep)["a"].info.run_id != run.run_id


def test_untouched_tags_of_the_first_release_are_still_brought_up_to_date(database, deliver, sweep):
    deliver(report(sweep.train_all(), "first"))
    as_the_first_release_wrote_them(database, sweep)
    add_reference(sweep)
    deliver(sweep)
    tags = database.runs(sweep)["a"].data.tags
    assert tags["verdict"] != "reference" and "Against b" in tags[NOTE]


def test_an_edit_while_the_sweep_runs(database, sweep):
    follower = Follower(sweep.train_all().folder, 0)
    follower.deliver(last=False)
    database.client.set_tag(database.runs(sweep)["a"].info.run_id, NOTE, "mine")
    follower.deliver(last=True)
    tags = database.runs(sweep)["a"].data.tags
    assert (tags[NOTE], tags["verdict"]) == ("mine", "reference")


def test_the_experiment_keeps_its_name_and_tags_and_its_sweep(database, deliver, sweep):
    deliver(sweep.train_all())
    client, experiment = database.client, database.runs(sweep)["a"].info.experiment_id
    theirs = dict.fromkeys([NOTE, "mlflow.experimentKind", "mlflow.sharedViewState.pinsweep"], "mine")
    for key, value in theirs.items():
        client.set_experiment_tag(experiment, key, value)
    client.rename_experiment(experiment, "For the paper")
    add_seed(sweep)
    deliver(sweep)
    found = client.get_experiment(experiment)
    assert found.name == "For the paper" and theirs.items() <= found.tags.items()
    assert len(client.search_runs([experiment])) == 4


def test_the_users_files_beside_the_figures_are_not_published(database, deliver, sweep):
    (report(sweep.train_all(), "first").folder / "report/salaries.csv").write_text("mine")
    deliver(sweep)
    found = database.client.list_artifacts(database.runs(sweep)["a"].info.run_id, "report")
    assert {each.path for each in found} == {"report/table.md", "report/table.tex"}
