"""What every layer, sampler and training method must do."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from models.ops import without_kernels
from orchestrator.evaluation.evaluator import Evaluator
from orchestrator.evaluation.timelines import training_data
from orchestrator.training.records import Epoch
from orchestrator.training.trainer import Trainer

RELATIONS = "sampler: {relations: [cointeracted, next, previous]}"
NEXT = "objective: {positives: next, negatives: popular, shared: true, count: 64, loss: softmax}"
CHOICES = [
    "model: {name: pinsage}",
    "model: {name: gcn}",
    "model: {name: gcn, norm: mean}, sampler: {name: full}",
    "model: {name: gcn}, sampler: {name: walk}",
    "model: {name: gcn}, sampler: {name: fastgcn, nodes: 200}",
    "model: {name: gcn}, sampler: {name: ladies, nodes: 100}",
    "model: {name: sage}",
    "model: {name: sage}, sampler: {name: saint, nodes: 200}",
    "model: {name: sage, aggregator: max}",
    "model: {name: sage, aggregator: lstm, layers: 1}, sampler: {neighbors: 3}",
    "model: {name: gat}",
    "model: {name: gat, combine: mean, heads: 2}, sampler: {name: cluster, clusters: 4}",
    "model: {name: sgc}",
    "model: {name: lightgcn}",
    f"model: {{name: rgcn}}, {RELATIONS}",
    "model: {name: none}",
    "model: {name: dgl, layer: GATv2Conv, options: {num_heads: 2}}, sampler: {name: walk}",
    "sampler: {name: dgl}",
    "model: {name: plugin, path: 'my_parts:GatedLayer'}, sampler: {name: walk}",
    "sampler: {name: plugin, path: 'my_parts:FollowerSampler'}",
    "sampler: {name: uniform, neighbors: 3}",
    "sampler: {restart: {adaptive: 0.5}, walks: {threshold: 4000}, density: frontier}",
    "sampler: {select: proportional, on_restart: stop}",
    "sampler: {refresh: 3}",
    "model: {skip: residual, jumping: max, share_weights: true, degree: true, hidden: 7}",
    "model: {jumping: concat, head: true, drop_edge: 0.2, layers: 3}, train: {l1: 1.0e-5, l2: 1.0e-4}",
    "model: {dropout: 0.2, features: [genres]}, train: {max_norm: 3}",
    "objective: {negatives: distant, count: 3, hard: 1}, train: {optimizer: lazy_adam, weight_decay: 0.01}",
    "objective: {loss: cross_entropy, count: 2}, train: {optimizer: rmsprop, learning_rate: 0.003}",
    "train: {optimizer: adagrad, learning_rate: 0.05}",
    "train: {optimizer: momentum, learning_rate: 0.3, warmup: 0.1, decay: cosine}",
    "train: {optimizer: sgd, learning_rate: 1}",
    "objective: {positives: next, recency: 1, negatives: popular, count: 8, hard: 1, loss: softmax}",
    "objective: {shared: true, count: 16, hard: 1}",
    f"{NEXT}, model: {{target_ids: true, skip: gated}}",
    f"{NEXT}, query: {{name: history, layers: [mean], window: 8}}, model: {{name: gat}}",
    f"{NEXT}, query: {{name: history, window: 8}}, train: {{batch_size: 64}}",
]


@pytest.fixture(params=CHOICES)
def choice(request, monkeypatch):
    if "dgl" in request.param:
        pytest.importorskip("dgl")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "docs" / "examples")
    return request.param


@pytest.fixture(scope="module")
def with_isolated_nodes(planted):
    """Item 0 has no training event, and the last user has no event at all."""

    def kept(events, more=True):
        rows = (events.user < planted.n_users - 1) & more
        return events[rows]

    train = kept(planted.train, planted.train.item != 0)
    return replace(planted, train=train, val=kept(planted.val), test=kept(planted.test))


def figures(events):
    """All that must repeat: the curve without its times, and the saved model."""
    curve = [
        {k: v for k, v in e.values.items() if "seconds" not in k} for e in events if isinstance(e, Epoch)
    ]
    return curve, events[-1].metrics, events[-1].weights


def test_it_learns_the_planted_structure_and_its_saved_model_ranks_alike(
    choice, settings_of, fit, with_isolated_nodes
):
    data, settings = with_isolated_nodes, settings_of(choice, epochs=1, batches=120)
    outcome = fit(settings, data=data)[1][-1]
    popularity = fit(settings_of("model: {name: popularity}"), data=data)[1][-1]
    assert outcome.metrics["val_hit_at_10"] > 3 * popularity.metrics["val_hit_at_10"]
    assert not outcome.collapsed
    weights = safetensors.torch.load(outcome.weights)
    assert weights["vectors"].shape == (data.n_items, settings.model.hidden)
    assert weights["vectors"].isfinite().all()
    scorer = settings.model.scorer(settings.recipe, training_data(data), weights, "cpu")
    ranks = Evaluator(settings.evaluate, data)(scorer).ranks
    np.testing.assert_array_equal(ranks["test"], outcome.ranks["test"])


def test_a_seed_gives_the_same_figures_alone_resumed_or_stacked(
    choice, settings_of, fit, planted, checkpoint
):
    settings = settings_of(choice)
    alone = fit(settings, [2])[2]
    others = [1, 2, 3] if settings.stackable else [2]
    torch.manual_seed(99)
    trainer = Trainer(settings, planted, others)
    first = [event for event in trainer.train_epoch() if event.seed == 2]
    checkpoints = {seed: checkpoint(trainer, seed) for seed in others[-2:]}
    resumed = fit(settings, list(checkpoints), checkpoints=checkpoints)[2]
    assert figures(first + resumed) == figures(alone)
    assert figures(fit(settings, [3])[3]) != figures(alone)


def test_the_torch_operations_give_the_same_gradients_and_vectors(choice, settings_of, planted):
    found = []
    settings = settings_of(choice)
    for operations in nullcontext, without_kernels:
        with operations():
            stack = Trainer(settings, planted, [1, 2] if settings.stackable else [1]).learner
        torch.manual_seed(0)
        stack.network(next(stack.epoch_batches(2))).mean().backward()
        found.append(([weight.grad for weight in stack.network.parameters()], stack.vectors(2)))
    assert_close(*found, atol=1e-5, rtol=1e-3)


def test_a_step_stays_on_its_device_and_never_waits_for_it(choice, settings_of, planted):
    """Meta tensors hold no data, so a step fails on them if it reads a value or mixes in a CPU tensor."""
    if "name: dgl, layer" in choice:
        pytest.skip("DGL's layers run on the CPU only")
    stack = Trainer(settings_of(choice, batches=2), planted, [1], "meta").learner
    assert stack.train(2).is_meta
    assert stack.vectors(2).is_meta
