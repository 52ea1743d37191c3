import errno
import json
import os
from pathlib import Path

import pandas as pd
import pytest
import yaml

from orchestrator.errors import UserError
from orchestrator.report.notices import notices
from orchestrator.report.study import load_study
from orchestrator.results import load_sweep
from orchestrator.storage.store import open_store
from orchestrator.storage.tables import write_tables

COUNT = {"model": {"name": "popularity"}}


def test_seeds_share_a_trainer_and_a_baseline_is_counted_once(tiny, train):
    run = train(tiny({"pinsage": {}, "count": COUNT}, seeds=[1, 2, 3]))
    assert [job.seeds for job in run.jobs] == [(1,), (1, 2, 3)]
    write_tables(run.sweep)
    results, curves = pd.read_parquet("out/results.parquet"), pd.read_parquet("out/curves.parquet")
    assert list(zip(results.variant, results.seed, results.status, strict=True)) == [
        (variant, seed, "done") for variant in ("pinsage", "count") for seed in (1, 2, 3)
    ]
    assert pd.read_csv("out/results.csv").test_hit_at_10.tolist() == pytest.approx(
        results.test_hit_at_10.tolist()
    )
    best = results.merge(
        curves, left_on=["variant", "seed", "best_epoch"], right_on=["variant", "seed", "epoch"]
    )
    assert len(best) == 6 and best.val_hit_at_10_x.equals(best.val_hit_at_10_y)
    assert not list(Path("out").glob("trials/*/checkpoint*"))


@pytest.mark.parametrize("steps", [1, 3, 4])
def test_a_sweep_cut_short_ends_as_an_undisturbed_one(tiny, train, figures, steps):
    train(tiny(), steps=steps)
    resumed = train(tiny())
    assert bool(resumed.jobs[0].checkpoints) == (steps > 1)
    assert figures(resumed.sweep) == figures(train(tiny(), "other").sweep)
    assert not train(tiny()).jobs


def test_torn_files_cost_only_time(tiny, train, figures):
    first, second = train(tiny(), steps=3).sweep.trials
    with (first.folder / "curve.jsonl").open("a") as curve:
        curve.write('{"epoch": 3, "loss": 1}\n{"epoch": 4, "lo')
    (second.folder / "checkpoint-2.safetensors").write_bytes(b"torn")
    resumed = train(tiny())
    assert [(job.seeds, bool(job.checkpoints)) for job in resumed.jobs] == [((1,), True), ((2,), False)]
    assert figures(resumed.sweep) == figures(train(tiny(), "other").sweep)


def test_only_what_is_new_is_trained(tiny, train):
    first = train(tiny()).sweep
    more = train(tiny({"pinsage": {}, "twin": {}, "count": COUNT}, seeds=[1, 2, 3]))
    assert [(job.settings.model.name, job.seeds) for job in more.jobs] == [
        ("popularity", (1,)),
        ("pinsage", (3,)),
    ]
    assert more.sweep.id == first.id and not Path("out/earlier").exists()


def test_changed_settings_overwrite_nothing(tiny, train, figures):
    first = train(tiny()).sweep
    write_tables(first)
    before, table = figures(first), Path("out/results.csv").read_text()
    changed = train(tiny(epochs=2)).sweep
    assert not {trial.identity for trial in changed.trials} & {trial.identity for trial in first.trials}
    assert Path("out/earlier/1/results.csv").read_text() == table
    back = train(tiny())
    assert not back.jobs and figures(back.sweep) == before


def test_an_edited_plugin_or_its_helper_makes_a_new_trial(tiny, train, faulty):
    config = tiny({"own": faulty()}, epochs=1, seeds=[1])
    train(config)
    Path("helper.py").write_text("WIDTH = 2\n")
    with Path("faulty.py").open("a") as source:
        source.write("\ndef unused():\n    from helper import WIDTH\n")
    assert train(config).jobs
    Path("unrelated.py").write_text("")
    assert not train(config).jobs
    Path("helper.py").write_text("WIDTH = 3\n")
    assert train(config).jobs


def test_only_leaves_out_what_has_not_run_and_keeps_what_has(tiny, train):
    config = tiny({"pinsage": {}, "count": COUNT})
    assert list(train(config, only=["count"]).sweep.variants) == ["count"]
    assert {trial.status for trial in train(config, only=["pinsage"]).sweep.trials_of("count")} == {"done"}


@pytest.mark.parametrize(
    ("fault", "cause"), [("raise", "KeyError: 'no such neighbour'"), ("memory", "out of memory")]
)
def test_a_trial_that_raises_fails_alone_and_is_tried_again_next_time(tiny, train, faulty, fault, cause):
    config = tiny({"bad": faulty(fault=fault, at=30, once="seen"), "pinsage": {}}, seeds=[1])
    bad, good = train(config).sweep.trials
    assert (bad.status, good.status) == ("failed", "done")
    assert cause in bad.cause and "faulty.py" in (bad.folder / "traceback.txt").read_text()
    again = train(config)
    assert again.jobs[0].checkpoints and again.sweep.trials[0].status == "done"


