"""Queries that read a user's recent history."""

import torch
from torch import Tensor, nn

from models.config import HistoryConfig

DECAYS = (0.0, 0.5, 0.8, 0.95)


class DecayedMeans(nn.Module):
    """Means of the history that forget at several rates, side by side."""

    def forward(self, x: Tensor) -> Tensor:
        place = torch.arange(x.shape[1], device=x.device)
        age = (place[:, None] - place).clamp(min=0)
        weight = torch.stack([(decay**age).tril() for decay in DECAYS], dim=1)
        weight = weight / weight.sum(dim=2, keepdim=True)
        return (weight.flatten(0, 1).to(x.dtype) @ x).view(*x.shape[:2], -1)


class HistoryQuery(nn.Module):
    """`[rows, length, width]` item vectors give a query at each place, from that item and those before it."""

    def __init__(self, config: HistoryConfig, width: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout(config.dropout)
        self.lstm = nn.LSTM(width, width, batch_first=True) if config.name == "lstm" else None
        self.means = DecayedMeans()
        inputs = width if self.lstm else width * len(DECAYS)
        self.out = nn.Sequential(nn.Linear(inputs, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        x = self.dropout(x)
        return x + self.out(self.lstm(x)[0] if self.lstm else self.means(x))
