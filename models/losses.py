"""Each pair's loss, from its positive's score `[pairs, 1]` and its negatives' `[pairs, n]`."""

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
    return functional.softplus(negative.logsumexp(dim=1) - positive[:, 0])
