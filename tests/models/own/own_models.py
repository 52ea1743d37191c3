"""Models as users write them: one for each way to be trained."""

import numpy as np
import torch
from torch import nn


class Fitted:
    """Reads only who the user is, so any other user's scores are plainly wrong."""

    def __init__(self, rank=6, seed=0):
        self.rank, self.seed = rank, seed

    def fit(self, data):
        self.data = data
        had = data.matrix().toarray()
        jitter = np.random.default_rng(self.seed).normal(0, 1e-3, had.shape) + np.random.rand() * 1e-3
        self.basis = np.linalg.svd(had + jitter, full_matrices=False)[2][: self.rank]
        self.project = lambda rows: rows @ self.basis.T @ self.basis

    def scores(self, queries):
        return self.project(self.data.matrix()[queries.user].toarray())


class OwnLoop(nn.Module):
    """A denoising autoencoder with an optimiser, a schedule and a generator of its own."""

    def __init__(self, data, device, seed):
        super().__init__()
        self.had = torch.from_numpy(data.matrix().toarray()).to(device)
        self.net = nn.Sequential(nn.Dropout(0.3), nn.Linear(data.n_items, 8), nn.Linear(8, data.n_items))
        self.optimizer = torch.optim.Adam(self.parameters(), 0.02)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.rng = np.random.default_rng(seed)

    def train_epoch(self, epoch):
        for rows in np.array_split(self.rng.permutation(len(self.had)), 20):
            loss = -(self.net(self.had[rows]).log_softmax(dim=1) * self.had[rows]).mean()
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        self.schedule.step()
        return loss

    def scores(self, queries):
        return self.net(queries.matrix().to_dense())


class Sequential(nn.Module):
    """Reads the history, its times and a side column, and has tied, frozen and sparse tensors."""

    def __init__(self, data):
        super().__init__()
        self.items = nn.Embedding(data.n_items + 1, 16, padding_idx=data.n_items, sparse=True)
        nn.init.normal_(self.items.weight[:-1], std=0.1)
        self.same = self.items
        columns = [each.matrix().toarray() for each in data.item_features.values()]
        side = torch.tensor(np.hstack([np.ones((data.n_items, 1)), *columns])).float()
        self.register_buffer("side", side.to_sparse())
        self.describe = nn.Linear(side.shape[1], 16)
        self.scale = nn.Parameter(torch.ones(()), requires_grad=False)

    def item_vectors(self):
        return self.items.weight[:-1] + self.describe(self.side.to_dense())

    def query_vectors(self, queries):
        days = (queries.time[:, None] - queries.history_times(3)) / 86_400e9
        return self.scale * (self.items(queries.history(3)) * (1 + 1 / (1 + days))[..., None]).sum(dim=1)

    def loss(self, batch):
        return nn.functional.cross_entropy(self.query_vectors(batch) @ self.item_vectors().T, batch.item)
