"""The few operations that layers are made of.

`torch_ops` defines them in PyTorch, for any device. `numba.functions` has the same as Numba kernels, because
on rows this narrow PyTorch's gathers, scatters and their gradients take several times as long.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType

import numpy as np

from models.ops import torch_ops
from models.ops.numba import functions

_KERNELS = ContextVar("kernels", default=True)


def ops_for(index: object) -> ModuleType:
    """Index arrays are NumPy's until `torch_ops.upload` has put them on a device."""
    return functions if type(index) is np.ndarray else torch_ops


def has_kernels(device: str) -> bool:
    return device == "cpu" and _KERNELS.get()


@contextmanager
def without_kernels() -> Iterator[None]:
    """A learner that is built in this block runs the GPU's code on the CPU, to check it."""
    before = _KERNELS.set(False)
    try:
        yield
    finally:
        _KERNELS.reset(before)
