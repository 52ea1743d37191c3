import torch
from torch import Tensor, nn

from models.graph.block import Block, Dense


class SAGELayer(nn.Module):
    """Hamilton et al., 2017; thesis 3.15 to 3.17: h'_v = W [h_v ‖ pool(h_u)] + b.

    The pool is the mean, the maximum of ReLU(P h_u + p), or an LSTM's last state. It is 0 without neighbours.
    """

    def __init__(self, width: int, aggregator: str) -> None:
        super().__init__()
        self.update = Dense(2 * width, width)
        self.pool = Dense(width, width, relu=True) if aggregator == "max" else None
        self.lstm = nn.LSTM(width, width) if aggregator == "lstm" else None

    def forward(self, h: Tensor, block: Block) -> Tensor:
        if self.pool:
            joined = torch.cat(
                [block.own(h), block.ops.largest(self.pool(h, block.sources), block.hop)], dim=1
            )
        elif self.lstm:
            joined = torch.cat([block.own(h), _last_state(self.lstm, h, block)], dim=1)
        else:
            joined = block.join(h, h)
        return self.update(joined, block.targets)


def _last_state(lstm: nn.LSTM, h: Tensor, block: Block) -> Tensor:
    """Reads the neighbours in the sampler's order: random for `uniform`, by visits for `walk`."""
    start = torch.as_tensor(block.hop.start).long()
    source, count = block.edges()[0], start.diff()
    if not len(source):
        return h.new_zeros(len(count), h.shape[1])
    edge = (start[:-1] + torch.arange(block.hop.widest, device=h.device)[:, None]).clamp(max=len(source) - 1)
    states, _ = lstm(h.index_select(0, source[edge].ravel()).unflatten(0, edge.shape))
    last = (count - 1).clamp(min=0)[None, :, None].expand(1, -1, h.shape[1])
    return states.gather(0, last)[0] * (count > 0)[:, None]
