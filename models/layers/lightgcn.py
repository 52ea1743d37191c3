from torch import Tensor, nn

from models.graph.block import Block


class LightGCNLayer(nn.Module):
    """He et al., 2020: H' = D^-½ A D^-½ H, with no self-loop, weights or activation."""

    def forward(self, h: Tensor, block: Block) -> Tensor:
        root = block.degree**0.5
        return block.propagate(h, sending=1 / (root + (root == 0)), receiving=root, keeping=root * 0)
