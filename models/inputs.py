"""A node's input: the sum of its embedded id and side columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from models.ops import ops_for, portable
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
        if ops is portable and self._uploaded is None:
            self._uploaded = portable.upload(self.bags, self.table.device)
        return ops.embed(self.table, level, self._uploaded if ops is portable else self.bags)
