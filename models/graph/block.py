"""What a layer sees: rows of `[sources, width]` come in, and rows of `[targets, width]` go out."""

from typing import Any

import torch
from torch import Tensor, nn

from models.ops import ops_for, torch_ops
from sampling.neighborhoods import Hop, Level


class Block:
    """One layer's neighbourhoods, with the ways to pool over them."""

    def __init__(self, hop: Hop) -> None:
        self.hop, self.ops = hop, ops_for(hop.own)
        self.sources, self.targets = hop.sources, hop.targets
        self.degree: Any = hop.degree
        """Size of each source's whole neighbourhood, as an array or tensor."""

    def own(self, h: Tensor) -> Tensor:
        """Each target's own row."""
        return self.ops.take(h, self.hop.own)

    def mean(self, h: Tensor) -> Tensor:
        """The neighbours' rows, summed by the sampler's weights; 0 for a target without neighbours."""
        zeros = self.degree * 0
        return self.propagate(h, sending=zeros + 1, receiving=zeros + 1, keeping=zeros)

    def join(self, h: Tensor, messages: Tensor) -> Tensor:
        """`own(h)` beside `mean(messages)`, in one pass."""
        return self.ops.join(h, messages, self.hop)

    def propagate(self, h: Tensor, *, sending: Any, receiving: Any, keeping: Any) -> Tensor:
        """`receiving · mean(sending · h) + keeping · own(h)`, for factors computed from `degree`."""
        return self.ops.propagate(h, self.hop, (sending, receiving, keeping))

    def edges(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each edge's source row, target row and weight, sorted by target."""
        start, source = (torch.as_tensor(index).long() for index in (self.hop.start, self.hop.source))
        return source, torch_ops.target_of_edge(start, len(source)), torch.as_tensor(self.hop.weight)


class Dense(nn.Module):
    """A linear layer with its own weights for each stacked seed. The matrix's last row is the bias."""

    def __init__(self, inputs: int, outputs: int, relu: bool = False) -> None:
        super().__init__()
        matrix = torch.zeros(1, inputs + 1, outputs)
        nn.init.xavier_uniform_(matrix[0, :-1], gain=2**0.5)
        self.matrix, self.relu = nn.Parameter(matrix), relu

    def forward(self, x: Tensor, rows: Level) -> Tensor:
        return ops_for(rows.nodes).linear(x, self.matrix, rows, self.relu)
