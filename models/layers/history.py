"""Queries that read a user's recent history. All layers take and give `[rows, length, width]`, and what
they give at a place depends only on that place and those before it."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.ops.dropout import dropout
from models.sections import HistoryConfig


def _ages(x: Tensor) -> Tensor:
    """How far each column's place lies before each row's."""
    place = torch.arange(x.shape[1], device=x.device)
    return place[:, None] - place


class DecayedMeans(nn.Module):
    """Means of the history that forget at several rates."""

    DECAYS = 0.0, 0.5, 0.8, 0.95

    def __init__(self, width: int) -> None:
        super().__init__()
        self.out = nn.Linear(len(self.DECAYS) * width, width)

    def forward(self, x: Tensor) -> Tensor:
        weight = torch.stack([(decay ** _ages(x).abs()).tril() for decay in self.DECAYS], dim=1)
        weight = weight / weight.sum(dim=2, keepdim=True)
        return self.out((weight.flatten(0, 1).to(x.dtype) @ x).view(*x.shape[:2], -1))


class Recurrence(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm, self.out = nn.LSTM(width, width, batch_first=True), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.lstm(x)[0])


class Attention(nn.Module):
    """Self-attention with one far-sighted and one near-sighted head (ALiBi; Press et al., 2022)."""

    SLOPES = 0.02, 0.2

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = len(self.SLOPES) * -(-width // len(self.SLOPES))
        self.project, self.out = nn.Linear(width, 3 * inner), nn.Linear(inner, width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, len(self.SLOPES), -1)).permute(2, 0, 3, 1, 4)
        ages = _ages(x)
        penalty = torch.stack([-slope * ages for slope in self.SLOPES]).masked_fill(ages < 0, -torch.inf)
        # Written out, since the fused version's CPU gradient is slower on histories this short.
        shares = (query @ key.mT * key.shape[-1] ** -0.5 + penalty.to(x.dtype)).softmax(dim=-1)
        return self.out((shares @ value).transpose(1, 2).flatten(2))


class GatedDense(nn.Module):
    """SwiGLU (Shazeer, 2020), for each place alone."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.value, self.out = (nn.Linear(width, width) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        return self.out(functional.silu(self.gate(x)) * self.value(x))


MIXERS = {"mean": DecayedMeans, "lstm": Recurrence, "attention": Attention}


class HistoryQuery(nn.Module):
    """Residual layers over the history's item vectors: each one mixes places, then works on each alone."""

    def __init__(self, config: HistoryConfig, width: int) -> None:
        super().__init__()
        self.dropout, self.inner_dropout = config.dropout, config.inner_dropout
        parts = [kind(width) for name in config.layers for kind in (MIXERS[name], GatedDense)]
        self.layers = nn.ModuleList(nn.Sequential(nn.LayerNorm(width), part) for part in parts)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        x = (dropout(x, self.dropout, self.training) * x.shape[-1] ** 0.5).to(dtype)
        with torch.autocast(x.device.type, dtype) if dtype != torch.float32 else nullcontext():
            for layer in self.layers:
                x = x + dropout(layer(x), self.inner_dropout, self.training)
        return self.norm(x.float())
