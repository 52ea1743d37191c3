"""The one training loop: several seeds of a variant, trained as one model."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_pipeline.dataset import Dataset
from models.config import EncoderConfig
from models.ops.portable import upload
from models.scorers import VectorScorer
from orchestrator.training import assembly, optimizers
from orchestrator.training.settings import TrialSettings
from sampling.batches import Batch
from sampling.neighborhoods import Level, Step
from sampling.streams import Stream, generator, keys

Tensors = dict[str, Tensor]
EDGES_AHEAD = 1 << 18
STEPS_AHEAD = 32


def section(tensors: Tensors, prefix: str) -> Tensors:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + key: value for key, value in tensors.items()}


class Stack:
    def __init__(self, settings: TrialSettings, data: Dataset, device: torch.device, kernels: bool) -> None:
        """`kernels` chooses the Numba operations, which need the CPU, over the portable ones."""
        assert isinstance(settings.model, EncoderConfig)
        self.settings, self.model, self.device, self.kernels = settings, settings.model, device, kernels
        events = assembly.interactions(data)
        self.n_items, self.steps = data.n_items, assembly.budget(settings, len(data.train))[0]
        self.batches = assembly.make_batches(settings, self.model, events)
        self.bags = assembly.make_bags(settings, self.model, data, events)
        mixed = settings.train.precision == "mixed" and _has_bfloat16(device)
        self.dtype = torch.bfloat16 if mixed else torch.float32

    def initial_state(self, seed: int) -> Tensors:
        return prefixed("network/", self._network(seed).state_dict())

    def load(self, states: dict[int, Tensors], epochs_done: int) -> None:
        """Become the stack of these seeds."""
        self.seeds, each = list(states), list(states.values())
        joined = {
            key: torch.cat([s[key] for s in each]) if each[1:] else each[0][key].clone() for key in each[0]
        }
        self.network = self._network(self.seeds[0])
        for name, weight in self.network.named_parameters():
            weight.data = joined[f"network/{name}"]
        self.network.load_state_dict(section(joined, "network/"))
        self.network.to(self.device)
        train = self.settings.train
        kind = (
            optimizers.KernelAdam if self.kernels and "adam" in train.optimizer else optimizers.TorchOptimizer
        )
        self.optimizer = kind(train, self.network, section(joined, "optimizer/"), epochs_done * self.steps)

    def weights(self, seed: int) -> Tensors:
        return self._of_seed(prefixed("network/", self.network.state_dict()), seed)

    def state(self, seed: int) -> Tensors:
        return self.weights(seed) | self._of_seed(prefixed("optimizer/", self.optimizer.state()), seed)

    def train(self, epoch: int) -> Tensor:
        """Train for an epoch, counted from 1, and return the losses as `[steps, seeds]`."""
        config, network, seeds = self.settings.train, self.network.train(), len(self.seeds)
        torch.manual_seed(generator(self.seeds[0], Stream.DROPOUT, epoch).integers(2**63))
        losses, ones = [], torch.ones(seeds, device=self.device)
        for number, batch in enumerate(self.epoch_batches(epoch), (epoch - 1) * self.steps + 1):
            loss = network(batch, self.dtype).view(seeds, -1).mean(dim=1)
            if (config.l1 or config.l2) and torch.is_tensor(penalty := optimizers.penalty(config, network)):
                penalty.backward()
            loss.backward(ones)
            rate = optimizers.learning_rate(config, number, config.epochs * self.steps)
            self.optimizer.step(rate, number)
            if config.max_norm:
                optimizers.limit_norms(network, config.max_norm)
            losses.append(loss.detach())
        return torch.stack(losses)

    def vectors(self, epoch: int) -> Tensor:
        """`[seeds, items, width]`, after `train(epoch)`."""
        items = Level.repeated(np.arange(self.n_items), len(self.seeds))
        step = Step(0, keys(self.seeds, Stream.INFERENCE, epoch, (self.model.depth,)), items)
        return self.network.eval().encoder.all_items(self.batches.sampler, step, self._place)

    def _network(self, seed: int) -> Any:
        return assembly.make_network(
            self.settings, self.model, self.bags, self.batches.negatives.expected, seed
        )

    def _of_seed(self, tensors: Tensors, seed: int) -> Tensors:
        row = self.seeds.index(seed)
        own = {key: value[row : row + 1] if self.seeds[1:] else value for key, value in tensors.items()}
        return {key: value.detach().to("cpu", copy=True) for key, value in own.items()}

    def _place(self, records: Any) -> Any:
        return records if self.kernels else upload(records, self.device)

    def epoch_batches(self, epoch: int) -> Iterator[Batch]:
        """Sampling in runs keeps the graph in the processor's cache, and gives a GPU few, large transfers."""
        batches, run = self.batches.epoch(self.seeds, epoch, self.steps), 1
        while ready := list(islice(batches, run)):
            yield from self._place(ready)
            edges = len(ready[0].items.nodes) + sum(len(hop.source) for hop in ready[0].hops)
            run = min(STEPS_AHEAD, 1 + EDGES_AHEAD // edges)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def make_scorer(settings: TrialSettings, weights: Tensors, device: torch.device) -> VectorScorer:
    """From a saved model: the items' `vectors`, and the `network/` weights."""
    vectors = weights["vectors"].to(device)
    with torch.random.fork_rng(devices=[]):
        query = settings.query.build(vectors.shape[1])
    query.load_state_dict(section(weights, "network/query."))
    targets = functional.pad(vectors, (0, 1))
    if "network/as_target" in weights:
        targets = targets + weights["network/as_target"].to(device)
    if settings.euclidean:
        targets[:, -1] = vectors.square().sum(dim=1) / -2
    return VectorScorer(vectors, targets, query.to(device).eval(), settings.query.window)
