"""Keeps, writes and reads a model's tensors without holding them twice."""

import tempfile
import weakref
from pathlib import Path

import safetensors.torch
import torch

from models.base import Tensors

FORMAT = {"format_version": "1"}
IN_MEMORY_BYTES = 64 << 20


class Snapshot:
    """Tensors as they are now. Large ones wait in a nameless file, which a kill cannot leave behind."""

    def __init__(self, tensors: Tensors, changing: bool = True) -> None:
        self._held: Tensors | None = None
        if not changing or sum(each.nbytes for each in tensors.values()) <= IN_MEMORY_BYTES:
            self._held = _copied(dict(tensors)) if changing else tensors
        else:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (open for as long as the snapshot lives)
            weakref.finalize(self, self._file.close)
            torch.save(tensors, self._file)

    def get(self) -> Tensors:
        if self._held is not None:
            return self._held
        self._file.seek(0)
        return _copied(torch.load(self._file, weights_only=True))


def read(checkpoint: Path | bytes) -> Tensors:
    """A tensor at a time, so that the file is never in memory beside its content."""
    if isinstance(checkpoint, bytes):
        return _copied(safetensors.torch.load(checkpoint))  # aligned, as those of an undisturbed run are
    with safetensors.safe_open(checkpoint, "pt") as file:
        names = file.keys()
    tensors = {}
    for name in names:
        with safetensors.safe_open(checkpoint, "pt") as file:
            tensors[name] = file.get_tensor(name).clone()
    return tensors


def serialised(tensors: Tensors) -> bytes:
    """By way of a file, as `safetensors.torch.save` holds two copies."""
    with tempfile.TemporaryDirectory() as folder:
        safetensors.torch.save_file(tensors, file := Path(folder, "weights"), FORMAT)
        return file.read_bytes()


def _copied(tensors: Tensors) -> Tensors:
    """Empties `tensors` as it goes."""
    return {name: tensors.pop(name).clone() for name in list(tensors)}
