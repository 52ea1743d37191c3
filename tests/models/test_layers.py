"""Layers against dense algebra and DGL, on the kernels and on the portable operations."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from models.graph import config as layers
from models.graph.block import Block
from models.ops.torch_ops import upload
from sampling.config import FullConfig, WalkConfig
from sampling.neighborhoods import Level, Step

WIDTH = 20  # one run of lanes and part of another


@pytest.fixture(params=["kernels", "portable"])
def run(request, small_graph):
    """Applies a layer to every node. Gives the layer, its input and output, and the weights as a matrix."""

    def run(config, sampler=None):
        sampler = (sampler or FullConfig()).build(small_graph)
        sampler.begin_epoch(1, 1)
        n = len(sampler.degree)
        (hop,) = sampler.expand(Step(0, np.ones((1, 1), np.uint64), Level.repeated(np.arange(n), 1)))
        block = Block(hop if request.param == "kernels" else upload(hop, torch.device("cpu")))
        torch.manual_seed(0)
        layer = config.build(sampler.relations, last=True)
        for weight in layer.parameters():
            torch.nn.init.normal_(weight, std=0.3)
        h = torch.randn(n, WIDTH, requires_grad=True)
        source, target, weight = block.edges()
        at = torch.from_numpy(hop.relation).long(), target, source
        return (
            layer,
            h,
            layer(h, block),
            torch.zeros(sampler.relations, n, n).index_put(at, weight).squeeze(0),
        )

    return run


def dense(x, module):
    return x @ module.matrix[0, :-1] + module.matrix[0, -1]


def assert_same(ours, theirs, inputs):
    """In output, and in the gradient of each input."""
    assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    pull = torch.randn_like(ours)
    gradients = (torch.autograd.grad(out, inputs, pull) for out in (ours, theirs))
    assert_close(*gradients, atol=2e-4, rtol=1e-4)


def test_pinsage_equals_equations_3_27_to_3_29(run):
    layer, h, out, alpha = run(layers.PinSAGEConfig(hidden=WIDTH), WalkConfig())
    pooled = alpha @ dense(h, layer.message).relu()
    expected = functional.normalize(dense(torch.cat([h, pooled], 1), layer.update).relu())
    assert_same(out, expected, [h, *layer.parameters()])


@pytest.mark.parametrize("norm", ["symmetric", "mean"])
def test_gcn_equals_equation_3_10(run, norm):
    layer, h, out, weight = run(layers.GCNConfig(hidden=WIDTH, norm=norm))
    looped = (weight > 0) + torch.eye(len(h))
    degree = looped.sum(1, keepdim=True)
    normalised = looped / (degree * degree.T).sqrt() if norm == "symmetric" else looped / degree
    assert_same(out, dense(normalised @ h, layer.update), [h, *layer.parameters()])


def test_lightgcn_has_no_self_loop(run):
    _, h, out, weight = run(layers.LightGCNConfig(hidden=WIDTH))
    degree = (weight > 0).sum(1, keepdim=True).clamp(min=1)
    assert_same(out, (weight > 0) / (degree * degree.T).sqrt() @ h, [h])


def test_rgcn_has_a_matrix_for_each_relation(run):
    sampler = WalkConfig(relations=("cointeracted", "next", "previous"))
    layer, h, out, alpha = run(layers.RGCNConfig(hidden=WIDTH), sampler)
    messages = dense(h, layer.messages).chunk(3, dim=1)
    expected = dense(h, layer.update) + sum(a @ m for a, m in zip(alpha, messages, strict=True))
    assert_same(out, expected, [h, *layer.parameters()])


def with_weights(conv, weights, graph, h):
    """DGL's layer, computing with our parameters so that the gradients can be compared."""
    assert weights.keys() == dict(conv.named_parameters()).keys()
    return torch.func.functional_call(conv, weights, (graph, h))


def dgl_graph(weight):
    return pytest.importorskip("dgl").graph(weight.nonzero(as_tuple=True)[::-1], num_nodes=len(weight))


def test_gcn_equals_dgl(run):
    dgl = pytest.importorskip("dgl")
    layer, h, out, weight = run(layers.GCNConfig(hidden=WIDTH))
    matrix, graph = layer.update.matrix[0], dgl_graph(weight).add_self_loop()
    theirs = with_weights(
        dgl.nn.GraphConv(WIDTH, WIDTH), {"weight": matrix[:-1], "bias": matrix[-1]}, graph, h
    )
    assert_same(out, theirs, [h, *layer.parameters()])


@pytest.mark.parametrize("aggregator", ["mean", "max", "lstm"])
def test_sage_equals_dgl(run, aggregator):
    dgl = pytest.importorskip("dgl")
    layer, h, out, weight = run(layers.SAGEConfig(hidden=WIDTH, aggregator=aggregator))
    own, pooled, bias = layer.update.matrix[0].split([WIDTH, WIDTH, 1])
    weights = {"fc_self.weight": own.T, "fc_self.bias": bias[0], "fc_neigh.weight": pooled.T}
    if layer.pool:
        weights |= {"fc_pool.weight": layer.pool.matrix[0, :-1].T, "fc_pool.bias": layer.pool.matrix[0, -1]}
    if layer.lstm:
        weights |= {f"lstm.{name}": value for name, value in layer.lstm.named_parameters()}
    conv = dgl.nn.SAGEConv(WIDTH, WIDTH, aggregator.replace("max", "pool"))
    assert_same(out, with_weights(conv, weights, dgl_graph(weight), h), [h, *layer.parameters()])


@pytest.mark.parametrize("combine", ["concat", "mean"])
def test_gat_equals_dgl(run, combine):
    dgl = pytest.importorskip("dgl")
    layer, h, out, weight = run(layers.GATConfig(hidden=WIDTH, heads=4, combine=combine))
    sender, receiver = layer.attention[0, :, :-1].reshape(2, 1, 4, -1)
    weights = {"fc.weight": layer.project.matrix[0].T, "attn_l": sender, "attn_r": receiver}
    # DGL's projection has no bias, so it gets a column of ones.
    conv = dgl.nn.GATConv(WIDTH + 1, sender.shape[-1], 4, bias=False)
    heads = with_weights(conv, weights, dgl_graph(weight).add_self_loop(), functional.pad(h, (0, 1), value=1))
    assert_same(out, heads.flatten(1) if combine == "concat" else heads.mean(1), [h, *layer.parameters()])
