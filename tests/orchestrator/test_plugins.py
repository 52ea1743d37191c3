"""Users' layers and samplers: their secrets, their edits and their mistakes."""

import secrets
from pathlib import Path

import pytest
import yaml

from orchestrator import load_model, load_sweep, run_sweep
from orchestrator.cluster.session import private_ray
from orchestrator.errors import UserError

pytestmark = pytest.mark.usefixtures("own_folders")

PARTS = """\
import hashlib, pathlib
import numpy as np, torch

class Layer(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.dense = torch.nn.Linear(width, width)

    def forward(self, h, block):
        return self.dense(block.mean(h))

class Sampler:
    def __init__(self, events, token="word", dsn=None, length=None):
        assert token == "word" and (dsn is None or len(dsn) == length), (token, dsn)
        self.events = events

    def neighbors(self, items, rng):
        node, weight = rng.integers(300, size=(len(items), 2)), np.full((len(items), 2), 0.5)
        return node, weight

class Model:
    def __init__(self, dsn, length):
        self.header, self.length = f"Bearer {dsn}", length

    def fit(self, data):
        self.count = data.matrix().sum(axis=0)

    def scores(self, queries):
        assert len(self.header) == 7 + self.length
        return [self.count] * len(queries)

class Leaky(Model):
    def fit(self, data):
        raise RuntimeError(f"cannot log in with {self.header}")
"""
LAYER = {"model": {"name": "plugin", "path": "parts:Layer", "layers": 1}}
SAMPLER = {"sampler": {"name": "plugin", "path": "parts:Sampler"}}


def study(variants, source=PARTS):
    Path("parts.py").write_text(source)
    config = {"name": "s", "data": {"source": "synthetic"}, "variants": variants, "seeds": [1]}
    config["defaults"] = {"train": {"epochs": 1, "batches": 2}}
    Path("c.yaml").write_text(yaml.safe_dump(config))
    return config


def test_a_secret_reaches_trials_refits_and_serving_and_no_file(monkeypatch, pinsweep):
    secret = secrets.token_hex(12)
    options = {"dsn": "password=${env:DB_LOGIN}", "length": len(f"password={secret}")}
    variants = {
        "sampler": {"sampler": SAMPLER["sampler"] | {"options": options | {"token": "word"}}},
        "model": {"model": {"name": "custom", "path": "parts:Model", "options": options}},
        "leaky": {"model": {"name": "custom", "path": "parts:Leaky", "options": options}},
    }
    study(variants)
    assert "DB_LOGIN is not set" in pinsweep("sweep", "c.yaml")[2]
    with private_ray():  # Its workers start without the variable.
        monkeypatch.setenv("DB_LOGIN", secret)
        status, *said = pinsweep("sweep", "c.yaml")
    assert status == 1 and "cannot log in with Bearer password=${env:DB_LOGIN}" in said[0]
    assert {trial.variant for trial in load_sweep("runs/s").trials if trial.status == "done"} == {
        "sampler",
        "model",
    }
    assert load_model("runs/s", "sampler", refit=True).for_user("1")
    assert pinsweep("export", "runs/s", "--variant", "model")[0] == 0
    assert load_model("runs/s/export").for_user("1")
    assert "token: word" in Path("runs/s/config.yaml").read_text()
    assert Path("mlflow.db").exists() and secret not in "".join(said)
    assert not [path for path in Path().rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
    monkeypatch.delenv("DB_LOGIN")
    with pytest.raises(UserError, match="DB_LOGIN is not set"):
        load_model("runs/s", "sampler", refit=True)


def test_a_password_in_an_option_s_address_is_refused(pinsweep):
    study({"a": {"sampler": SAMPLER["sampler"] | {"options": {"dsn": "postgres://ada:hunter2@db/x"}}}})
    status, _, said = pinsweep("sweep", "c.yaml")
    assert status == 2 and "${env:NAME}" in said and "hunter2" not in said


@pytest.mark.parametrize("stored_digests", [True, False])
def test_an_edited_plugin_is_not_refitted_under_the_old_name(stored_digests):
    run_sweep(study({"a": LAYER}), quiet=True, in_process=True)
    if not stored_digests:  # as in format 1
        Path("runs/s/sweep.json").write_text(
            Path("runs/s/sweep.json").read_text().replace('"code"', '"unread"')
        )
    Path("parts.py").write_text(PARTS.replace("block.mean", "block.own"))
    assert load_model("runs/s").for_user("1")
    with pytest.raises(UserError, match="has changed since it was trained"):
        load_model("runs/s", refit=True)


def test_a_plugin_that_is_edited_during_a_sweep_is_not_trained_under_the_old_name(pinsweep):
    edit = "        pathlib.Path(__file__).write_text(pathlib.Path(__file__).read_text() + '#')\n"
    study({"a": LAYER}, PARTS.replace("        self.dense =", edit + "        self.dense ="))
    status, shown, _ = pinsweep("sweep", "c.yaml")
    assert status == 1 and "parts.py has changed since the sweep began" in shown


@pytest.mark.parametrize(
    ("variant", "right", "wrong", "said"),
    [
        (
            SAMPLER,
            "node, weight\n",
            "node * np.nan, weight\n",
            "Sampler.neighbors returned a number that is no",
        ),
        (SAMPLER, "node, weight\n", "weight, node\n", "items first and the weights second"),
        (SAMPLER, "node, weight\n", "weight * 2, node\n", "are items"),
        (SAMPLER, "node, weight\n", "node, weight * np.inf\n", "not finite"),
        (SAMPLER, "node, weight\n", "None\n", "no two arrays"),
        (SAMPLER, "self.events = events", "events.item[:] = 10**6", "parts.py, line 15: ValueError"),
        (LAYER, "block.mean(h))", "h)", "parts:Layer returned ("),
        (LAYER, "block.mean(h))", "block.mean(h[:3]))", "parts:Layer gave its block (3, 16)"),
        (LAYER, "block.mean(h))", "block.mean(h)).double()", "torch.float64"),
        (LAYER, "return self.dense", "self.dense", "parts:Layer returned NoneType"),
    ],
)
def test_a_plugin_s_bad_output_is_an_error_that_names_it(variant, right, wrong, said, pinsweep):
    study({"a": variant}, PARTS.replace(right, wrong))
    status, _, error = pinsweep("sweep", "c.yaml", "--dry-run")
    assert status == 2 and said in error


@pytest.mark.parametrize(
    ("variant", "more", "said"),
    [
        ({"model": LAYER["model"] | {"options": {"heads": 2}}}, [], "unexpected keyword argument 'heads'"),
        ({"objective": {"positives": "next"}}, ["data.source=three.csv"], "no user has two training baskets"),
        ({}, ["train.epochs=!!bool maybe"], "does not fit its YAML tag"),
    ],
)
def test_a_mistake_in_a_later_variant_is_found_before_the_first_trial(variant, more, said, pinsweep):
    study({"first": {}, "later": variant})
    Path("three.csv").write_text("user,item,time\n" + "".join(f"{n // 3},{n % 7},{n}\n" for n in range(90)))
    status, shown, error = pinsweep("sweep", "c.yaml", "--in-process", *(f"--set={each}" for each in more))
    assert status == 2 and said in error and "Training" not in shown


def test_a_wrong_tracking_address_is_found_before_any_work(pinsweep, monkeypatch):
    study({"a": {}})
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "htp://127.0.0.1:9")
    status, _, said = pinsweep("sweep", "c.yaml")
    assert status == 2 and "MLFLOW_TRACKING_URI" in said and not Path("runs").exists()
