import numpy as np
from torch import nn


class GatedLayer(nn.Module):
    def __init__(self, width, bias=True):
        super().__init__()
        self.gate = nn.Linear(width, width, bias)

    def forward(self, h, block):
        own = block.own(h)
        return own + self.gate(own).sigmoid() * block.mean(h)


class FollowerSampler:
    def __init__(self, events, neighbors=5):
        self.graph, self.neighbors_each = events.transitions(), neighbors

    def neighbors(self, items, rng):
        degree = self.graph.degree[items, None]
        picks = self.graph.start[items, None] + rng.random((len(items), self.neighbors_each)) * degree
        node = self.graph.neighbor.take(picks.astype(int), mode="clip")
        return node, np.broadcast_to((degree > 0) / self.neighbors_each, node.shape)
