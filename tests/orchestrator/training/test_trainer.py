import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from data_pipeline.config import DataConfig
from data_pipeline.dataset import Events
from data_pipeline.prepare import prepare
from models.base import ModelError
from models.ops import without_kernels
from models.optimizers import learning_rate
from models.sections import TrainConfig
from orchestrator.plugins.importing import make_ready
from orchestrator.training.dgl_export import to_dgl
from orchestrator.training.records import Failed
from orchestrator.training.revisions import revisions_of
from orchestrator.training.trainer import Trainer


def saved(events):
    return safetensors.torch.load(events[-1].weights)


@pytest.mark.parametrize("choice", ["", "model: {name: gcn}", "objective: {positives: next, loss: softmax}"])
def test_changing_the_test_events_changes_nothing_that_was_trained(choice, settings_of, fit, planted):
    changed = replace(planted, test=Events(planted.test.user, np.roll(planted.test.item, 1)))
    before, after = (fit(settings_of(choice, epochs=3), data=data)[1][-1] for data in (planted, changed))
    assert (before.weights, before.best_epoch) == (after.weights, after.best_epoch)
    np.testing.assert_array_equal(before.ranks["val"], after.ranks["val"])
    assert before.metrics["test_mrr"] != after.metrics["test_mrr"]


def test_the_outcome_is_the_best_validation_epoch_and_patience_ends_the_trial(settings_of, fit):
    settings = settings_of(epochs=60, patience=2, learning_rate=0.1)
    stacked = fit(settings, range(6))
    for seed, (*curve, outcome) in stacked.items():
        best = max(curve, key=lambda epoch: epoch.values["val_hit_at_10"])
        assert (outcome.best_epoch, outcome.epochs) == (best.epoch, best.epoch + 2)
        assert all(outcome.metrics[name] == value for name, value in best.values.items() if "_at_" in name)
        assert outcome.weights == fit(settings, [seed])[seed][-1].weights
    assert len({len(events) for events in stacked.values()}) > 1


def test_a_seed_that_diverges_fails_alone(settings_of, fit, planted):
    trainer = Trainer(settings_of(), planted, [1, 2])
    trainer.learner.network.encoder.inputs.table.data[0, 5] = torch.inf
    failed, _ = trainer.train_epoch()
    assert isinstance(failed, Failed) and "not finite" in failed.cause
    assert trainer.train_epoch()[-1].weights == fit(settings_of(), [2])[2][-1].weights


def test_collapsed_vectors_are_noticed_and_score_nothing(settings_of, planted):
    trainer = Trainer(settings_of("model: {name: none, features: false}", learning_rate=1e-20), planted, [1])
    trainer.learner.network.encoder.inputs.table.data[:] = 1
    trainer.train_epoch()
    outcome = trainer.finish(1)
    assert outcome.collapsed
    assert outcome.metrics["val_hit_at_50"] == outcome.metrics["val_coverage_at_10"] == 0


def test_variants_of_one_seed_share_their_inputs_and_pairs(settings_of, planted):
    found = []
    for choice in "", "sampler: {restart: {adaptive: 0.5}, walks: 7}, model: {layers: 3}":
        stack = Trainer(settings_of(choice), planted, [1]).learner
        pairs = [batch.items.nodes[batch.candidates].tolist() for batch in stack.epoch_batches(1)]
        found.append((pairs, stack.network.encoder.inputs.table.tolist()))
    assert found[0] == found[1]


def test_a_sample_of_users_serves_between_epochs_and_all_at_the_end(settings_of, fit, planted):
    epoch, outcome = fit(settings_of("evaluate: {users: 7}", epochs=1))[1]
    assert epoch.values["val_hit_at_50"] * 7 == pytest.approx(round(epoch.values["val_hit_at_50"] * 7))
    assert outcome.metrics == fit(settings_of(epochs=1))[1][-1].metrics


@pytest.mark.parametrize("optimizer", ["adam", "lazy_adam"])
def test_the_adam_kernel_equals_torch_optim(optimizer, settings_of, fit):
    settings = settings_of("model: {name: none}", epochs=1, batches=20, optimizer=optimizer, weight_decay=0.1)
    with without_kernels():
        expected = saved(fit(settings)[1])
    assert_close(saved(fit(settings)[1]), expected, atol=1e-4, rtol=0)


def test_lazy_adam_leaves_unused_rows_alone(settings_of, planted):
    settings = settings_of(
        "model: {name: none, features: false}", batches=1, batch_size=2, optimizer="lazy_adam"
    )
    trainer = Trainer(settings, planted, [1])
    trainer.train_epoch()
    table = trainer.learner.network.encoder.inputs.table
    before = table.clone()
    trainer.train_epoch()
    assert 1 <= (table != before).any(dim=2).sum() <= 6


@pytest.mark.parametrize("option", [{"l1": 0.1}, {"l2": 1.0}, {"max_norm": 2.0}])
def test_regularisers_shrink_the_dense_matrices(option, settings_of, fit):
    key = "network/encoder.layers.0.update.matrix"
    free, held = (
        saved(fit(settings_of(epochs=1, batches=30, **each))[1])[key][0, :-1] for each in ({}, option)
    )
    assert held.norm() <= option.get("max_norm", 0.6 * free.norm()) + 1e-4


