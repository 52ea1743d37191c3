"""A prepared data set as a DGL heterograph, for users' own DGL code."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from data_pipeline.dataset import Feature, Numbers
from data_pipeline.load import load
from orchestrator.evaluation.timelines import training_data
from sampling.samplers.dgl import heterograph


def to_dgl(path: str | Path) -> Any:
    """The training events, with each side column as node data: numbers, or tokens padded with −1."""
    data = load(path)
    graph = heterograph(training_data(data).events)
    for kind, features in ("user", data.user_features), ("item", data.item_features):
        for feature in features:
            graph.nodes[kind].data[feature.name] = torch.tensor(_table(feature))
    return graph


def _table(feature: Feature) -> np.ndarray:
    if isinstance(feature, Numbers):
        return feature.values
    count = np.diff(feature.start)
    table = np.full((len(count), count.max()), -1)
    table[np.arange(count.max()) < count[:, None]] = feature.token
    return table
