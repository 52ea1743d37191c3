"""Random numbers as pure functions of a key and a counter.

Nothing holds state, so a draw never depends on what ran before it, and a checkpoint needs only the epoch.
"""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numba import njit, uint64
from numpy.typing import NDArray

Keys = NDArray[np.uint64]


class Stream(IntEnum):
    """Separate streams keep two variants with one seed alike in all that they do not change."""

    WEIGHTS = 1
    POSITIVES = 2
    NEGATIVES = 3
    NEIGHBORS = 4
    DROPOUT = 5
    INFERENCE = 6
    HARD = 7


def generator(seed: int, stream: Stream, epoch: int = 0) -> np.random.Generator:
    return np.random.default_rng([stream, epoch, seed % 2**64])


def keys(seeds: Sequence[int], stream: Stream, epoch: int, shape: tuple[int, ...] = ()) -> Keys:
    """Keys for `draw`, `[*shape, seeds]`."""
    each = [generator(seed, stream, epoch).integers(2**64, size=shape, dtype=np.uint64) for seed in seeds]
    return np.stack(each, axis=-1)


@njit(inline="always")
def draw(key: int, counter: int) -> int:
    """Number `counter` of the SplitMix64 sequence that starts at `key`."""
    z = uint64(key) + uint64(counter) * uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return z ^ (z >> uint64(31))


@njit(inline="always")
def below(bits: int, limit: int) -> int:
    """Map the low 32 of `bits` to `range(limit)`."""
    return ((uint64(bits) & uint64(0xFFFFFFFF)) * uint64(limit)) >> uint64(32)


@njit(inline="always")
def fraction(bits: int) -> float:
    """Map `bits` to [0, 1)."""
    return (uint64(bits) >> uint64(11)) * 2.0**-53
