import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from models.graph import losses
from models.sections import HistoryConfig
from orchestrator.training.settings import TrialSettings
from orchestrator.training.trainer import Trainer


def test_losses_equal_values_worked_out_on_paper():
    positive, negative = torch.tensor([[2.0]]), torch.tensor([[0.0, 1.5]])
    assert losses.margin(positive, negative, 1.0) == 0.5
    assert losses.difference(positive, negative) == -2.5
    expected = math.log((1 + math.exp(-2)) * 2 * (1 + math.exp(1.5)))
    assert losses.cross_entropy(positive, negative).item() == pytest.approx(expected)
    expected = -math.log(math.exp(2) / (math.exp(2) + 1 + math.exp(1.5)))
    assert losses.softmax(positive, negative).item() == pytest.approx(expected)


def softmax_stack(data, count):
    objective = {"loss": "softmax", "negatives": "popular", "shared": True, "count": count}
    settings = TrialSettings(
        model={"name": "none", "target_ids": True}, objective=objective, train={"batches": 30}
    )
    stack = Trainer(settings, data, [1]).learner
    torch.manual_seed(0)
    torch.nn.init.normal_(stack.network.as_target, std=0.5)
    return stack


def test_sampled_softmax_over_all_items_is_cross_entropy(planted):
    stack = softmax_stack(planted, 10_000)
    network, batch = stack.network, next(stack.epoch_batches(1))
    items, extra = network.encoder(batch.items, []), network.as_target[batch.items.nodes.astype(int)]
    logits = items[batch.history[:, 0].astype(int)] @ (items + extra[:, :-1]).T + extra[:, -1]
    expected = functional.cross_entropy(logits, torch.from_numpy(batch.candidates[:, 0]).long())
    found = network(batch).mean()
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(loss, network.as_target) for loss in (found, expected)))
    assert_close(network(batch, torch.bfloat16).mean(), expected, atol=0.02, rtol=0)


def test_the_log_q_correction_makes_a_sample_estimate_the_full_loss(planted):
    stacks = softmax_stack(planted, 40), softmax_stack(planted, 10_000)
    assert_close(
        *(torch.cat([s.network(b) for b in s.epoch_batches(1)]).mean() for s in stacks), atol=0.05, rtol=0
    )


@pytest.mark.parametrize("layer", ["mean", "lstm", "attention"])
def test_a_query_reads_the_past_and_never_the_future(layer):
    torch.manual_seed(0)
    query, history = HistoryConfig(layers=(layer,)).build(7).eval(), torch.randn(2, 6, 7)
    assert_close(query(history)[:, :4], query(history[:, :4]))
    assert not torch.allclose(query(history)[:, -1], query(history[:, 1:])[:, -1])
