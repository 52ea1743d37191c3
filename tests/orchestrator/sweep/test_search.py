from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import yaml
from rich.console import Console

from orchestrator.config import load_config
from orchestrator.results import load_sweep
from orchestrator.storage.store import open_store
from orchestrator.storage.tables import write_tables
from orchestrator.sweep.driver import failures
from orchestrator.sweep.plan import Plan
from orchestrator.sweep.progress import Progress
from orchestrator.sweep.scheduler import Scheduler
from orchestrator.sweep.worker import Place, Report, Worker
from orchestrator.training.records import Epoch, Failed, Finished

RATE = {"train": {"learning_rate": {"range": [1e-5, 3e-2], "log": True}}}


def test_each_variant_gets_the_budget_and_its_winner_runs_across_the_seeds(tiny, train):
    config = tiny({"a": RATE, "b": RATE | {"model": {"layers": {"range": [1, 2]}}}}, search={"trials": 6})
    sweep = train(config).sweep
    assert Counter(trial.variant for trial in sweep.candidates) == {"a": 6, "b": 6}
    pruned = [trial for trial in sweep.candidates if trial.status == "pruned"]
    assert pruned and all(len(trial.curve) == trial.epochs and trial.epochs in (1, 3) for trial in pruned)
    for name in ("a", "b"):
        done = [trial for trial in sweep.candidates if trial.variant == name and trial.status == "done"]
        best = max(done, key=lambda trial: trial.metrics["val_hit_at_10"])
        assert sweep.variants[name]["train"]["learning_rate"] == best.params["train.learning_rate"]
        assert [(trial.seed, trial.status) for trial in sweep.trials_of(name)] == [(1, "done"), (2, "done")]
    write_tables(sweep)
    table = pd.read_csv("out/search.csv")
    assert len(table) == 12 and table["train.learning_rate"].between(1e-5, 3e-2).all()
    assert not any(
        name.startswith("test") for trial in sweep.candidates for name in [*trial.metrics, *trial.curve[0]]
    )

    plain = yaml.safe_load(Path("out/config.yaml").read_text())
    assert not load_config(plain).spaces and not train(plain).jobs


def test_test_figures_steer_nothing(tiny, train):
    def invert(scheduler, job, report):
        for event in report.events:
            values = event.values if isinstance(event, Epoch) else event.metrics
            assert isinstance(event, Epoch | Finished)
            values.update({name: 1 - value for name, value in values.items() if name.startswith("test")})

    config = tiny({"a": RATE}, epochs=2, search={"trials": 12})
    honest, inverted = train(config).sweep, train(config, "other", meddle=invert).sweep
    assert [(each.params, each.status) for each in honest.candidates] == [
        (each.params, each.status) for each in inverted.candidates
    ]
    assert honest.variants == inverted.variants


def test_a_search_that_is_cut_short_again_and_again_ends_as_an_undisturbed_one(tiny, train, figures):
    config = tiny({"a": RATE}, search={"trials": 13})
    while (run := train(config, steps=7)).jobs:
        pass
    assert figures(run.sweep) == figures(train(config, "other").sweep)


def test_a_larger_budget_extends_the_search(tiny, train):
    before = train(tiny({"a": RATE}, search={"trials": 3})).sweep.candidates
    run = train(tiny({"a": RATE}, search={"trials": 5}))
    assert run.sweep.candidates[:3] == before
    assert sum(job.seeds == (0,) for job in run.jobs) == 2


def test_a_small_grid_is_tried_whole_without_the_pairs_that_cannot_be(tiny, train):
    grid = {"objective": {"shared": {"grid": [False, True]}, "negatives": {"grid": ["uniform", "distant"]}}}
    sweep = train(tiny({"a": grid}, epochs=1, seeds=[1])).sweep
    assert [tuple(trial.params.values()) for trial in sweep.candidates] == [
        (False, "uniform"),
        (False, "distant"),
        (True, "uniform"),
    ]
    assert not train(tiny({"a": grid}, epochs=1, seeds=[1])).jobs


def test_a_range_with_few_values_ends_early_and_repeats_none(tiny, train):
    sweep = train(tiny({"a": {"sampler": {"neighbors": {"range": [1, 3]}}}}, epochs=1)).sweep
    assert sorted(trial.params["sampler.neighbors"] for trial in sweep.candidates) == [1, 2, 3]


def test_the_kind_of_a_range_follows_its_key_and_a_baseline_has_nothing_to_search(tiny):
    defaults = {"sampler": {"restart": {"range": [0, 1]}, "walks": {"range": [5, 50]}}}
    config = load_config(tiny({"a": {}, "count": {"model": {"name": "popularity"}}}, defaults=defaults))
    assert list(config.spaces) == ["a"]
    assert [type(each.range[0]) for each in config.spaces["a"].dimensions.values()] == [float, int]


@pytest.mark.parametrize(("rates", "failed"), [([1e30, 0.01], set()), ([1e30, 1e31], {"a"})])
def test_a_diverging_candidate_fails_the_sweep_only_if_all_do(tiny, train, rates, failed):
    sweep = train(tiny({"a": {"train": {"learning_rate": {"grid": rates}}}})).sweep
    assert sweep.candidates[0].status == "failed"
    assert failures(sweep, ()) == failed


@pytest.mark.parametrize("steps", [None, 7])
def test_a_leader_that_fails_later_is_no_rival_and_a_winner_is_found(tiny, train, steps):
    def lead_and_diverge(scheduler, job, report):
        for at, event in enumerate(report.events):
            rank = [0.03, 0.02, 0.01].index(job.settings.train.learning_rate)
            values = event.values if isinstance(event, Epoch) else event.metrics
            values["val_hit_at_10"] = 0.9 - rank / 10
            if isinstance(event, Finished) and not rank:
                report.events[at] = Failed(event.seed, "the loss is not finite.")

    config = tiny({"a": {"train": {"learning_rate": {"grid": [0.03, 0.02, 0.01]}}}}, seeds=[1])
    for _ in range(20):
        sweep = train(config, steps=steps, meddle=lead_and_diverge).sweep
        if sweep.trials and sweep.trials[0].status == "done":
            break
    assert [each.status for each in sweep.candidates] == ["failed", "done", "pruned"]
    assert sweep.variants["a"]["train"]["learning_rate"] == 0.02


def test_candidates_that_were_pruned_for_a_rival_are_trained_when_that_fails(tiny, planted, tmp_path):
    config = tiny({"a": {"train": {"learning_rate": {"grid": [0.03, 1e-5]}}}}, seeds=[1])
    with open_store(tmp_path / "out") as store:
        plan = Plan(load_config(config), (), store, planted.manifest)
        scheduler = Scheduler(plan, Progress(Console(quiet=True)))
        scheduler.use(workers=2, stack=1)
        leader, other = (Worker(scheduler.start(name), planted, Place()) for name in ("leader", "other"))
        assert scheduler.deliver("leader", leader.step()) and scheduler.deliver("leader", leader.step())
        while scheduler.deliver("other", other.step()):
            pass
        assert [each.status for each in load_sweep(store.folder).candidates] == ["running", "pruned"]
        scheduler.deliver("leader", Report([Failed(0, "the loss is not finite.")]))
        while job := scheduler.start("next"):
            worker = Worker(job, planted, Place())
            while scheduler.deliver("next", worker.step()):
                pass
    sweep = load_sweep(tmp_path / "out")
    assert [each.status for each in sweep.candidates + sweep.trials] == ["failed", "done", "done"]
