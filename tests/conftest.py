import os
import sys

import numpy as np
import pytest
import yaml
from hypothesis import settings

from data_pipeline.config import DataConfig
from data_pipeline.load import load
from data_pipeline.prepare import prepare
from orchestrator.commands.app import main
from orchestrator.training.settings import TrialSettings
from orchestrator.training.trainer import Trainer
from sampling.graph import Interactions

os.environ.setdefault("DGLBACKEND", "pytorch")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """The built-in synthetic data set."""
    return load(prepare(DataConfig(source="synthetic"), tmp_path_factory.mktemp("planted") / "data"))


@pytest.fixture(scope="session")
def small_graph():
    """Nine users and twelve items. Item 11 and user 8 have no event, and item 10 shares no user."""
    rng = np.random.default_rng(3)
    rows = [rng.permutation(10)[: rng.integers(2, 6)] for _ in range(7)] + [np.array([10])]
    user = np.repeat(np.arange(8), [len(row) for row in rows])
    return Interactions(9, 12, user.astype(np.int32), np.concatenate(rows).astype(np.int32))


@pytest.fixture(scope="session")
def settings_of():
    """Settings from the inside of a YAML mapping, with a small budget."""

    def settings_of(text="", **train):
        raw = yaml.safe_load("{" + text + "}")
        raw["train"] = {"epochs": 2, "batches": 5, "learning_rate": 0.01} | raw.get("train", {}) | train
        return TrialSettings.model_validate(raw)

    return settings_of


@pytest.fixture(scope="session")
def fit(planted):
    """Trains to the end. Gives each seed's events."""

    def fit(settings, seeds=(1,), data=planted, **options):
        trainer, events = Trainer(settings, data, seeds, **options), {seed: [] for seed in seeds}
        while trainer.running:
            for event in trainer.train_epoch():
                events[event.seed].append(event)
        return events

    return fit


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def own_folders(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PINSWEEP_CACHE", str(tmp_path_factory.getbasetemp() / "sweep-cache"))
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def pinsweep(capsys):
    """The command, in this process. Gives its exit status, output and messages."""

    def pinsweep(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        return exit.value.code, *capsys.readouterr()

    return pinsweep


@pytest.fixture
def checkpoint(tmp_path):
    def checkpoint(trainer, seed):
        trainer.save(seed, file := tmp_path / f"checkpoint-{seed}")
        return file

    return checkpoint
