"""A user's own model, through the commands."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import yaml

from data_pipeline.load import load
from models.custom.batches import TrainingBatches
from models.data import TrainingData
from orchestrator import load_curves, load_model, load_sweep, run_sweep
from orchestrator.errors import UserError
from orchestrator.serving.export import export_model
from orchestrator.training.trainer import Trainer
from tests.models.registered import FOLDERS

pytestmark = pytest.mark.usefixtures("own_folders")

FACTORS = """\
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, data, width=8):
        super().__init__()
        self.users = nn.Embedding(data.n_users, width)
        self.items = nn.Embedding(data.n_items, width)
        self.shift = torch.zeros(data.n_items)

    def loss(self, batch):
        margin = self.users(batch.user) * (self.items(batch.item) - self.items(batch.negative))
        return nn.functional.softplus(-margin.sum(dim=1)).mean()

    def scores(self, queries):
        return self.users(queries.user) @ self.items.weight.T + self.shift
"""
COUNTS = """\
class Model:
    seeded = False

    def fit(self, data):
        self.count = data.matrix().sum(axis=0)

    def scores(self, queries):
        return [SIGN * self.count] * len(queries)

SIGN = 1
"""


def study(source, module="mine", **model):
    Path(f"{module}.py").write_text(source)
    variants = {"mine": {"model": {"name": "custom", "path": f"{module}:Model"} | model}}
    config = {"name": "s", "data": {"source": "synthetic"}, "variants": variants, "seeds": [1, 2]}
    config["defaults"] = {"train": {"epochs": 2, "batches": 3}}
    Path("c.yaml").write_text(yaml.safe_dump(config))
    return config


def here(config, **options):
    return run_sweep(config, quiet=True, in_process=True, **options)


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("import torch\n", "import torhc\n", "mine.py, line 1: ModuleNotFoundError"),
        ("width=8):", "width=8)", "mine.py, line 5: SyntaxError"),
        ("data.n_users", "data.users", "mine.py, line 7: AttributeError"),
        ("self, data, width=8", "self, data, width", "mine.py, line 5: Model.__init__ missing a required"),
        ("batch.negative", "batch.negative + 999", "mine.py, line 12: IndexError"),
        (".mean()", ".mean().detach()", "mine.py, line 11: Model.loss has no gradient"),
        ("return nn.f", "nn.f", "mine.py, line 11: Model.loss gave NoneType"),
        (".mean()", ".mean() / 0", "the loss is not finite"),
        ("T + self.shift", "T[:, 1:]", "line 15: Model.scores gave the shape (8, 299), not (8, 300)"),
        ("+ self.shift", "+ self.shift / 0", "line 15: Model.scores gave NaN"),
        ("        margin =", "        self.shift[batch.item] += 1\n        margin =", "that is not saved"),
        ("def scores", "def predict", "mine:Model cannot be asked"),
        ("def loss", "def cost", "mine:Model cannot be trained"),
        ("class Model", "class Other", "has no attribute 'Model'"),
    ],
)
def test_a_dry_run_shows_a_mistake_with_its_file_and_line(right, wrong, said, pinsweep):
    assert right in FACTORS
    study(FACTORS.replace(right, wrong))
    status, _, error = pinsweep("sweep", "c.yaml", "--dry-run")
    assert status == 2 and said in error and "Traceback" not in error


def test_a_dry_run_of_a_sound_model_writes_no_output(pinsweep):
    study(FACTORS)
    status, shown, _ = pinsweep("sweep", "c.yaml", "--dry-run")
    assert status == 0 and "saved and asked" in shown and not Path("runs").exists()


def test_in_this_process_an_exception_reaches_the_debugger_and_the_trial_is_tried_again():
    config = study(COUNTS.replace("self.count =", "open('absent'); self.count ="))
    with pytest.raises(FileNotFoundError):
        here(config)
    assert "mine.py, line 5: FileNotFoundError" in load_sweep("runs/s").trials[0].cause
    Path("absent").touch()
    assert set(here(config).status) == {"done"}


def test_an_edit_is_trained_anew_and_never_served_under_the_old_name():
    config = study(COUNTS)
    first = here(config)
    assert first.trial.nunique() == 1
    assert here(config, overrides=["train.epochs=7"]).trial.equals(first.trial)
    Path("mine.py").write_text(COUNTS.replace("SIGN = 1", "SIGN =-1"))
    with pytest.raises(UserError, match=r"mine\.py has changed"):
        load_model("runs/s")
    assert here(config).val_mrr[0] < first.val_mrr[0] * 0.7


def test_a_class_of_a_notebook_is_known_by_its_code_and_by_what_that_reads(monkeypatch):
    cells = type(sys)("__main__")
    monkeypatch.setitem(sys.modules, "__main__", cells)
    config, names = study(""), []
    for cell in COUNTS, COUNTS, "SIGN = -1", "\n\n" + COUNTS, COUNTS.replace("sum(", "mean("):
        exec(cell, vars(cells))
        config["variants"]["mine"]["model"]["path"] = cells.Model
        names.append(here(config).trial[0])
    assert names[0] == names[1] == names[3] and len(set(names)) == 3
    model = load_model("runs/s")
    assert len(model.for_items(["1"])) == 10
    with pytest.raises(UserError, match="move it to a module"):
        export_model(model, "deploy")
    with pytest.raises(UserError, match="in_process=True"):
        run_sweep(config)


def test_other_times_in_the_same_order_are_other_trials_for_a_model_that_can_read_them():
    config, found = study(COUNTS), []
    config["variants"]["top"] = {"model": {"name": "popularity"}}
    for pace in 1, 100:
        rows = (f"{user},{(user + n) % 9},{10**9 + pace * n}" for user in range(30) for n in range(5))
        Path("log.csv").write_text("\n".join(["user,item,time", *rows]))
        found.append(here(config | {"data": {"source": "log.csv"}}).set_index("variant").trial)
        assert np.ptp(load(load_sweep("runs/s").data).train.time) == 2 * pace * 10**9
    assert set(found[0]["top"]) == set(found[1]["top"]) and set(found[0]["mine"]) != set(found[1]["mine"])


def test_a_model_that_reads_the_user_refuses_a_history_without_one():
    here(study(FACTORS))
    model = load_model("runs/s")
    for ask in lambda: model.for_items(["1"]), lambda: model.similar("1"):
        with pytest.raises(UserError, match="only for known users"):
            ask()


@pytest.mark.parametrize(
    "train",
    [
        "optimizer: momentum",
        "optimizer: rmsprop, weight_decay: 0.1",
        "l2: 1.0, max_norm: 0.1, decay: cosine",
    ],
)
def test_the_keys_of_train_reach_a_module_and_leave_a_frozen_parameter_alone(train, fit, settings_of):
    sys.path.extend(FOLDERS)
    model = "model: {name: custom, path: 'own_models:Sequential'}"
    plain, changed = (
        safetensors.torch.load(fit(settings_of(f"{model}, train: {{{keys}}}"))[1][-1].weights)
        for keys in ("", train)
    )
    assert not plain["model/tensor/items.weight"].equal(changed["model/tensor/items.weight"])
    assert changed["model/tensor/scale"] == 1


def test_lazy_adam_moves_only_the_embeddings_of_a_step(settings_of, planted):
    study(FACTORS, "factors")
    sys.path.append(str(Path.cwd()))
    model = "model: {name: custom, path: 'factors:Model'}"
    trainer = Trainer(settings_of(model, optimizer="lazy_adam", batches=1, batch_size=1), planted, [1])
    trainer.train_epoch()
    before = trainer.learner.instance.model.items.weight.clone()
    trainer.train_epoch()
    assert (trainer.learner.instance.model.items.weight != before).any(dim=1).sum() == 2


def test_a_batch_holds_training_events_with_their_past_and_unseen_negatives(small_graph):
    data = TrainingData(small_graph, np.arange(len(small_graph.item)) * 10)
    histories, seen = [each.tolist() for each in data.histories()], []
    for batch in TrainingBatches(data, 1, len(data.item), "cpu").epoch(seed=1, epoch=1):
        own, item = histories[batch.user], int(batch.item)
        past = own[: own.index(item)]
        assert batch.history(3)[0].tolist() == ([12] * 3 + past)[-3:] and batch.length == len(past)
        assert batch.matrix().to_dense()[0].nonzero().flatten().tolist() == sorted(past)
        assert not set(batch.negatives(20)[0].tolist()) & set(own)
        seen.append((int(batch.user), item))
    assert sorted(seen) == sorted(zip(data.user, data.item, strict=True)) != seen


def test_the_example_is_searched_on_ray_and_its_export_is_served_without_its_folder(pinsweep, tmp_path):
    for name in "custom.yaml", "my_model.py":
        Path(name).write_text(Path(FOLDERS[0], name).read_text())
    grid = "variants.simgcl.model.options.contrast={grid: [0.01, 3]}"
    status, shown, said = pinsweep("sweep", "custom.yaml", "--set", grid)
    assert status == 0 and "the search chose" in shown and "simgcl is better than popularity" in shown, said
    curves = load_curves("runs/custom").query("variant == 'simgcl'")
    np.testing.assert_allclose(curves.loss, curves.loss_bpr + curves.loss_contrast, rtol=1e-5)

    expected = [each.item for each in load_model("runs/custom").for_user("7")]
    assert pinsweep("export", "runs/custom", "--output", "deploy")[0] == 0
    assert Path("deploy/items.parquet").exists()
    Path("my_model.py").write_text("raise RuntimeError('this is not the exported code')")
    code = (
        "import mlflow.pyfunc, pandas;"
        "model = mlflow.pyfunc.load_model('deploy/model');"
        "print(model.predict(pandas.DataFrame({'user': ['7']}))['items'][0])"
    )
    environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert done.stdout.strip() == str(expected), done.stderr
