import re

import numpy as np
import pytest
from scipy import stats

from orchestrator import run_sweep
from orchestrator.errors import UserError
from orchestrator.evaluation.config import Metric
from orchestrator.report.study import load_study
from orchestrator.report.verdicts import judge
from tests.orchestrator.report.made_up import POPULARITY, MadeUpSweep, Spec

THESIS = {"evaluate": {"protocol": "thesis"}}


def verdicts(*folders, **options):
    groups = judge(load_study(folders), **options)
    return {verdict.variant.name: verdict for group in groups for verdict in group.verdicts}


def hits(sweep, variant, seeds):
    return np.array([sweep.ranks(variant, seed)["test"] <= 10 for seed in seeds], dtype=float)


def test_better_worse_and_no_difference(tmp_path):
    variants = {"base": Spec(), "up": Spec(1), "down": Spec(-1), "twin": Spec()}
    sweep = MadeUpSweep(tmp_path, variants, seeds=range(5)).train_all()
    found = verdicts(tmp_path)
    assert [found[name].words for name in ("base", "up", "down")] == ["reference", "better", "worse"]
    assert re.fullmatch(
        r"no detectable difference; effects under 0\.\d{4} would be missed with 5 seeds", found["twin"].words
    )
    expected = hits(sweep, "up", range(5)).mean() - hits(sweep, "base", range(5)).mean()
    assert found["up"].difference.mean == pytest.approx(expected)
    first = min(found["up"], found["down"], key=lambda verdict: verdict.p_value)
    assert first.p_holm == pytest.approx(3 * first.p_value)
    assert judge(load_study([tmp_path]))[0].headline == "up is better than base."
    assert judge(load_study([tmp_path]), "up")[0].headline == "up is better than base, down and twin."
    del sweep.variants["up"]
    sweep.plan()
    headline = judge(load_study([tmp_path]))[0].headline
    assert headline == "No detectable difference between twin and base; down is worse."


def test_one_seed_gives_no_verdict_however_large_the_gap(tmp_path):
    MadeUpSweep(tmp_path, {"a": Spec(), "b": Spec(4), "pop": Spec(-4, POPULARITY)}, seeds=[1]).train_all()
    for verdict in list(verdicts(tmp_path).values())[1:]:
        assert verdict.words == "no verdict; one seed cannot tell a difference from noise"
        assert abs(verdict.figures["difference"]) > 0.1
        assert verdict.p_holm is verdict.figures["difference_low"] is None


def test_a_handful_of_users_gives_no_verdict(tmp_path):
    MadeUpSweep(tmp_path, {"a": Spec(), "b": Spec(4)}, users=5, events=50).train_all()
    assert verdicts(tmp_path)["b"].words == "no verdict; 5 users with held-out events are too few"


@pytest.mark.parametrize("seeds", [[1], [1, 2, 3, 4, 5]])
def test_two_deterministic_baselines_are_compared_over_users_alone(tmp_path, seeds):
    variants = {"pop": Spec(0, POPULARITY), "markov": Spec(1, {"model": {"name": "markov"}})}
    sweep = MadeUpSweep(tmp_path, variants, seeds=seeds, events=3).train_all()
    per_user = [hits(sweep, name, [1]).reshape(-1, 3).mean(axis=1) for name in variants]
    verdict = verdicts(tmp_path)["markov"]
    assert verdict.outcome == "better"
    assert verdict.p_value == pytest.approx(stats.ttest_rel(*per_user).pvalue)


def test_a_failed_seed_is_dropped_on_both_sides_and_named(tmp_path):
    sweep = MadeUpSweep(tmp_path, {"a": Spec(), "b": Spec(1.5)}, seeds=range(5)).train_all()
    sweep.fail("b", 0, "the loss is not finite")
    verdict = verdicts(tmp_path)["b"]
    assert (verdict.words, verdict.seeds) == ("better; paired on the seeds that both finished", 4)
    expected = hits(sweep, "b", range(1, 5)).mean() - hits(sweep, "a", range(1, 5)).mean()
    assert verdict.difference.mean == pytest.approx(expected)


