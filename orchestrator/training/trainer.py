"""A variant's seeds from start to finish: epochs, evaluation, the best epoch and checkpoints."""

import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from data_pipeline.dataset import Dataset
from models.base import Diverged, Scorer, Tensors, prefixed, section
from models.vectors import VectorScorer
from orchestrator.evaluation.evaluator import Evaluation, Evaluator
from orchestrator.evaluation.timelines import Merged, folded, training_data
from orchestrator.training.process import return_freed_memory, set_up_for_training
from orchestrator.training.records import Epoch, Event, Failed, Finished
from orchestrator.training.settings import TrialSettings
from orchestrator.training.tensors import FORMAT, Snapshot, read, serialised

BEFORE_REFIT = "before_refit/"
"""Under `evaluate.refit`, the prefix of the weights that validation measured."""


@dataclass
class Reached:
    """What a seed has reached, beside its weights."""

    epoch: int = 0
    best_epoch: int = 0
    best_value: float = -1.0
    train_seconds: float = 0.0
    eval_seconds: float = 0.0
    devices: list[str] = field(default_factory=list)
    precisions: list[str] = field(default_factory=list)


class Trainer:
    """Trains one seed of any model, or several at once if the settings are `stackable`.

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
        checkpoints: Mapping[int, Path | bytes] | None = None,
    ) -> None:
        if len(seeds) > 1 and settings.traits.seeded and not settings.stackable:
            raise ValueError("these settings train one seed at a time.")
        self.settings, self.device, self.threads = settings, device, threads
        self.data = data if settings.traits.timed else data.without_times()
        self.running = list(seeds)
        self._reached = {seed: Reached() for seed in seeds}
        self._best = {seed: Snapshot({}) for seed in seeds}
        self._training = training_data(self.data)
        self._evaluator = Evaluator(settings.evaluate, self.data, settings.evaluate.users)
        with set_up_for_training(self.device, self.threads):
            self.learner = settings.model.learner(settings.recipe, self._training, self.device)
            self.epoch = self._restore(checkpoints or {})

    def train_epoch(self) -> list[Event]:
        """An `Epoch` for each running seed, and `Finished` or `Failed` for those that end with it."""
        with set_up_for_training(self.device, self.threads):
            self.epoch += 1
            began = time.perf_counter()
            values = dict(zip(self.running, self.learner.train_epoch(self.epoch), strict=True))
            return_freed_memory()
            trained = time.perf_counter()
            weights = {seed: self._weights(seed, values[seed]) for seed in self.running}
            shared, events = time.perf_counter() - trained, []
            for seed in self.running:
                self._reached[seed].train_seconds += (trained - began) / len(self.running)
                self._reached[seed].eval_seconds += shared / len(self.running)
                events += self._judge(seed, values[seed], weights.pop(seed))
            self._drop([event.seed for event in events if not isinstance(event, Epoch)])
            return events

    def finish(self, seed: int) -> Finished | Failed:
        """End a seed early, with its best epoch so far."""
        with set_up_for_training(self.device, self.threads):
            outcome = self._outcome(seed)
            self._drop([seed])
            return outcome

    def save(self, seed: int, checkpoint: Path) -> None:
        safetensors.torch.save_file(self._checkpoint(seed), checkpoint, FORMAT)

    def saved(self, seed: int) -> bytes:
        """What `save` would write."""
        return serialised(self._checkpoint(seed))

    def _checkpoint(self, seed: int) -> Tensors:
        """The learner's state, where it lies, and the best epoch. All random draws are keyed by the epoch."""
        reached = torch.tensor(list(json.dumps(asdict(self._reached[seed])).encode()), dtype=torch.uint8)
        return self.learner.state(seed) | prefixed("best/", self._best[seed].get()) | {"progress": reached}

    def _restore(self, checkpoints: Mapping[int, Path | bytes]) -> int:
        states: dict[int, Tensors | None] = dict.fromkeys(self.running)
        for seed in states.keys() & checkpoints.keys():
            saved = read(checkpoints[seed])
            self._reached[seed] = Reached(**json.loads(bytes(saved.pop("progress").tolist())))
            self._best[seed] = Snapshot(section(saved, "best/"))
            states[seed] = {key: saved[key] for key in saved if not key.startswith("best/")}
        epochs = {reached.epoch for reached in self._reached.values()}
        if len(epochs) > 1:
            raise ValueError(f"seeds that train together must be at one epoch, not at {sorted(epochs)}.")
        self.learner.restore(states, min(epochs))
        return min(epochs)

    def _weights(self, seed: int, values: dict[str, float]) -> Tensors | None:
        """None for a seed that has diverged."""
        try:
            return self.learner.weights(seed) if math.isfinite(values.get("loss", 0)) else None
        except Diverged:
            return None

    def _judge(self, seed: int, values: dict[str, float], weights: Tensors | None) -> list[Event]:
        if weights is None:
            return [Failed(seed, f"the loss is not finite in epoch {self.epoch}. Lower train.learning_rate.")]
        began, reached = time.perf_counter(), self._reached[seed]
        at_hand = self.learner.scorer(seed)
        scorer = at_hand or self._scorer(weights)
        evaluation = self._evaluator(scorer)
        values = values | self._evaluator.for_curve(evaluation.metrics)
        # Without validation events, as in a refit on all events, the last epoch is the one to keep.
        if values[self.settings.monitor] > reached.best_value or not len(self.data.val):
            reached.best_epoch, reached.best_value = self.epoch, values[self.settings.monitor]
            self._best[seed] = Snapshot(weights, changing=self.settings.traits.iterative)
        reached.epoch = self.epoch
        reached.devices = sorted({*reached.devices, self.device.partition(":")[0]})
        reached.precisions = sorted({*reached.precisions, self.learner.precision})
        reached.eval_seconds += time.perf_counter() - began
        values |= {"train_seconds": reached.train_seconds, "eval_seconds": reached.eval_seconds}
        epoch = Epoch(seed, self.epoch, values)
        stalled = self.epoch - reached.best_epoch >= (self.settings.train.patience or math.inf)
        if not stalled and self.epoch < self.settings.epochs:
            return [epoch]
        if self.running == [seed]:
            self.learner.end()
        del weights
        # The reported figures must be those of the weights that are saved.
        if at_hand or reached.best_epoch != self.epoch:
            del scorer
            return [epoch, self._outcome(seed)]
        return [epoch, self._outcome(seed, scorer, None if self.settings.evaluate.users else evaluation)]

    def _outcome(
        self, seed: int, scorer: Scorer | None = None, known: Evaluation | None = None
    ) -> Finished | Failed:
        reached, weights = self._reached[seed], self._best[seed].get()
        scorer = scorer or self._scorer(weights)
        evaluation = known or self._final_evaluator(scorer)
        if self.settings.evaluate.refit and len(self.data.val):
            began, data = time.perf_counter(), folded(self.data, "val")
            again = refit(self.settings, data, seed, reached.best_epoch, self.device, self.threads)
            if isinstance(again, Failed):
                return replace(again, cause=f"in the refit, {again.cause}")
            reached.train_seconds += time.perf_counter() - began
            chosen, weights = weights, safetensors.torch.load(again.weights)
            weights.pop("users", None)
            scorer = self.settings.model.scorer(
                self.settings.recipe, training_data(data), weights, self.device
            )
            both = zip(evaluation, self._final_evaluator(scorer), strict=True)
            evaluation = Evaluation(*(_of_split(val, "val") | _of_split(test, "test") for val, test in both))
            weights |= prefixed(BEFORE_REFIT, chosen)
        if isinstance(scorer, VectorScorer) and scorer.costly:
            # Each user's query after all events, so that recommending need not encode it.
            everyone = Merged(self.data).before(None).queries(self.data.n_items)
            weights = weights | {"users": scorer.encode(everyone).cpu()}
        return Finished(
            seed,
            reached.best_epoch,
            reached.epoch,
            reached.train_seconds,
            reached.eval_seconds,
            evaluation.metrics,
            evaluation.ranks,
            serialised(weights),
            isinstance(scorer, VectorScorer) and _collapsed(scorer.vectors),
            evaluation.details,
            "+".join(reached.devices),
            "+".join(reached.precisions),
        )

    def _scorer(self, weights: Tensors) -> Scorer:
        return self.settings.model.scorer(self.settings.recipe, self._training, weights, self.device)

    @cached_property
    def _final_evaluator(self) -> Evaluator:
        config = self.settings.evaluate
        return self._evaluator if config.users is None else Evaluator(config, self.data)

    def _drop(self, seeds: list[int]) -> None:
        self.running = [seed for seed in self.running if seed not in seeds]
        if seeds and self.running:
            self.learner.restore({seed: self.learner.state(seed) for seed in self.running}, self.epoch)


def refit(
    settings: TrialSettings,
    data: Dataset,
    seed: int,
    epochs: int,
    device: str,
    threads: int,
    after_epoch: Callable[[int], object] = lambda epoch: None,
) -> Finished | Failed:
    """Trains on `data.train` for `epochs`, and measures nothing. `train.epochs` stays as it is, since the
    learning rate's schedule spans it."""
    trainer = Trainer(settings, replace(data, val=data.val[:0], test=data.test[:0]), [seed], device, threads)
    while isinstance(outcome := trainer.train_epoch()[-1], Epoch):
        if trainer.epoch == epochs:
            return trainer.finish(seed)
        after_epoch(trainer.epoch)
    return outcome


def _of_split(named: Any, split: str) -> Any:
    return {name: value for name, value in named.items() if name.startswith(split)}


def _collapsed(vectors: torch.Tensor) -> bool:
    """Whether the typical item lies within 5% of its length from the middle of all items."""
    spread = (vectors - vectors.median(dim=0).values).norm(dim=1).median()
    return bool(spread <= 0.05 * vectors.norm(dim=1).median())
