import pytest
import yaml

from data_pipeline.config import DataConfig
from data_pipeline.load import load
from data_pipeline.prepare import prepare
from orchestrator.storage.store import open_store
from orchestrator.sweep.identity import Identities
from orchestrator.training.settings import TrialSettings
from orchestrator.training.trainer import Trainer

VARIANTS = """
popularity: {model: {name: popularity}}
markov: {model: {name: markov}}
item_knn: {model: {name: item_knn}}
thesis: {train: {epochs: 2, batches: 100, learning_rate: 0.01}, evaluate: {protocol: thesis}}
sage: {model: {name: sage, degree: true}, train: {epochs: 1, batches: 100, learning_rate: 0.01}}
history:
  model: {name: pinsage, hidden: 32, target_ids: true}
  objective: {positives: next, negatives: popular, shared: true, count: 128, loss: softmax}
  query: {name: history, layers: [lstm, attention], window: 8}
  train: {epochs: 3, batches: auto, batch_size: 256, learning_rate: 0.01, warmup: 0.1, decay: linear}
"""


@pytest.fixture(scope="session")
def make_run(tmp_path_factory):
    """Trains in this process, and leaves the output that a sweep would."""

    def make_run(variants, seeds=(1,), **data_config):
        folder = tmp_path_factory.mktemp("serving")
        prepared = prepare(DataConfig(**{"source": "synthetic"} | data_config), folder / "prepared")
        data, trials = load(prepared), []
        variants = {name: TrialSettings.model_validate(raw) for name, raw in yaml.safe_load(variants).items()}
        with open_store(folder / "run") as store:
            store.keep_data(prepared, data)
            for name, settings in variants.items():
                for seed in seeds:
                    identity = Identities(data.manifest, []).of(settings, seed)
                    trials.append({"variant": name, "seed": seed, "identity": identity})
                    trainer = Trainer(settings, data, [seed])
                    store.begin(identity)
                    while trainer.running:
                        outcome = trainer.train_epoch()[-1]
                    store.finish(identity, outcome)
            written = {name: settings.model_dump(mode="json") for name, settings in variants.items()}
            plan = {"name": "test", "config": {}, "variants": written, "seeds": list(seeds), "versions": {}}
            store.write_plan(plan | {"manifest": data.manifest, "trials": trials, "candidates": []})
        return folder / "run"

    return make_run


@pytest.fixture(scope="session")
def run(make_run):
    return make_run(VARIANTS)