def test_unfinished_variants_still_count_in_the_correction(tmp_path):
    sweep = MadeUpSweep(tmp_path, {"a": Spec(), "b": Spec(1), "c": Spec()})
    assert verdicts(tmp_path)["b"].words == "no verdict; a has no finished seed"
    for variant in "ab":
        for seed in sweep.seeds:
            sweep.train(variant, seed)
    found = verdicts(tmp_path)
    assert found["c"].words == "no verdict; c has no finished seed"
    assert found["b"].p_holm == pytest.approx(2 * found["b"].p_value)


def test_protocols_are_never_compared(tmp_path):
    variants = {"a": Spec(), "b": Spec(3, THESIS), "c": Spec(), "d": Spec(3, THESIS)}
    MadeUpSweep(tmp_path, variants).train_all()
    groups = judge(load_study([tmp_path]))
    assert {g.protocol: [v.name for v in g.variants] for g in groups} == {
        "standard": ["a", "c"],
        "thesis": ["b", "d"],
    }
    assert all(group.verdicts[1].outcome == "no detectable difference" for group in groups)


def test_another_reference_and_a_metric_that_was_never_logged(tmp_path):
    sweep = MadeUpSweep(tmp_path, {"a": Spec(), "b": Spec(1.5)}).train_all()
    verdict = verdicts(tmp_path, reference="b", metric="NDCG@3")["a"]
    gains = {1: 1, 2: 1 / np.log2(3), 3: 0.5}
    a, b = (
        np.mean([gains.get(rank, 0) for seed in sweep.seeds for rank in sweep.ranks(name, seed)["test"]])
        for name in "ab"
    )
    assert verdict.difference.mean == pytest.approx(a - b)
    assert verdict.variant.estimate(Metric("test", "ndcg", 3)).mean == pytest.approx(a)
    with pytest.raises(UserError, match="The variants are a and b"):
        verdicts(tmp_path, reference="c")
    with pytest.raises(UserError, match="such as hit@10"):
        verdicts(tmp_path, metric="hit@0")


def test_merging_pools_seeds_once_and_keeps_changed_settings_apart(tmp_path):
    wider = Spec(2, {"model": {"hidden": 32}})
    MadeUpSweep(tmp_path / "one", {"a": Spec(), "b": Spec()}, seeds=[1, 2, 3]).train_all()
    MadeUpSweep(tmp_path / "two", {"a": Spec(), "b": wider}, seeds=[3, 4, 5]).train_all()
    study = load_study([tmp_path / "one", tmp_path / "two", tmp_path / "one"])
    assert {v.name: [trial.seed for trial in v.done] for v in study.variants} == {
        "a": [1, 2, 3, 4, 5],
        "b": [1, 2, 3],
        "b (two)": [3, 4, 5],
    }
    found = verdicts(tmp_path / "one", tmp_path / "two", reference="b")
    assert found["b (two)"].words == "better; unpaired, as they share too few seeds"


@pytest.mark.parametrize(
    ("settings", "fingerprint", "message"), [({}, "e" * 64, "different data"), (THESIS, "f" * 64, "protocol")]
)
def test_sweeps_that_disagree_are_not_merged(tmp_path, settings, fingerprint, message):
    MadeUpSweep(tmp_path / "one", {"a": Spec()})
    MadeUpSweep(tmp_path / "two", {"b": Spec(0, settings)}, fingerprint=fingerprint)
    with pytest.raises(UserError, match=message):
        load_study([tmp_path / "one", tmp_path / "two"])


@pytest.mark.parametrize("kind", ["recall", "precision", "map", "novelty", "coverage"])
def test_any_metric_can_pick_the_epoch_and_be_judged(kind, own_folders):
    variants = {
        "popularity": POPULARITY,
        "pinsage": {"train": {"epochs": 3, "batches": 60, "learning_rate": 0.01}},
    }
    config = {"name": "s", "data": {"source": "synthetic", "split": "random"}, "variants": variants}
    run_sweep(config | {"defaults": {"evaluate": {"monitor": kind}}}, quiet=True, in_process=True)
    [group] = judge(load_study(["runs/s"]))
    assert (group.protocol, group.metric.name, group.verdicts[1].outcome) == (
        "set",
        f"test_{kind}_at_10",
        "better",
    )
    for trial in group.variants[1].trials:
        assert trial.metrics[f"val_{kind}_at_10"] == max(row[f"val_{kind}_at_10"] for row in trial.curve)
    means = [variant.estimate(group.metric).mean for variant in group.variants]
    assert group.verdicts[1].difference.mean == pytest.approx(means[1] - means[0])