def test_a_loss_that_is_not_finite_fails_the_trial_by_name(tiny, train):
    run = train(tiny({"wild": {"train": {"learning_rate": 1e30}}}, seeds=[7]))
    assert "wild seed 7: failed, the loss is not finite" in run.said


def test_one_seed_that_kills_its_worker_does_not_take_its_companions_along(tiny, train):
    def die(scheduler, job, report):
        if dies := 2 in job.seeds and report.epoch == 2:
            scheduler.lose("job", "it died", "")
        return dies

    run = train(tiny(seeds=[1, 2, 3]), meddle=die)
    assert [trial.status for trial in run.sweep.trials] == ["done", "failed", "done"]
    assert run.sweep.trials[1].cause == "it died (3 times in a row)"


def test_deaths_do_not_add_up_while_the_trial_gets_on(tiny, train, figures):
    seen = set()

    def die(scheduler, job, report):
        if dies := report.epoch and report.epoch not in seen:
            seen.add(report.epoch)
            scheduler.lose("job", "it died", "")
        return dies

    run = train(tiny(epochs=6), meddle=die)
    assert [job.seeds for job in run.jobs] == [(1, 2)] * 7
    assert figures(run.sweep) == figures(train(tiny(epochs=6), "other").sweep)


@pytest.mark.parametrize("writes", range(1, 22, 4))
def test_a_disk_that_fills_at_any_write_damages_nothing(tiny, train, figures, monkeypatch, writes):
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        train(tiny())
    assert not list(Path("out").rglob("*.partial"))
    assert figures(train(tiny()).sweep) == figures(train(tiny(), "other").sweep)


def test_outputs_that_are_in_use_foreign_or_from_the_future_are_refused(tiny, train, tmp_path):
    with open_store(tmp_path / "out"), pytest.raises(UserError, match="Another sweep is running"):
        train(tiny())
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match=r"config\.yaml was not written by pinsweep"):
        train(tiny(), ".")
    record = train(tiny()).sweep.trials[0].folder / "record.json"
    record.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade pinsweep"):
        load_sweep("out")
    record.write_text("{")
    with pytest.raises(UserError, match="damaged"):
        load_sweep("out")


def test_a_name_stays_text_in_a_spreadsheet_and_on_the_terminal(tiny, train):
    run = train(tiny({"=1+[/x]": COUNT}))
    write_tables(run.sweep)
    assert Path("out/results.csv").read_text().splitlines()[1].startswith("'=1+[/x],")
    assert "=1+[/x]: done" in run.said


def test_a_side_column_is_shown_as_used_only_if_a_model_reads_it(tiny, pinsweep):
    def said(variant):
        Path("c.yaml").write_text(yaml.safe_dump(tiny({"a": variant}, epochs=1, seeds=[1])))
        return "".join(pinsweep("sweep", "c.yaml", "--in-process")[1:])

    assert "User features: none. Not used, as no variant's model reads them: 'age', 'region'" in said({})
    assert "User features: 'age' (number). Not used" in said({"model": {"name": "gcn", "features": ["age"]}})
    refusal = said({"model": {"features": ["genre"]}})
    assert "variants.a: model.features names 'genre'" in refusal and "Training" not in refusal


def test_sweeps_with_other_plugin_code_are_never_pooled(tiny, faulty, train):
    variants = {"own": faulty(), "plain": {}}
    train(tiny(variants, epochs=1, seeds=[1]), "one")
    train(tiny(variants, epochs=1, seeds=[2]), "same")
    Path("faulty.py").write_text(Path("faulty.py").read_text().replace("0.5", "0.4"))
    train(tiny(variants, epochs=1, seeds=[3]), "edited")
    merged = load_study(["one", "same", "edited"]).variants
    assert {each.name: len(each.done) for each in merged} == {"own": 2, "plain": 3, "own (edited)": 1}


def test_the_record_names_the_hardware_and_the_report_warns_of_a_mixture(tiny, train, monkeypatch):
    config = tiny({"a": {"train": {"precision": "mixed"}}}, epochs=1)
    for seeds, able in ([1], False), ([1, 2], True):
        monkeypatch.setattr("models.graph.learner._has_bfloat16", lambda device, able=able: able)
        sweep = train(config | {"seeds": seeds}).sweep
    assert [(each.device, each.precision) for each in sweep.trials] == [("cpu", "float32"), ("cpu", "mixed")]
    study = load_study(["out"])
    assert "a ran on unlike hardware (cpu, float32; cpu, mixed)" in " ".join(notices(study, []))
