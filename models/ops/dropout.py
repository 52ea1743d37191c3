import torch
from torch import Tensor


def dropout(x: Tensor, share: float, training: bool) -> Tensor:
    """Dropout with four decisions from each random number: on a CPU, drawing them is most of the cost."""
    if not (share and training):
        return x
    bits = x.new_empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = bits.view(torch.int16)[: x.numel()].view(x.shape) >= int(share * 2**16) - 2**15
    return x * kept.to(x.dtype).div_(1 - share)
