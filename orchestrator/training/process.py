"""The device and the process-wide switches that a trial's figures and speed depend on."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from models.base import Traits

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def choose_device(traits: Traits, gpu: bool, required: bool = False) -> str:
    """`gpu` says that one may be used, and `required` that the user has asked for one."""
    if not (gpu and traits.gpu):
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    if required:
        raise RuntimeError(
            f"PyTorch {torch.__version__} cannot use this worker's GPU. "
            "Install a CUDA build of PyTorch there, or set resources.gpus to 0."
        )
    return "cpu"


@contextmanager
def set_up_for_training(device: str, threads: int) -> Iterator[None]:
    """Puts the caller's threads, arithmetic and random state back afterwards."""
    cuda, before = device.startswith("cuda"), torch.get_num_threads()
    if cuda:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
    flushed = bool(torch.tensor(1e-30) * 1e-10 == 0)
    _keep_freed_memory()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's unused moments decay into numbers that are slow to multiply
    try:
        with torch.random.fork_rng([device] if cuda else []):
            yield
    finally:
        torch.set_flush_denormal(flushed)
        torch.set_num_threads(before)


def return_freed_memory() -> None:
    """An epoch's steps are over, and what `_keep_freed_memory` held for them is wanted for evaluation."""
    if libc := _glibc():
        libc.malloc_trim(0)


@cache
def _keep_freed_memory() -> None:
    """Otherwise glibc returns a step's arrays to the system, and the next step faults each page in again."""
    if libc := _glibc():
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc" else None
