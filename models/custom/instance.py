"""One object of a user's class: how it is built, called, saved and loaded."""

import inspect
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from models.base import ModelError, Tensors, prefixed, section
from models.custom.config import CustomConfig
from models.custom.packing import pack, unpack
from models.data import TrainingData
from sampling.rng import Stream, generator


@dataclass
class Instance:
    config: CustomConfig
    data: TrainingData
    seed: int
    device: str
    model: Any = None

    @classmethod
    def build(cls, config: CustomConfig, data: TrainingData, seed: int, device: str) -> Self:
        self, kind = cls(config, data, seed, device), config.resolve()
        signature, first = inspect.signature(kind), () if config.method == "fit" else (data,)
        offered = {"seed": seed, "device": device}
        options = {name: offered[name] for name in offered.keys() & signature.parameters} | config.arguments()
        try:
            signature.bind(*first, **options)
        except TypeError as error:
            call = f"{kind.__name__}({'data, ' * len(first)}**options)"
            raise self.fault("__init__", f"{error}. It is built as {call}: check model.options.") from None
        with self.drawing(Stream.WEIGHTS):
            self.model = kind(*first, **options)
        if self.is_module:
            self.model.to(device)
        return self

    @classmethod
    def load(cls, config: CustomConfig, data: TrainingData, weights: Tensors, device: str) -> Self:
        seed, saved = int(weights["seed"]), unpack(section(weights, "model/"), data)
        if not _has_state(config):
            return cls(config, data, seed, device, saved["object"])
        self = cls.build(config, data, seed, device)
        self.model.load_state_dict(saved)
        return self

    def weights(self) -> Tensors:
        state = self.model.state_dict() if _has_state(self.config) else {"object": self.model}
        return prefixed("model/", self.packed(state)) | {"seed": torch.tensor(self.seed)}

    def packed(self, state: dict[str, Any]) -> Tensors:
        try:
            return pack(state, self.data)
        except Exception as error:  # What cannot be pickled says so in a way of its own.
            raise ModelError(
                f"{self.config.path} cannot be saved: {error}. Keep only arrays and plain values in it, or "
                "give it __getstate__ and __setstate__."
            ) from error

    @property
    def is_module(self) -> bool:
        return isinstance(self.model, nn.Module)

    def set_training(self, training: bool) -> None:
        if self.is_module:
            self.model.train(training)

    @contextmanager
    def drawing(self, stream: Stream, number: int = 0) -> Iterator[None]:
        """Seeds the global generators of Python, NumPy and PyTorch, and puts them back afterwards."""
        key, cuda = int(generator(self.seed, stream, number).integers(2**32)), self.device.startswith("cuda")
        before = random.getstate(), np.random.get_state()
        with torch.random.fork_rng([self.device] if cuda else []):
            for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
                seed(key)
            if cuda:
                torch.cuda.manual_seed(key)
            try:
                yield
            finally:
                random.setstate(before[0])
                np.random.set_state(before[1])

    def fault(self, method: str, problem: str) -> ModelError:
        """An error in what a method took or gave, which no traceback would show."""
        kind = self.config.resolve()
        code = getattr(inspect.unwrap(getattr(kind, method)), "__code__", None)
        own = code and method in {
            name for base in kind.__mro__ if base is not nn.Module for name in vars(base)
        }
        place = f"{code.co_filename}, line {code.co_firstlineno}: " if code and own else ""
        return ModelError(f"{place}{kind.__name__}.{method} {problem}")


def _has_state(config: CustomConfig) -> bool:
    """What `fit` makes, the constructor cannot make again for `load_state_dict` to fill."""
    return config.method != "fit" and config.has("state_dict", "load_state_dict")
