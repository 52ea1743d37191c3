"""The few operations that layers are made of.

`portable` defines them in PyTorch, for any device. `cpu` has the same functions as Numba kernels, because
on rows this narrow PyTorch's gathers, scatters and their gradients take several times as long.
"""

from types import ModuleType

import numpy as np

from models.ops import cpu, portable


def ops_for(index: object) -> ModuleType:
    """Index arrays are NumPy's until `portable.upload` has put them on a device."""
    return cpu if type(index) is np.ndarray else portable
