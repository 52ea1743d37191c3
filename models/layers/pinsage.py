from torch import Tensor, nn

from models.graph.block import Block, Dense


class PinSAGELayer(nn.Module):
    """Ying et al., 2018; thesis 3.27 to 3.29.

    h'_v = normalize(ReLU(W [h_v ‖ Σ_u α_vu ReLU(Q h_u + q)] + w)), where α is u's share of the visits.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.message = Dense(width, width, relu=True)
        self.update = Dense(2 * width, width, relu=True)

    def forward(self, h: Tensor, block: Block) -> Tensor:
        joined = block.join(h, self.message(h, block.sources))
        return block.ops.normalize(self.update(joined, block.targets))
