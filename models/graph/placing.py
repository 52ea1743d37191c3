"""Gives new items vectors from their features alone.

The encoder's output for a new item lacks what a trained one owes to its id and its neighbours, so it lies
apart from them all, and would hardly ever be recommended. It is used to find the known items that are most
alike by features, each encoded in the same way, and the new item takes the mean of their trained rows.
"""

from collections.abc import Collection

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from models.base import Tensors, section
from models.data import Column, TrainingData
from models.graph.config import EncoderConfig
from models.graph.inputs import Bags, input_columns
from models.graph.network import make_network
from models.graph.scorer import targets_of
from models.sections import Recipe
from sampling.neighborhoods import Edges, Level, Sampler, Step
from sampling.rng import Stream, keys

DONORS = 10
DONOR_EVENTS = 5
"""An item with fewer events has learned too little to pass on."""
COSINES_PER_BLOCK = 1 << 22


class _Isolated(Sampler):
    def neighbors(self, targets: Level, step: Step, layer: int) -> Edges:
        start = np.zeros(len(targets.nodes) + 1, np.uint32)
        return Edges(start, start[:0], np.zeros(0, np.float32))


def with_new_items(
    model: EncoderConfig, recipe: Recipe, data: TrainingData, weights: Tensors, columns: Collection[Column]
) -> Tensors:
    events = data.events.item_count
    least = min(DONOR_EVENTS, np.sort(events)[-DONORS:][0])
    donors = torch.from_numpy(np.flatnonzero(events >= max(least, 1)))
    known = _by_features(model, recipe, data.item_features.values(), weights, data.n_items)[0][donors]
    new, described = _by_features(model, recipe, columns, weights, data.n_items)
    blocks = new.split(max(1, COSINES_PER_BLOCK // len(known)))
    nearest = torch.cat([(block @ known.T).topk(min(DONORS, len(known))).indices for block in blocks])

    def extended(rows: Tensor) -> Tensor:
        means = functional.embedding_bag(donors[nearest], rows, mode="mean")
        return torch.cat([rows, means.where(described[:, None], rows[donors].mean(dim=0))])

    # A mean of targets scores the mean of their scores. The distance to a mean vector would flatter it.
    targets = extended(targets_of(model, recipe, weights))
    return weights | {"vectors": extended(weights["vectors"]), "targets": targets}


def _by_features(
    model: EncoderConfig, recipe: Recipe, columns: Collection[Column], weights: Tensors, n_items: int
) -> tuple[Tensor, Tensor]:
    """Unit vectors of nodes that have these features, no id and no edges, and which have any input at all."""
    n = next(iter(columns)).matrix().shape[0]
    nothing = np.zeros(n, np.float32)
    bags = Bags.of(input_columns(model, columns, sparse.csr_array((n, n_items)), nothing))
    encoder = make_network(model, recipe, bags, np.ones(n_items), 0).encoder.eval()
    trained = section(weights, "network/encoder.")
    # The rows of any user inputs come after those of the items.
    encoder.load_state_dict(trained | {"inputs.table": trained["inputs.table"][:, : sum(bags.sizes)]})
    step = Step(0, keys([0], Stream.INFERENCE, 0, (model.depth,)), Level.repeated(np.arange(n), 1))
    vectors = encoder.all_items(_Isolated(nothing), step, lambda records: records)[0]
    return functional.normalize(vectors, dim=1), torch.from_numpy(np.diff(bags.rows.start) > 0)
