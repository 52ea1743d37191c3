"""A trainable recommender: encoder, query and item bias, and the loss that they give on a batch."""

import math

import torch
from torch import Tensor, nn

from models import losses
from models.config import ObjectiveConfig
from models.encoder import Encoder
from models.ops import ops_for
from sampling.batches import Batch


class Network(nn.Module):
    """To stack seeds, concatenate their parameters along the first axis."""

    log_chance: Tensor

    def __init__(
        self, encoder: Encoder, query: nn.Module, objective: ObjectiveConfig, log_chance: Tensor
    ) -> None:
        """`log_chance` is the log-probability that a drawn negative is each item."""
        super().__init__()
        self.encoder, self.query, self.objective = encoder, query, objective
        self.item_bias = nn.Parameter(torch.zeros(len(log_chance))) if encoder.config.item_bias else None
        self.register_buffer("log_chance", log_chance, persistent=False)

    def forward(self, batch: Batch, mixed: bool = False) -> Tensor:
        """Each pair's loss. `mixed` runs the query and the shared scores in bfloat16."""
        ops = ops_for(batch.history)
        items = self.encoder(batch.items, batch.hops)
        queries = ops.take(items, batch.history.ravel())
        if not isinstance(self.query, nn.Identity):
            with torch.autocast(items.device.type, torch.bfloat16) if mixed else torch.enable_grad():
                queries = self.query(queries.unflatten(0, batch.history.shape)).flatten(0, 1).float()
        if batch.position is not None:
            queries = ops.take(queries, batch.position)
        scores = ops.scores(queries, items, batch.candidates)
        candidates = batch.candidates
        if len(batch.shared):
            scores = torch.cat([scores, queries @ ops.take(items, batch.shared).T], dim=1)
        if self.item_bias is not None or self.objective.loss == "softmax":
            ids, own, shared = (
                torch.as_tensor(x).long() for x in (batch.items.nodes, candidates, batch.shared)
            )
            ids = ids[torch.cat([own, shared.expand(len(own), -1)], dim=1)]
            if self.item_bias is not None:
                scores = scores + self.item_bias[ids]
        positive, negative = scores.split([1, scores.shape[1] - 1], dim=1)
        match self.objective.loss:
            case "margin":
                return losses.margin(positive, negative, self.objective.margin)
            case "softmax":
                negative = negative - self.log_chance[ids[:, 1:]] - math.log(self.objective.count)
                return losses.softmax(positive, negative.masked_fill(ids[:, 1:] == ids[:, :1], -1e4))
        return getattr(losses, self.objective.loss)(positive, negative)
