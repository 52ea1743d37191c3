"""A trainable recommender: encoder and query, and the loss that they give on a batch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from models.graph import losses
from models.graph.block import Dense
from models.graph.config import EncoderConfig
from models.graph.encoder import Encoder
from models.graph.inputs import Bags, Inputs
from models.ops import ops_for
from models.sections import ObjectiveConfig, Recipe
from sampling.pairs.batches import Batch
from sampling.rng import Stream, generator

HIDDEN = -1e4
"""The score of a negative that does not count."""


class Network(nn.Module):
    """To stack seeds, concatenate their parameters along the first axis."""

    log_expected: Tensor

    def __init__(
        self, encoder: Encoder, query: nn.Module, objective: ObjectiveConfig, log_expected: Tensor
    ) -> None:
        """`log_expected` is log q: how often each item is among a pair's drawn negatives."""
        super().__init__()
        self.encoder, self.query, self.objective = encoder, query, objective
        shape = len(log_expected), encoder.config.hidden + 1
        self.as_target = nn.Parameter(torch.zeros(shape)) if encoder.config.target_ids else None
        self.register_buffer("log_expected", log_expected, persistent=False)

    def forward(self, batch: Batch, dtype: torch.dtype = torch.float32) -> Tensor:
        """Each pair's loss. The query and the shared negatives' scores are computed in `dtype`."""
        ops = ops_for(batch.history)
        items = self.encoder(batch.items, batch.hops)
        queries = ops.take(items, batch.history.ravel())
        if not isinstance(self.query, nn.Identity):
            queries = self.query(queries.unflatten(0, batch.history.shape), dtype).flatten(0, 1)
        if self.as_target is None and not self.objective.shared and self.objective.loss != "softmax":
            scores = ops.scores(queries, items, batch.candidates)
            loss = self._loss(*scores.split([1, scores.shape[1] - 1], dim=1))
        else:
            loss = self._loss(*self._adjusted_scores(queries, items, batch, ops, dtype))
        return loss if batch.weight is None else loss * torch.as_tensor(batch.weight)

    def matrices(self) -> Iterator[Tensor]:
        """The dense layers' weights without their biases, each with a first axis for the seeds."""
        for module in self.modules():
            for weight in (each for each in module.parameters(recurse=False) if each.requires_grad):
                if isinstance(module, Dense):
                    yield weight[:, :-1]
                elif weight.ndim == 2:
                    yield weight[None]

    def _adjusted_scores(
        self, queries: Tensor, items: Tensor, batch: Batch, ops: Any, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """The positives' and the negatives' scores, with all that depends on which item a row is."""
        ids, own, shared = (
            torch.as_tensor(x).long() for x in (batch.items.nodes, batch.candidates, batch.shared)
        )
        bias = items.new_zeros(len(items))
        if self.as_target is not None:
            if self.as_target.grad is None:
                rows = self.as_target.index_select(0, ids)
            else:  # Add to the gradient that stands ready, and make no second one of its size.
                rows = functional.embedding(ids, self.as_target, sparse=True)
            offset, bias = rows.split(items.shape[1], dim=1)
            items, bias = items + offset, bias[:, 0]
        corrected = bias - self.log_expected[ids] if self.objective.loss == "softmax" else bias
        scores = ops.scores(queries, items, batch.candidates)
        positive, negative = scores[:, :1] + bias[own[:, :1]], scores[:, 1:]
        # Hard negatives are not drawn by q. They stand for themselves alone.
        drawn = 0 if len(shared) else self.objective.count
        negative = negative + torch.cat([corrected[own[:, 1 : 1 + drawn]], bias[own[:, 1 + drawn :]]], dim=1)
        negative = negative.masked_fill(own[:, 1:] == own[:, :1], HIDDEN) if self._hides else negative
        if not len(shared):
            return positive, negative
        # The bias rides along as two more columns: the product is faster than a pass over its result.
        columns = torch.column_stack([items[shared], (corrected[shared] / 2)[:, None].expand(-1, 2)])
        common = functional.pad(queries.to(dtype), (0, 2), value=1.0) @ columns.to(dtype).T
        # What is hidden has no gradient, as the losses are flat there, so autograd need not know.
        if self._hides and batch.hidden_from is not None:
            ops.hide(common.detach().unflatten(0, batch.history.shape), batch.hidden_from, HIDDEN)
        elif self._hides:
            common.detach().masked_fill_(own[:, :1] == shared, HIDDEN)
        return positive, torch.cat([negative.to(dtype), common], dim=1) if negative.shape[1] else common

    @property
    def _hides(self) -> bool:
        return self.objective.loss != "difference"

    def _loss(self, positive: Tensor, negative: Tensor) -> Tensor:
        if self.objective.loss == "margin":
            return losses.margin(positive, negative, self.objective.margin)
        return getattr(losses, self.objective.loss)(positive, negative)


def make_network(
    model: EncoderConfig, recipe: Recipe, bags: Bags, expected: np.ndarray, seed: int
) -> Network:
    """Inputs, layers and query each start from their own numbers, whatever the others are."""
    seeds = generator(seed, Stream.WEIGHTS).integers(2**63, size=3).tolist()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seeds[0])
        inputs = Inputs(bags, model.hidden)
        torch.default_generator.manual_seed(seeds[1])
        encoder = Encoder(model, inputs, recipe.sampler.n_relations)
        torch.default_generator.manual_seed(seeds[2])
        query = recipe.query.build(model.hidden)
    return Network(encoder, query, recipe.objective, torch.from_numpy(expected).log().float())
