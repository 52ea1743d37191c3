import pytest
import yaml

from orchestrator.training.settings import TrialSettings
from orchestrator.training.trainer import Trainer


@pytest.fixture(scope="session")
def settings_of():
    """Settings from the inside of a YAML mapping, with a small budget."""

    def settings_of(text="", **train):
        raw = yaml.safe_load("{" + text + "}")
        raw["train"] = {"epochs": 2, "batches": 5, "learning_rate": 0.01} | raw.get("train", {}) | train
        return TrialSettings.model_validate(raw)

    return settings_of


@pytest.fixture(scope="session")
def train(planted):
    """Trains to the end. Gives each seed's events."""

    def train(settings, seeds=(1,), data=planted, **options):
        trainer, events = Trainer(settings, data, seeds, **options), {seed: [] for seed in seeds}
        while trainer.running:
            for event in trainer.train_epoch():
                events[event.seed].append(event)
        return events

    return train
