from torch import Tensor, nn

from models.graph.block import Block, Dense


class GCNLayer(nn.Module):
    """Kipf and Welling, 2017; thesis 3.10. Without `dense` it is a step of SGC (Wu et al., 2019).

    H' = Â H W + b, where Â is D^-½ (A + I) D^-½ if `symmetric`, and else D^-1 (A + I), for the degrees
    D of A + I. A sample stands for the whole neighbourhood, so it is scaled by the whole degree.
    """

    def __init__(self, width: int, symmetric: bool, dense: bool = True) -> None:
        super().__init__()
        self.symmetric = symmetric
        self.update = Dense(width, width) if dense else None

    def forward(self, h: Tensor, block: Block) -> Tensor:
        share = 1 / (block.degree + 1)
        sending = share**0.5 if self.symmetric else share * 0 + 1
        pooled = block.propagate(h, sending=sending, receiving=block.degree * share / sending, keeping=share)
        return self.update(pooled, block.targets) if self.update else pooled
