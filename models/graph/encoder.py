"""From inputs, through any kind of layer, to item vectors."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from models.graph.block import Block, Dense
from models.graph.config import EncoderConfig
from models.graph.inputs import Inputs
from models.ops import ops_for
from models.ops.dropout import dropout
from sampling.neighborhoods import Hop, Level, Sampler, Step

NODES_PER_BLOCK = 4096
FROM_INPUT = "input", "gated"


class Encoder(nn.Module):
    def __init__(self, config: EncoderConfig, inputs: Inputs, relations: int) -> None:
        super().__init__()
        self.config, self.inputs = config, inputs
        width, distinct = config.hidden, min(config.depth, 1) if config.share_weights else config.depth
        self.layers = nn.ModuleList(
            config.build(relations, last=i == config.depth - 1) for i in range(distinct)
        )
        self.jump = Dense((config.depth + 1) * width, width) if config.jumping == "concat" else None
        self.head = nn.ModuleList(
            [Dense(width, width, relu=True), Dense(width, width)] if config.head else []
        )
        self.gate = nn.Parameter(torch.zeros(width)) if config.skip == "gated" and config.depth else None

    def forward(self, items: Level, hops: Sequence[Hop]) -> Tensor:
        """Vectors for a batch's items, from the hops that a sampler expanded them to."""
        h = self.inputs(hops[0].sources if hops else items)
        states = [h]
        for depth, hop in enumerate(hops):
            h = self._layer(depth, h, Block(hop))
            states.append(h)
        if not hops:
            return self._output([dropout(h, self.config.dropout, self.training)], items)
        rows, take = hops[-1].own, ops_for(items.nodes).take
        for depth in reversed(range(len(hops))):
            if self.config.jumping != "none" or (depth == 0 and self.config.skip in FROM_INPUT):
                states[depth] = take(states[depth], rows)
            if depth:
                rows = hops[depth - 1].own[rows]
        return self._output(states, items)

    @torch.no_grad()
    def all_items(self, sampler: Sampler, step: Step, place: Callable[[Any], Any]) -> Tensor:
        """`[seeds, items, width]` for `step.batch`, which holds every item for each seed.

        Each node is computed once in each layer. `place` moves arrays to the model's device.
        """
        seeds, n_nodes, depth = len(step.batch.bounds) - 1, len(sampler.degree), self.config.depth
        n_items = len(step.batch.nodes) // seeds
        h = self.inputs(place(Level.repeated(np.arange(n_nodes), seeds))).unflatten(0, (seeds, -1))
        if not depth:
            return self._output([h[:, :n_items].flatten(0, 1)], place(step.batch)).unflatten(0, (seeds, -1))
        states = [h]
        for layer in reversed(range(depth)):
            needed = n_nodes if layer else n_items
            out = h.new_empty(seeds, needed, h.shape[2])
            for nodes in np.array_split(np.arange(needed), -(-needed // NODES_PER_BLOCK)):
                targets, own = Level.repeated(nodes, seeds), slice(nodes[0], nodes[-1] + 1)
                edges = sampler.neighbors_at_inference(targets, step, layer, self.config.any_size)
                hop = sampler.connect(targets, edges, sampler.degree)
                hop, rows = place(
                    (hop, (hop.sources.seed_of_row() * n_nodes + hop.sources.nodes).astype(np.uint32))
                )
                part = self._layer(depth - 1 - layer, ops_for(rows).take(h.flatten(0, 1), rows), Block(hop))
                if not layer:
                    part = self._output([*(each[:, own].flatten(0, 1) for each in states), part], hop.targets)
                out[:, own] = part.unflatten(0, (seeds, -1))
            states.append(h := out)
        return h

    def _layer(self, depth: int, h: Tensor, block: Block) -> Tensor:
        config = self.config
        given = dropout(h, config.dropout, self.training)
        out = self.layers[depth % len(self.layers)](given, block)
        if config.relu_between and depth < config.depth - 1:
            out = out.relu()
        return out + block.own(h) if config.skip == "residual" else out

    def _output(self, states: list[Tensor], items: Level) -> Tensor:
        """`states` holds the items' inputs and their rows after each layer."""
        out = states[-1]
        if self.jump:
            out = self.jump(torch.cat(states, dim=1), items)
        elif self.config.jumping == "mean":
            out = reduce(add, states) * (1 / len(states))
        elif self.config.jumping == "max":
            out = reduce(torch.maximum, states)
        for dense in self.head:
            out = dense(out, items)
        if self.gate is not None:
            out = out * self.gate
        return out + states[0] if self.config.skip in FROM_INPUT and out is not states[0] else out
