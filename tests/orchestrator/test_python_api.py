"""pinsweep inside a notebook, and inside an application that has modules of our packages' names."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import orchestrator

pytestmark = pytest.mark.usefixtures("own_folders")

SWEEP = """
config = {"name": "s", "data": {"source": "synthetic"}, "variants": {"top": {"model": {"name": "markov"}}}}
orchestrator.run_sweep(config, quiet=True, in_process=True)
assert len(orchestrator.load_model("runs/s").for_user("1")) == 10
assert "ray" not in sys.modules
"""


def python(code):
    return subprocess.run([sys.executable, "-c", f"import sys\n{code}"], capture_output=True, text=True)


def test_splits_results_and_scores_have_the_original_ids():
    rng = np.random.default_rng(0)
    rows = [(f"u{u}", f"00{i}", 10**9 + n) for u in range(40) for n, i in enumerate(rng.permutation(15)[:6])]
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    log.to_csv("log.csv", index=False)
    config = {"name": "s", "data": {"source": "log.csv"}, "variants": {"m": {"model": {"name": "markov"}}}}

    splits = orchestrator.load_splits(config)
    last = log.groupby("user").last()
    assert splits.test.set_index("user").item.to_dict() == last.item.to_dict()
    assert splits.test.time.eq(pd.Timestamp(10**9 + 5, unit="s", tz="UTC")).all()
    assert splits.items.id[splits.train.item.cat.codes].tolist() == splits.train.item.tolist()

    results = orchestrator.run_sweep(config | {"seeds": [1]}, quiet=True, in_process=True)
    assert results.equals(orchestrator.load_results("runs/s"))
    assert orchestrator.load_splits("runs/s").train.equals(splits.train)
    assert orchestrator.load_curves("runs/s").val_mrr.tolist() == results.val_mrr.tolist()
    scores = orchestrator.load_user_scores("runs/s", ["mrr", "val_hit@5"]).set_index("user")
    assert scores.val_hit_at_5.mean() == pytest.approx(results.val_hit_at_5[0])
    lists = orchestrator.load_model("runs/s", as_of="test").for_users(k=15).to_pandas()
    lists["rank"] = lists.groupby(["user", "score"])["rank"].transform("max")
    ranks = lists.merge(last.reset_index(), on=["user", "item"]).set_index("user")["rank"]
    assert scores.test_mrr.to_dict() == (1 / ranks).to_dict()


@pytest.mark.parametrize("file", ["models.py", "models/__init__.py"])
@pytest.mark.parametrize("first", ["", "from models import User"])
def test_an_application_keeps_its_own_models(file, first):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("class User: ...")
    untouched = "before = list(sys.meta_path); import orchestrator; assert sys.meta_path == before"
    done = python(f"{first}\n{untouched}{SWEEP}import models; models.User")
    assert done.returncode == 0, done.stderr


def test_where_one_name_would_mean_two_modules_the_way_out_is_named():
    Path("models").mkdir()
    Path("models/__init__.py").write_text("")
    Path("models/base.py").write_text("MINE = 1")
    done = python("import orchestrator\nfrom models.base import MINE\nprint(MINE)\norchestrator.load_model")
    assert done.stdout == "1\n" and "each has `models.base`. Rename yours" in done.stderr


def test_a_model_that_one_of_our_modules_would_hide_is_refused(pinsweep):
    Path("models.py").write_text("class Model: ...")
    variant = "variants.mine={model: {name: custom, path: 'models:Model'}}"
    status, _, said = pinsweep("sweep", "demo", "--dry-run", "--set", variant)
    assert status == 2 and "models.py is hidden by pinsweep's own module" in said
