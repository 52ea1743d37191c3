from functools import reduce

import torch
from torch import Tensor, nn

from models.graph.block import Block, Dense


class GATLayer(nn.Module):
    """Veličković et al., 2018; thesis 3.22 to 3.26.

    Each head gives Σ_u softmax(LeakyReLU(aᵀ [z_u ‖ z_v])) z_u over v's neighbours and v, for z = W h + b.
    """

    same_head: Tensor

    def __init__(self, width: int, heads: int, concat: bool) -> None:
        super().__init__()
        self.heads, self.concat = heads, concat
        each = width // heads if concat else width
        self.project = Dense(width, heads * each)
        # The two halves of a, as matrices for `linear` with a bias row of 0. Each gives a head's logit in all
        # of that head's columns, so that pooling treats every column alike.
        self.attention = nn.Parameter(torch.randn(1, 2, heads * each + 1, 1) * (2 / (heads + each)) ** 0.5)
        head = torch.arange(heads * each + 1) // each
        self.register_buffer("same_head", (head[:, None] == head[:-1]).float(), persistent=False)

    def forward(self, h: Tensor, block: Block) -> Tensor:
        z, ops = self.project(h, block.sources), block.ops
        as_sender, as_receiver = (self.attention * self.same_head).unbind(1)
        sending = ops.linear(z, as_sender, block.sources, False)
        out = ops.attend(z, sending, ops.linear(block.own(z), as_receiver, block.targets, False), block.hop)
        return out if self.concat else reduce(torch.add, out.chunk(self.heads, dim=1)) * (1 / self.heads)