def test_the_learning_rate_rises_and_then_falls():
    config = TrainConfig(learning_rate=1, warmup=0.2, decay="linear")
    assert [learning_rate(config, step, 10) for step in (1, 2, 5, 10)] == pytest.approx(
        [0.5, 1, 6 / 9, 1 / 9]
    )


@pytest.mark.parametrize(
    ("choice", "reason"),
    [
        ("model: {name: gat}, sampler: {name: fastgcn}", "corrects its sample with weights"),
        ("model: {name: sage, aggregator: lstm}, sampler: {name: full}", "does not limit their number"),
        ("model: {name: rgcn}", "only one"),
        ("model: {name: gat, heads: 3}", "3 heads cannot share a width of 16"),
        ("model: {name: lightgcn, share_weights: true}", "no weights"),
        ("model: {ids: false, features: false}", "no inputs"),
        ("query: {name: history}", "Set objective.positives to 'next'"),
        ("objective: {recency: 1}", "have no time"),
        ("objective: {negatives: distant, shared: true}", "cannot share"),
        ("sampler: {restart: {adaptive: 0.5}, refresh: 5}", "Set refresh to 1"),
    ],
)
def test_a_combination_without_sense_is_refused_with_the_reason(choice, reason, settings_of):
    with pytest.raises(ValueError, match=reason):
        settings_of(choice)


def test_an_unknown_feature_is_named(settings_of, planted):
    with pytest.raises(ModelError, match=r"'genre'.*It has: year, genres"):
        Trainer(settings_of("model: {features: [genre]}"), planted, [1])


def test_without_dgl_its_choices_say_how_to_get_it(settings_of, planted, monkeypatch):
    monkeypatch.setitem(sys.modules, "dgl", None)
    with pytest.raises(ValueError, match="pip install dgl"):
        make_ready(settings_of("sampler: {name: dgl}"), [])
    with pytest.raises(ImportError, match="pip install dgl"):
        Trainer(settings_of("sampler: {name: dgl}"), planted, [1])


@pytest.mark.parametrize("layer", ["GraphConv", "SAGEConv", "GATConv", "EdgeConv", "GINConv", "AGNNConv"])
def test_each_dgl_layer_learns(layer, settings_of, fit):
    pytest.importorskip("dgl")
    settings = settings_of(f"model: {{name: dgl, layer: {layer}, layers: 1}}", epochs=1, batches=80)
    assert fit(settings)[1][-1].metrics["val_hit_at_10"] > 0.15  # chance is 0.04


def test_a_prepared_data_set_converts_to_a_dgl_heterograph(planted, tmp_path):
    pytest.importorskip("dgl")
    graph = to_dgl(prepare(DataConfig(source="synthetic"), tmp_path / "data"))
    edges = zip(*(side.tolist() for side in graph.edges(etype="interacted")), strict=True)
    assert set(edges) == set(zip(planted.train.user, planted.train.item, strict=True))
    assert graph.num_edges("interacted_by") == len(planted.train)
    genres = graph.nodes["item"].data["genres"]
    np.testing.assert_array_equal(genres[genres >= 0], planted.item_features[1].token)
    assert graph.nodes["user"].data["age"].shape == (planted.n_users, 1)


def test_the_cuda_check_passes_on_the_cpu_without_the_sweeps_libraries(pytestconfig):
    code = """
import runpy, sys
sys.modules.update(dict.fromkeys(["ray", "mlflow", "dask", "dgl", "pandas", "yaml", "typer"]))
runpy.run_module("scripts.check_cuda", run_name="__main__")
"""
    command = [sys.executable, "-c", code, "--device", "cpu", "--steps", "3"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.count("agrees")) == (0, 5), done.stderr


class Unusual(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.frozen = torch.nn.Parameter(torch.ones(width), requires_grad=False)
        self.strided = torch.nn.Parameter(torch.randn(width, width).T / width)

    def forward(self, h, block):
        return block.mean(h) @ self.strided * self.frozen


def test_frozen_and_strided_parameters_of_a_plugin_train_as_with_torch_optim(settings_of, fit, monkeypatch):
    monkeypatch.setitem(sys.modules, "unusual", SimpleNamespace(Unusual=Unusual))
    model = "model: {name: plugin, path: 'unusual:Unusual', layers: 1}"
    settings, key = settings_of(model, epochs=1, weight_decay=0.5), "network/encoder.layers.0."
    with without_kernels():
        expected = saved(fit(settings)[1])
    found, untrained = (saved(fit(each)[1]) for each in (settings, settings_of(model, learning_rate=1e-9)))
    assert_close(found, expected, atol=1e-4, rtol=0)
    assert (
        found[key + "frozen"].eq(1).all()
        and (found[key + "strided"] - untrained[key + "strided"]).abs().max() > 0.02
    )
    assert [revision.number for revision in revisions_of(settings, {})] == [2]
