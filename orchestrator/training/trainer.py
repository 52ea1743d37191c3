"""A variant's seeds from start to finish: epochs, evaluation, the best epoch and checkpoints."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import safetensors.torch
import torch

from data_pipeline.dataset import Dataset
from models.counting import BASELINES
from models.scorers import Scorer
from orchestrator.training.assembly import interactions
from orchestrator.training.evaluation import Evaluator, timelines
from orchestrator.training.process import set_up_for_training
from orchestrator.training.ranking import Histories, encode
from orchestrator.training.records import Epoch, Event, Failed, Finished
from orchestrator.training.settings import TrialSettings
from orchestrator.training.stack import Stack, Tensors, make_scorer, prefixed, section

FORMAT = {"format_version": "1"}


@dataclass
class Progress:
    """What a seed has reached, beside its weights."""

    epoch: int = 0
    best_epoch: int = 0
    best_value: float = -1.0
    train_seconds: float = 0.0
    eval_seconds: float = 0.0


class Trainer:
    """Trains one seed, or several at once if the settings are `stackable`.

    A seed's figures depend only on the settings, the data and the seed: not on its companions, on what
    the process ran before, or on whether it was resumed.
    """

    def __init__(
        self,
        settings: TrialSettings,
        data: Dataset,
        seeds: Sequence[int],
        device: str = "cpu",
        threads: int = 1,
        checkpoints: dict[int, bytes] | None = None,
        kernels: bool | None = None,
    ) -> None:
        """`kernels=False` runs the GPU's code on the CPU, to check it."""
        if len(seeds) > 1 and not (settings.stackable or settings.deterministic):
            raise ValueError("these settings train one seed at a time.")
        self.settings, self.data, self.device, self.threads = settings, data, torch.device(device), threads
        self.running = list(seeds)
        self._progress = {seed: Progress() for seed in seeds}
        self._best: dict[int, Tensors] = {seed: {} for seed in seeds}
        self._evaluator = Evaluator(settings.evaluate, data, settings.query.window, settings.evaluate.users)
        self.stack, self.epoch = None, 0
        if not settings.deterministic:
            with set_up_for_training(self.device, self.threads):
                self.stack = Stack(
                    settings, data, self.device, device == "cpu" if kernels is None else kernels
                )
                self._restore(self.stack, checkpoints or {})

    def train_epoch(self) -> list[Event]:
        """An `Epoch` for each running seed, and `Finished` or `Failed` for those that end with it."""
        with set_up_for_training(self.device, self.threads):
            self.epoch += 1
            began = time.perf_counter()
            values = self._train()
            trained = time.perf_counter()
            vectors = self.stack.vectors(self.epoch) if self.stack else None
            shared, events = time.perf_counter() - trained, []
            for row, seed in enumerate(self.running):
                self._progress[seed].train_seconds += (trained - began) / len(self.running)
                self._progress[seed].eval_seconds += shared / len(self.running)
                events += self._judge(seed, values[row], None if vectors is None else vectors[row])
            self._drop([event.seed for event in events if not isinstance(event, Epoch)])
            return events

    def finish(self, seed: int) -> Finished:
        """End a seed early, with its best epoch so far."""
        with set_up_for_training(self.device, self.threads):
            outcome = self._outcome(seed)
            self._drop([seed])
            return outcome

    def checkpoint(self, seed: int) -> bytes:
        """Weights, optimiser and best epoch. The random state is the epoch, as all draws are keyed by it."""
        progress = torch.tensor(list(json.dumps(asdict(self._progress[seed])).encode()), dtype=torch.uint8)
        state = self.stack.state(seed) if self.stack else {}
        return safetensors.torch.save(
            state | prefixed("best/", self._best[seed]) | {"progress": progress}, FORMAT
        )

    def _restore(self, stack: Stack, checkpoints: dict[int, bytes]) -> None:
        states = {}
        for seed in self.running:
            if seed in checkpoints:
                saved = safetensors.torch.load(checkpoints[seed])
                self._progress[seed] = Progress(**json.loads(bytes(saved.pop("progress").tolist())))
                self._best[seed] = section(saved, "best/")
                states[seed] = {key: saved[key] for key in saved if not key.startswith("best/")}
            else:
                states[seed] = stack.initial_state(seed)
        epochs = {progress.epoch for progress in self._progress.values()}
        if len(epochs) > 1:
            raise ValueError(f"seeds that train together must be at one epoch, not at {sorted(epochs)}.")
        self.epoch = epochs.pop()
        stack.load(states, self.epoch)

    def _train(self) -> list[dict[str, float]]:
        if self.stack is None:
            return [{} for _ in self.running]
        losses = self.stack.train(self.epoch).double().cumsum(dim=0)[-1] / self.stack.steps
        columns = {"loss": losses.cpu().numpy()} | self.stack.batches.sampler.used()
        return [
            {name: float(each[row]) for name, each in columns.items()} for row in range(len(self.running))
        ]

    def _judge(self, seed: int, values: dict[str, float], vectors: torch.Tensor | None) -> list[Event]:
        began, progress, weights = time.perf_counter(), self._progress[seed], {}
        if self.stack and vectors is not None:
            if not (math.isfinite(values["loss"]) and vectors.square().sum().isfinite()):
                cause = f"the loss is not finite in epoch {self.epoch}. Lower train.learning_rate."
                return [Failed(seed, cause)]
            weights = self.stack.weights(seed) | {"vectors": vectors.to("cpu", copy=True)}
        values |= self._evaluator(self._scorer(weights)).metrics
        # Without validation events, as in a refit on all events, the last epoch is the one to keep.
        if values[self.settings.monitor] > progress.best_value or not len(self.data.val):
            progress.best_epoch, progress.best_value = self.epoch, values[self.settings.monitor]
            self._best[seed] = weights
        progress.epoch = self.epoch
        progress.eval_seconds += time.perf_counter() - began
        values |= {"train_seconds": progress.train_seconds, "eval_seconds": progress.eval_seconds}
        stalled = self.epoch - progress.best_epoch >= (self.settings.train.patience or math.inf)
        ended = [self._outcome(seed)] if stalled or self.epoch >= self.settings.epochs else []
        return [Epoch(seed, self.epoch, values), *ended]

    def _outcome(self, seed: int) -> Finished:
        """Ranks again from the weights that are saved, so that these give exactly the reported figures."""
        progress, weights = self._progress[seed], self._best[seed]
        scorer = self._scorer(weights)
        metrics, ranks = self._final_evaluator(scorer)
        if scorer.window > 1:  # Each user's query after all events, so that recommending need not encode it.
            items, start, _ = timelines(self.data)
            weights = weights | {"users": encode(scorer, Histories(items, start[:-1], start[1:])).cpu()}
        times = progress.train_seconds, progress.eval_seconds
        saved, collapsed = (
            safetensors.torch.save(weights, FORMAT),
            bool(weights) and _collapsed(weights["vectors"]),
        )
        return Finished(seed, progress.best_epoch, progress.epoch, *times, metrics, ranks, saved, collapsed)

    def _scorer(self, weights: Tensors) -> Scorer:
        return make_scorer(self.settings, weights, self.device) if weights else self._counter

    @cached_property
    def _counter(self) -> Scorer:
        return BASELINES[self.settings.model.name](interactions(self.data))

    @cached_property
    def _final_evaluator(self) -> Evaluator:
        if self.settings.evaluate.users is None:
            return self._evaluator
        return Evaluator(self.settings.evaluate, self.data, self.settings.query.window)

    def _drop(self, seeds: list[int]) -> None:
        self.running = [seed for seed in self.running if seed not in seeds]
        if seeds and self.running and self.stack:
            self.stack.load({seed: self.stack.state(seed) for seed in self.running}, self.epoch)


def _collapsed(vectors: torch.Tensor) -> bool:
    """Whether the typical item lies within 5% of its length from the middle of all items."""
    spread = (vectors - vectors.median(dim=0).values).norm(dim=1).median()
    return bool(spread <= 0.05 * vectors.norm(dim=1).median())
