"""Gives new items vectors from their features alone.

The encoder's output for a new item lacks what a trained one owes to its id and its neighbours, so it lies
apart from them all, and would hardly ever be recommended. It is used to find the known items that are most
alike by features, each encoded in the same way, and the new item takes the mean of their trained rows.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from data_pipeline.dataset import Dataset, Feature, Tokens
from models.config import EncoderConfig
from models.inputs import Bags
from models.scorers import VectorScorer
from orchestrator.training import assembly
from orchestrator.training.settings import TrialSettings
from orchestrator.training.stack import Tensors, section
from sampling.neighborhoods import Edges, Level, Sampler, Step
from sampling.streams import Stream, keys

DONORS = 10
DONOR_EVENTS = 5
"""An item with fewer events has learned too little to pass on."""
COSINES_PER_BLOCK = 1 << 22


class _Isolated(Sampler):
    def neighbors(self, targets: Level, step: Step, layer: int) -> Edges:
        start = np.zeros(len(targets.nodes) + 1, np.uint32)
        return Edges(start, start[:0], np.zeros(0, np.float32))


def with_new_items(
    scorer: VectorScorer,
    features: Sequence[Feature],
    settings: TrialSettings,
    weights: Tensors,
    data: Dataset,
) -> VectorScorer:
    """The new items follow the known ones, whose rows and scores stay as they are."""
    events = assembly.interactions(data).item_count
    least = min(DONOR_EVENTS, np.sort(events)[-DONORS:][0])
    donors = torch.from_numpy(np.flatnonzero(events >= max(least, 1)))
    known = _by_features(data.item_features, settings, weights, data.n_items)[0][donors]
    new, described = _by_features(features, settings, weights, data.n_items)
    blocks = new.split(max(1, COSINES_PER_BLOCK // len(known)))
    nearest = torch.cat([(block @ known.T).topk(min(DONORS, len(known))).indices for block in blocks])

    def extended(rows: Tensor) -> Tensor:
        means = functional.embedding_bag(donors[nearest], rows, mode="mean")
        return torch.cat([rows, means.where(described[:, None], rows[donors].mean(dim=0))])

    # A mean of targets scores the mean of their scores. The distance to a mean vector would flatter it.
    return VectorScorer(extended(scorer.vectors), extended(scorer.targets), scorer.query, scorer.window)


def _by_features(
    features: Sequence[Feature], settings: TrialSettings, weights: Tensors, n_items: int
) -> tuple[Tensor, Tensor]:
    """Unit vectors of nodes that have these features, no id and no edges, and which have any input at all."""
    model, first = settings.model, features[0]
    assert isinstance(model, EncoderConfig)
    n = len(first.start) - 1 if isinstance(first, Tokens) else len(first.values)
    nothing = np.zeros(n, np.float32)
    bags = Bags.of(assembly.input_columns(model, features, sparse.csr_array((n, n_items)), nothing))
    encoder = assembly.make_network(settings, model, bags, np.ones(n_items), 0).encoder.eval()
    trained = section(weights, "network/encoder.")
    # The rows of any user inputs come after those of the items.
    encoder.load_state_dict(trained | {"inputs.table": trained["inputs.table"][:, : sum(bags.sizes)]})
    step = Step(0, keys([0], Stream.INFERENCE, 0, (model.depth,)), Level.repeated(np.arange(n), 1))
    vectors = encoder.all_items(_Isolated(nothing), step, lambda records: records)[0]
    return functional.normalize(vectors, dim=1), torch.from_numpy(np.diff(bags.rows.start) > 0)
