"""What every model must do: fit, save, restore, resume, score and serve."""

import sys

import numpy as np
import pytest

from data_pipeline.load import load, load_labels
from models.base import Scorer
from models.data import Queries
from models.vectors import VectorScorer
from orchestrator import load_model, load_sweep, run_sweep
from orchestrator.config import load_config
from orchestrator.evaluation.ranking import Ranker
from orchestrator.serving.saved import read_saved, write_saved
from orchestrator.training.records import Epoch
from orchestrator.training.trainer import Trainer
from tests.models.registered import FOLDERS, VARIANTS

CONFIG = {
    "name": "all",
    "data": {"source": "synthetic"},
    "defaults": {"train": {"epochs": 2, "batches": 60, "learning_rate": 0.02}},
    "variants": VARIANTS,
    "seeds": [1],
    "plugins": FOLDERS,
}
each_model = pytest.mark.parametrize("name", VARIANTS)
pytestmark = pytest.mark.xdist_group("contract")


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        patch.setenv("PINSWEEP_CACHE", str(folder / "cache"))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        run_sweep(CONFIG, quiet=True, in_process=True)
        yield load_sweep(folder / "runs/all")


@each_model
def test_it_learns_and_is_what_its_traits_say(name, sweep):
    [trial], traits = sweep.trials_of(name), sweep.traits[name]
    assert trial.status == "done" and trial.epochs == (2 if traits.iterative else 1)
    assert traits.floor or trial.metrics["val_hit_at_10"] > 0.12  # Popularity has 0.06.
    model = load_model(sweep.folder, name)
    assert isinstance(model.scorer, VectorScorer) == traits.vectors
    assert (trial.weights.stat().st_size > 100) == traits.weights


@each_model
def test_a_trial_repeats_and_resumes_exactly_and_only_a_seeded_one_depends_on_its_seed(
    name, sweep, fit, checkpoint, monkeypatch
):
    monkeypatch.setattr("orchestrator.training.tensors.IN_MEMORY_BYTES", 0)  # as for a large model
    settings, data = load_config(CONFIG).variants[name], load(sweep.data)
    [trial], trainer = sweep.trials_of(name), Trainer(settings, data, [1])
    events = trainer.train_epoch()
    if trainer.running:
        events += fit(settings, data=data, checkpoints={1: checkpoint(trainer, 1)})[1]
    assert [e.values.get("loss") for e in events if isinstance(e, Epoch)] == [
        r.get("loss") for r in trial.curve
    ]
    assert events[-1].metrics == trial.metrics
    other = Trainer(settings, data, [2]).train_epoch()[0]
    assert (other.values["val_mrr"] != events[0].values["val_mrr"]) == settings.traits.seeded


@pytest.mark.parametrize("seed", range(5))
def test_the_matrix_of_queries_marks_each_item_of_each_history_once(seed):
    rng = np.random.default_rng(seed)
    items, first = rng.integers(12, size=100), rng.choice([0, 40, 45], 30)
    end = first + rng.integers(40, size=30)
    expected = [[item in items[a:b] for item in range(12)] for a, b in zip(first, end, strict=True)]
    np.testing.assert_array_equal(Queries(12, items, first, end).matrix().toarray(), expected)


def assert_each_query_gets_its_own_scores(scorer, asked):
    ranking = Ranker(asked, mask=False).rank(scorer, 5)
    for row in range(len(asked)):
        alone = scorer.scores(asked[row : row + 1])[0]
        np.testing.assert_allclose(ranking.score[row], np.sort(alone)[:-6:-1], rtol=1e-3, atol=1e-4)


@each_model
def test_no_query_is_given_the_scores_of_another(name, sweep):
    model = load_model(sweep.folder, name)
    asked = model.everyone[np.argsort(model.everyone.last, kind="stable")[:40]]
    assert len(set(asked.last)) < 30  # so different users end in the same item
    assert_each_query_gets_its_own_scores(model.scorer, asked)


def test_that_check_catches_a_model_that_reads_the_user_and_shares_by_the_last_item(sweep):
    model = load_model(sweep.folder, "Fitted")

    class Sharing(Scorer):
        scores = staticmethod(model.scorer.scores)

        def alike(self, asked):
            return asked.last

    with pytest.raises(AssertionError):
        assert_each_query_gets_its_own_scores(Sharing(), model.everyone)


@each_model
def test_it_is_served_as_it_was_measured_from_its_sweep_and_from_its_export(name, sweep, tmp_path):
    [trial], labels, held = sweep.trials_of(name), load_labels(sweep.data), sweep.held_out["test"]
    model = load_model(sweep.folder, name, as_of="test")
    write_saved(model, tmp_path / "saved")
    for served in model, read_saved(tmp_path / "saved"):
        lists = served.for_users(k=300).to_pandas()
        lists["behind_ties"] = lists.groupby(["user", "score"])["rank"].transform("max")
        keys = [(labels.users[u], labels.items[i]) for u, i in zip(held.user, held.item, strict=True)]
        moved = lists.set_index(["user", "item"]).loc[keys, "behind_ties"].to_numpy() - trial.ranks["test"]
        # Rounding depends on the shape of a batch, and may swap two items that are all but tied.
        assert np.abs(moved).max() <= 1 and np.count_nonzero(moved) <= 3


@each_model
def test_it_can_be_refitted_on_all_events(name, sweep):
    assert len(load_model(sweep.folder, name, refit=True).for_user("1")) == 10
