import numpy as np
import torch
from torch import nn
from torch.nn import functional


class SimGCL(nn.Module):
    """LightGCN with BPR, and a contrastive loss between two noisy views of each node (Yu et al., 2022)."""

    def __init__(self, data, width=64, layers=2, noise=0.1, contrast=0.01, temperature=0.2):
        super().__init__()
        self.layers, self.noise, self.contrast, self.temperature = layers, noise, contrast, temperature
        self.n_users, nodes = data.n_users, data.n_users + data.n_items
        self.table = nn.Parameter(torch.randn(nodes, width) * 0.1)
        user, item = data.matrix().nonzero()
        edges = torch.tensor(np.hstack([[user, self.n_users + item], [self.n_users + item, user]])).long()
        weight = edges[0].bincount()[edges].prod(dim=0).rsqrt()
        graph = torch.sparse_coo_tensor(edges, weight, (nodes, nodes), check_invariants=True)
        self.register_buffer("graph", graph.coalesce(), persistent=False)

    def forward(self, noise=0.0):
        h, total = self.table, 0
        for _ in range(self.layers):
            h = self.graph @ h
            h = h + noise * h.sign() * functional.normalize(torch.rand_like(h))
            total = total + h
        return total / self.layers

    def loss(self, batch):
        h, item, negative = self(), self.n_users + batch.item, self.n_users + batch.negative
        margin = (h[batch.user] * (h[item] - h[negative])).sum(dim=1)
        nodes = torch.cat([batch.user, item]).unique()
        one, other = (functional.normalize(self(self.noise)[nodes]) for _ in range(2))
        agreement = (one @ other.T / self.temperature).log_softmax(dim=1).diagonal()
        return {"bpr": functional.softplus(-margin), "contrast": -self.contrast * agreement}

    def item_vectors(self):
        return self()[self.n_users :]

    def query_vectors(self, queries):
        return self()[queries.user]
