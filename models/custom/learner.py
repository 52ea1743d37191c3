"""Trains a user's model: by its `loss` in our loop, or by its own `train_epoch` or `fit`."""

import random
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from models.base import Diverged, Learner, Scorer, Tensors, prefixed, section
from models.custom.batches import TrainingBatches
from models.custom.config import CustomConfig
from models.custom.instance import Instance
from models.custom.packing import unpack
from models.custom.scorer import scorer_of
from models.data import Queries, TrainingData
from models.optimizers import TorchOptimizer, descend
from models.sections import TrainConfig
from sampling.rng import Stream

RESUMED = Number, np.random.Generator, np.random.RandomState, random.Random, torch.Generator
"""Attributes of these types, and those with a `state_dict`, go into a checkpoint beside the weights."""
CHECKED_USERS = 8


class CustomLearner(Learner):
    def __init__(self, config: CustomConfig, train: TrainConfig, data: TrainingData, device: str) -> None:
        self.config, self.train, self.data, self.device = config, train, data, device
        self.method, self._checked = config.method, False
        steps, size = train.budget(len(data.events.item))
        self.batches = TrainingBatches(data, size, steps, device)

    def restore(self, states: Mapping[int, Tensors | None], epoch: int) -> None:
        [(seed, state)] = states.items()
        if state:
            self.instance = Instance.load(self.config, self.data, state, self.device)
        else:
            self.instance = Instance.build(self.config, self.data, seed, self.device)
        if self.method == "loss":
            self.optimizer = self._optimizer()
        helpers = self._helpers()
        for name, value in unpack(section(state or {}, "training/"), self.data).items():
            if name in helpers:
                helpers[name].load_state_dict(value)
            else:
                setattr(self.instance.model, name, value)

    def train_epoch(self, epoch: int) -> list[dict[str, float]]:
        instance = self.instance
        instance.set_training(True)
        with instance.drawing(Stream.DROPOUT, epoch):
            if self.method == "fit":
                instance.model.fit(self.data)
                return [{}]
            if self.method == "loss":
                losses = self._descend(epoch)
            elif (given := instance.model.train_epoch(epoch)) is None:
                return [{}]
            else:
                losses = self._named(given)
        return [{name: float(value.detach()) for name, value in losses.items()}]

    def weights(self, seed: int) -> Tensors:
        learned = self.instance.model.parameters() if self.instance.is_module else ()
        if any(weight.isnan().any() for weight in learned):
            raise Diverged
        weights = self.instance.weights()
        if self.method != "fit" and not self._checked:
            self._check_whole(weights)
        return weights

    def state(self, seed: int) -> Tensors:
        own = getattr(self.instance.model, "__dict__", {})
        kept = {name: value for name, value in own.items() if isinstance(value, RESUMED)}
        kept |= {name: helper.state_dict() for name, helper in self._helpers().items()}
        return self.instance.weights() | prefixed("training/", self.instance.packed(kept))

    def scorer(self, seed: int) -> Scorer | None:
        return None if self.method == "fit" else scorer_of(self.instance)

    def _descend(self, epoch: int) -> dict[str, Tensor]:
        model, steps = self.instance.model, self.batches.steps
        means: dict[str, Tensor] = {}
        for number, batch in enumerate(
            self.batches.epoch(self.instance.seed, epoch), (epoch - 1) * steps + 1
        ):
            losses = self._named(model.loss(batch))
            if not losses["loss"].requires_grad:
                raise self.instance.fault("loss", "has no gradient. Compute it from the parameters.")
            descend(
                self.train, self.optimizer, losses["loss"], self._matrices, number, self.train.epochs * steps
            )
            means |= {name: means.get(name, 0) + loss.detach() / steps for name, loss in losses.items()}
        return means

    def _named(self, given: Any) -> dict[str, Tensor]:
        """A loss, or a mapping of its parts, which are added up and each get a curve."""
        parts = given if isinstance(given, Mapping) else {"loss": given}
        if not parts or not all(
            str(name).isidentifier() and isinstance(part, Tensor | Number) for name, part in parts.items()
        ):
            problem = (
                f"gave {type(given).__name__}. Return the loss, or a dict from plain names to its parts."
            )
            raise self.instance.fault(self.method, problem)
        means = {f"loss_{name}": torch.as_tensor(part).float().mean() for name, part in parts.items()}
        return {"loss": sum(means.values(), torch.zeros(()))} | (means if parts is given else {})

    def _optimizer(self) -> TorchOptimizer:
        model = self.instance.model
        named = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        if not named:
            raise self.instance.fault("__init__", "makes no parameter to train.")
        tables = [each for each in model.modules() if isinstance(each, nn.Embedding | nn.EmbeddingBag)]
        for table in tables:
            table.sparse = False  # Most optimisers take only dense gradients.
        return TorchOptimizer(self.train, named, [table.weight for table in tables])

    def _matrices(self) -> Iterator[Tensor]:
        dense = (each.weight for each in self.instance.model.modules() if isinstance(each, nn.Linear))
        return (weight for weight in dense if weight.requires_grad)

    def _helpers(self) -> dict[str, Any]:
        """Our optimiser, and the model's own optimisers and schedules."""
        own = getattr(self.instance.model, "__dict__", {})
        helpers = {name: value for name, value in own.items() if hasattr(value, "load_state_dict")}
        return helpers | ({"our optimizer": self.optimizer.inner} if self.method == "loss" else {})

    def _check_whole(self, weights: Tensors) -> None:
        """A model that loses something when it is saved would be served worse than it was measured."""
        events, times = self.data.events, self.data.times
        user = np.flatnonzero(np.diff(events.user_start))[:CHECKED_USERS].astype(np.int32)
        first, end = events.user_start[user], events.user_start[user + 1]
        asked = Queries(
            events.n_items, events.item, first, end, user, None if times is None else times[end - 1], times
        )
        loaded = Instance.load(self.config, self.data, weights, self.device)
        before, after = (scorer_of(each).scores(asked) for each in (self.instance, loaded))
        if not np.allclose(
            before, after, rtol=1e-3, atol=1e-4 * np.abs(before[np.isfinite(before)]).max(initial=0)
        ):
            raise self.instance.fault(
                self.method,
                "changes something that is not saved: the model scores otherwise once it is loaded. Keep all "
                "that it learns in parameters or buffers, so that state_dict() has it.",
            )
        self._checked = True
