"""Trains a graph model: several seeds at once, stacked into one network, where the settings allow it."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.base import Diverged, Learner, Tensors, prefixed, section
from models.data import TrainingData
from models.graph.config import EncoderConfig
from models.graph.inputs import make_bags
from models.graph.network import Network, make_network
from models.ops import has_kernels
from models.ops.numba.adam import KernelAdam
from models.ops.torch_ops import upload
from models.optimizers import Optimizer, TorchOptimizer, descend
from models.sections import Recipe
from sampling.neighborhoods import Level, Sampler, Step
from sampling.pairs.batches import Batch, Batches
from sampling.rng import Stream, generator, keys

EDGES_AHEAD = 1 << 18
STEPS_AHEAD = 32


class GraphLearner(Learner):
    def __init__(self, model: EncoderConfig, recipe: Recipe, data: TrainingData, device: str) -> None:
        self.model, self.recipe, self.device, self.kernels = model, recipe, device, has_kernels(device)
        events, self.n_items = data.events, data.n_items
        self.steps, size = recipe.train.budget(len(events.item))
        sampler = recipe.sampler.build(events) if model.depth else Sampler(np.zeros(data.n_items, np.float32))
        shape = {"size": size, "window": recipe.query.window, "layers": model.depth}
        self.batches = Batches(recipe.objective, events, sampler, drop_edge=model.drop_edge, **shape)
        self.bags = make_bags(model, recipe, data)
        mixed = recipe.train.precision == "mixed" and _has_bfloat16(device)
        self.dtype = torch.bfloat16 if mixed else torch.float32
        self.precision = "mixed" if mixed else "float32"

    def restore(self, states: Mapping[int, Tensors | None], epoch: int) -> None:
        self.seeds, self._epoch = list(states), epoch
        self._vectors: Tensor | None = None
        each = [state or prefixed("network/", self._network(s).state_dict()) for s, state in states.items()]
        joined = {key: torch.cat([s[key] for s in each]) for key in each[0]} if each[1:] else each[0]
        self.network = self._network(self.seeds[0])
        for name, weight in self.network.named_parameters():
            weight.data = joined[f"network/{name}"].contiguous()
        self.network.load_state_dict(section(joined, "network/"))
        self.network.to(self.device)
        self.optimizer = self._optimizer(section(joined, "optimizer/"), epoch * self.steps)

    def train_epoch(self, epoch: int) -> list[dict[str, float]]:
        losses = self.train(epoch).double().cumsum(dim=0)[-1] / self.steps
        columns = {"loss": losses.cpu().numpy()} | self.batches.sampler.used()
        return [{name: float(each[row]) for name, each in columns.items()} for row in range(len(self.seeds))]

    def weights(self, seed: int) -> Tensors:
        if self._vectors is None:
            self._vectors = self.vectors(self._epoch)
        vectors = self._vectors[self.seeds.index(seed)]
        if not vectors.square().sum().isfinite():
            raise Diverged
        network = self._of_seed(prefixed("network/", self.network.state_dict()), seed)
        return network | {"vectors": vectors.cpu()}

    def state(self, seed: int) -> Tensors:
        network, optimizer = self.network.state_dict(), self.optimizer.state()
        return self._of_seed(prefixed("network/", network) | prefixed("optimizer/", optimizer), seed)

    def end(self) -> None:
        del self.network, self.optimizer, self._vectors

    def train(self, epoch: int) -> Tensor:
        """Gives the losses as `[steps, seeds]`, without waiting for the device."""
        config, network, losses = self.recipe.train, self.network.train(), []
        self._epoch, self._vectors = epoch, None
        torch.manual_seed(generator(self.seeds[0], Stream.DROPOUT, epoch).integers(2**63))
        with self.optimizer.stepping():
            for number, batch in enumerate(self.epoch_batches(epoch), (epoch - 1) * self.steps + 1):
                loss = network(batch, self.dtype).view(len(self.seeds), -1).mean(dim=1)
                descend(config, self.optimizer, loss, network.matrices, number, config.epochs * self.steps)
                losses.append(loss.detach())
        return torch.stack(losses)

    def vectors(self, epoch: int) -> Tensor:
        """`[seeds, items, width]`, after `train(epoch)`."""
        items = Level.repeated(np.arange(self.n_items), len(self.seeds))
        step = Step(0, keys(self.seeds, Stream.INFERENCE, epoch, (self.model.depth,)), items)
        return self.network.eval().encoder.all_items(self.batches.sampler, step, self._place)

    def _network(self, seed: int) -> Network:
        return make_network(self.model, self.recipe, self.bags, self.batches.negatives.expected, seed)

    def _optimizer(self, state: Tensors, steps_done: int) -> Optimizer:
        config = self.recipe.train
        named = {name: weight for name, weight in self.network.named_parameters() if weight.requires_grad}
        tables = [self.network.encoder.inputs.table]
        if self.kernels and "adam" in config.optimizer:
            return KernelAdam(config, named, tables, state)
        optimizer = TorchOptimizer(config, named, tables)
        optimizer.restore(state, steps_done)
        return optimizer

    def _of_seed(self, tensors: Tensors, seed: int) -> Tensors:
        row = self.seeds.index(seed)
        own = {
            key: value[row : row + 1].clone() if self.seeds[1:] else value for key, value in tensors.items()
        }
        return {key: value.detach().cpu().contiguous() for key, value in own.items()}

    def _place(self, records: Any) -> Any:
        return records if self.kernels else upload(records, torch.device(self.device))

    def epoch_batches(self, epoch: int) -> Iterator[Batch]:
        """Sampling in runs keeps the graph in the processor's cache, and gives a GPU few, large transfers."""
        batches, run = self.batches.epoch(self.seeds, epoch, self.steps), 1
        while ready := list(islice(batches, run)):
            yield from self._place(ready)
            edges = len(ready[0].items.nodes) + sum(len(hop.source) for hop in ready[0].hops)
            run = min(STEPS_AHEAD, 1 + EDGES_AHEAD // edges)


def _has_bfloat16(device: str) -> bool:
    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
