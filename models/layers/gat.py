import torch
from torch import Tensor, nn

from models.block import Block, Dense


class GATLayer(nn.Module):
    """Veličković et al., 2018; thesis 3.22 to 3.26.

    Each head gives Σ_u softmax(LeakyReLU(aᵀ [z_u ‖ z_v])) z_u over v's neighbours and v, for z = W h + b.
    """

    own_head: Tensor

    def __init__(self, width: int, heads: int, concat: bool) -> None:
        super().__init__()
        self.heads, self.concat = heads, concat
        each = width // heads if concat else width
        self.project = Dense(width, heads * each)
        # As a matrix for `linear`, with a bias row of 0: each head's vector reads only that head's columns.
        self.attention = nn.Parameter(torch.randn(1, heads * each + 1, 2, 1) * (2 / (heads + each)) ** 0.5)
        own_head = torch.arange(heads * each + 1)[:, None, None] // each == torch.arange(heads)
        self.register_buffer("own_head", own_head.float(), persistent=False)

    def forward(self, h: Tensor, block: Block) -> Tensor:
        z = self.project(h, block.sources)
        logits = block.ops.linear(z, (self.attention * self.own_head).flatten(2), block.sources, False)
        out = block.ops.attend(z, logits, block.hop)
        return out if self.concat else sum(out.chunk(self.heads, dim=1)) * (1 / self.heads)
