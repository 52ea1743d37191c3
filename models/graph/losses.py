"""Each pair's loss, from its positive's score `[pairs, 1]` and its negatives' `[pairs, n]`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def margin(positive: Tensor, negative: Tensor, gap: float) -> Tensor:
    """Thesis 4.14."""
    return (negative - positive + gap).relu().sum(dim=1)


def difference(positive: Tensor, negative: Tensor) -> Tensor:
    """Thesis 5.9. It has no lower bound."""
    return (negative - positive).sum(dim=1)


def cross_entropy(positive: Tensor, negative: Tensor) -> Tensor:
    """Thesis 4.13."""
    return functional.softplus(-positive[:, 0]) + functional.softplus(negative).sum(dim=1)


def softmax(positive: Tensor, negative: Tensor) -> Tensor:
    """Sampled softmax. Each negative's score must be less the log of its expected count in the sample."""
    return functional.softplus(_LogSumExp.apply(negative) - positive[:, 0])


class _LogSumExp(torch.autograd.Function):
    """`logsumexp(dim=1)` from one fused softmax, which is also its gradient. PyTorch's takes seven passes."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor) -> Tensor:
        ctx.shares = scores.softmax(dim=1)
        return scores.amax(dim=1).float() - ctx.shares.amax(dim=1).float().log()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return ctx.shares * grad[:, None].to(ctx.shares.dtype)
