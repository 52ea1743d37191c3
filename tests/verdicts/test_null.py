"""On a log with nothing to learn, every registered model must score at chance, under default settings."""

import pytest

from orchestrator import load_splits, run_sweep
from orchestrator.evaluation.config import Metric
from orchestrator.report.notices import notices
from orchestrator.report.study import load_study
from orchestrator.report.verdicts import judge
from tests.models.registered import FOLDERS, VARIANTS
from tests.verdicts.logs import ITEMS, as_sets, baskets, scanned, written

SHARES = {"name": "time", "val": 0.6, "test": 0.8}
FORMS = {
    "sorted baskets, dates only": lambda at: written(baskets(1, 150, 4, 10), at),
    "baskets with repeats, by dates": lambda at: written(
        baskets(2, 150, 4, 10),
        at,
        repeats="keep",
        split={"name": "time", "val": "2024-02-01", "test": "2024-02-15"},
    ),
    "invoices with a time for each row, by shares": lambda at: written(
        scanned(baskets(3, 150, 4, 10)), at, columns={"basket": "invoice"}, split=SHARES
    ),
    "doubled rows": lambda at: written(
        (log := baskets(4, 500, 6, 1)).loc[log.index.repeat(2)], at, repeats="keep"
    ),
    "doubled rows without times": lambda at: written(
        (log := baskets(5, 500, 6, 1)).loc[log.index.repeat(2)].drop(columns="time"),
        at,
        repeats="keep",
        columns={"time": False},
    ),
    "sorted baskets, at random": lambda at: written(baskets(6, 150, 6, 6), at, split="random"),
    "unordered files": lambda at: as_sets(baskets(7, 150, 3, 10), at),
}


def sweep(data, variants):
    config = {"name": "null", "data": data, "variants": variants, "seeds": [1, 2], "plugins": FOLDERS}
    config["defaults"] = {"train": {"epochs": 1, "batches": 30, "learning_rate": 0.02}}
    results = run_sweep(config, quiet=True, in_process=True)
    [group] = judge(load_study(["runs/null"]))
    return results, [verdict.variant.name for verdict in group.verdicts if verdict.outcome == "better"]


@pytest.mark.parametrize("form", FORMS)
def test_no_model_learns_from_noise_and_none_is_called_better(form, own_folders, tmp_path):
    data = FORMS[form](tmp_path)
    results, better = sweep(data, {"popularity": VARIANTS["popularity"]} | VARIANTS)
    assert set(results.status) == {"done"} and not better
    splits = load_splits("runs/null")
    had = 0 if "repeats" in data else len(splits.train) / len(splits.users)
    for split in "val", "test":
        chance, events = 10 / (ITEMS - had), len(getattr(splits, split))
        error = (chance * (1 - chance) / events) ** 0.5
        assert results[f"{split}_hit_at_10"].max() < chance + 4 * error
        # Ties count against a target, so only the served lists are bound to reach chance.
        for variant in load_study(["runs/null"]).variants:
            for judged in variant.judged(split, as_served=True):
                assert abs(judged.mean(Metric(split, "hit", 10)) - chance) < 4 * error, variant.name


@pytest.mark.parametrize(
    ("form", "model"), [("sorted baskets, dates only", "markov"), ("doubled rows", "item_knn")]
)
def test_the_order_of_the_file_would_fail_this_test(form, model, own_folders, tmp_path):
    variants = {name: VARIANTS[name] for name in ("popularity", model)}
    assert sweep(FORMS[form](tmp_path) | {"ties": "file"}, variants)[1] == [model]
    assert "were read in the file's order" in " ".join(notices(load_study(["runs/null"]), []))


def test_a_lead_that_only_ties_gave_is_no_verdict(own_folders, tmp_path):
    """Six items share places 9 to 14 in popularity's list, and count against a target each time."""
    sweep(
        FORMS["baskets with repeats, by dates"](tmp_path),
        {name: VARIANTS[name] for name in ("popularity", "item_knn")},
    )
    groups = judge(study := load_study(["runs/null"]))
    verdict = groups[0].verdicts[1]
    assert "popularity gives many items equal scores" in " ".join(notices(study, groups))
    assert verdict.p_holm < 0.05 and verdict.outcome == "no verdict" and "equal scores" in verdict.detail
