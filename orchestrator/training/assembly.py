"""Build a trial's parts from its settings and data."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse

from data_pipeline.dataset import Dataset, Feature, Tokens
from models.config import EncoderConfig
from models.encoder import Encoder
from models.inputs import Bags, Inputs
from models.network import Network
from orchestrator.training.settings import TrialSettings
from sampling.batches import Batches
from sampling.graph import Interactions
from sampling.neighborhoods import Sampler
from sampling.streams import Stream, generator


def interactions(data: Dataset) -> Interactions:
    """All that training may see of the events."""
    return Interactions(data.n_users, data.n_items, data.train.user, data.train.item, data.repeats)


def budget(settings: TrialSettings, events: int) -> tuple[int, int]:
    """Steps in an epoch and pairs in a step."""
    size, steps = settings.train.batch_size, settings.train.batches
    if size == "auto":
        size = min(max(events // 250, 128), 4096)
    return min(-(-events // size), 2000) if steps == "auto" else steps, size


def make_batches(settings: TrialSettings, model: EncoderConfig, events: Interactions) -> Batches:
    sampler = settings.sampler.build(events) if model.depth else Sampler(np.zeros(events.n_items, np.float32))
    size = budget(settings, len(events.item))[1]
    shape = {"size": size, "window": settings.query.window, "layers": model.depth}
    return Batches(settings.objective, events, sampler, drop_edge=model.drop_edge, **shape)


def input_columns(
    model: EncoderConfig, features: Sequence[Feature], ids: sparse.csr_array, degree: np.ndarray
) -> list[sparse.csr_array]:
    """One kind of node's inputs, each as a `[nodes, table rows]` matrix."""
    columns = [ids if model.ids else ids[:, :0]]
    for feature in features:
        if model.features is True or feature.name in (model.features or ()):
            if isinstance(feature, Tokens):
                count = np.diff(feature.start)
                parts = np.repeat(1 / count.clip(1), count), feature.token, feature.start
                columns.append(sparse.csr_array(parts, shape=(len(count), feature.size)))
            else:
                columns.append(sparse.csr_array(feature.values))
    return [*columns, sparse.csr_array(np.log1p(degree)[:, None] / 10)] if model.degree else columns


def make_bags(settings: TrialSettings, model: EncoderConfig, data: Dataset, events: Interactions) -> Bags:
    known = [feature.name for feature in (*data.item_features, *data.user_features)]
    for name in () if isinstance(model.features, bool) else model.features:
        if name not in known:
            listed = ", ".join(known) or "none"
            raise ValueError(f"model.features names '{name}', which the data lacks. It has: {listed}.")
    kinds = [(data.item_features, events.item_count)]
    if model.depth and settings.sampler.with_users:
        kinds.append((data.user_features, np.diff(events.user_start)))
    bags = Bags.of(*(input_columns(model, f, sparse.eye_array(len(n), format="csr"), n) for f, n in kinds))
    if not sum(bags.sizes):
        raise ValueError("the model has no inputs, as the data has no side columns. Turn on model.ids.")
    return bags


def make_network(
    settings: TrialSettings, model: EncoderConfig, bags: Bags, expected: np.ndarray, seed: int
) -> Network:
    """Inputs, layers and query each start from their own numbers, whatever the others are."""
    seeds = generator(seed, Stream.WEIGHTS).integers(2**63, size=3).tolist()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seeds[0])
        inputs = Inputs(bags, model.hidden)
        torch.default_generator.manual_seed(seeds[1])
        encoder = Encoder(model, inputs, settings.relations)
        torch.default_generator.manual_seed(seeds[2])
        query = settings.query.build(model.hidden)
    return Network(encoder, query, settings.objective, torch.from_numpy(expected).log().float())
