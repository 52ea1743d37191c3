"""A node's input: the sum of its embedded id and side columns."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from models.data import Column, TrainingData
from models.graph.config import EncoderConfig
from models.ops import ops_for, torch_ops
from models.sections import Recipe
from sampling.neighborhoods import Edges, Level


class Bags(NamedTuple):
    """Which rows of the embedding table each node sums, and with what weights."""

    rows: Edges
    sizes: tuple[int, ...]
    """The table's rows for each column in turn."""

    @classmethod
    def of(cls, *kinds: Sequence[sparse.csr_array]) -> "Bags":
        """Each kind of node (items, then users) has columns of its own, as `[nodes, rows]` matrices."""
        whole = sparse.block_diag(
            [sparse.hstack(columns) for columns in kinds], format="csr", dtype=np.float32
        )
        rows = Edges(whole.indptr.astype(np.uint32), whole.indices.astype(np.uint32), whole.data)
        return cls(rows, tuple(column.shape[1] for columns in kinds for column in columns))


def input_columns(
    model: EncoderConfig, columns: Iterable[Column], ids: sparse.csr_array, degree: np.ndarray
) -> list[sparse.csr_array]:
    """One kind of node's inputs, each as a `[nodes, table rows]` matrix."""
    read = [ids if model.ids else ids[:, :0], *(c.matrix() for c in columns if model.reads_column(c.name))]
    return [*read, sparse.csr_array(np.log1p(degree)[:, None] / 10)] if model.degree else read


def make_bags(model: EncoderConfig, recipe: Recipe, data: TrainingData) -> Bags:
    kinds = [(data.item_features.values(), data.events.item_count)]
    if "user" in model.columns_read(recipe, {"item": [*data.item_features], "user": [*data.user_features]}):
        kinds.append((data.user_features.values(), np.diff(data.events.user_start)))
    return Bags.of(*(input_columns(model, c, sparse.eye_array(len(n), format="csr"), n) for c, n in kinds))


class Inputs(nn.Module):
    def __init__(self, bags: Bags, width: int) -> None:
        super().__init__()
        self.bags = bags.rows
        self._uploaded: Any = None
        # Xavier for each column apart: at the thesis's learning rate one scale for all learns far less.
        columns = [nn.init.xavier_uniform_(torch.empty(size, width)) for size in bags.sizes if size]
        self.table = nn.Parameter(torch.cat(columns)[None])

    def forward(self, level: Level) -> Tensor:
        ops = ops_for(level.nodes)
        if ops is torch_ops and self._uploaded is None:
            self._uploaded = torch_ops.upload(self.bags, self.table.device)
        return ops.embed(self.table, level, self._uploaded if ops is torch_ops else self.bags)
