from torch import Tensor, nn

from models.graph.block import Block, Dense


class RGCNLayer(nn.Module):
    """Schlichtkrull et al., 2018: h'_v = W_0 h_v + Σ_r Σ_u α_vu (W_r h_u + b_r) + b, over relations r.

    α is the sampler's weight: u's share of the visits in its relation, over the number of relations.
    """

    def __init__(self, width: int, relations: int) -> None:
        super().__init__()
        self.relations = relations
        self.messages = Dense(width, relations * width)
        self.update = Dense(width, width)

    def forward(self, h: Tensor, block: Block) -> Tensor:
        messages = self.messages(h, block.sources).view(-1, h.shape[1])
        hop = block.hop._replace(source=block.hop.source * self.relations + block.hop.relation)
        own, pooled = block.ops.join(h, messages, hop).chunk(2, dim=1)
        return self.update(own, block.targets) + pooled
