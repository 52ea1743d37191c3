"""An epoch's batches: positives, negatives and the neighbourhoods that they need, for a stack of seeds."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from sampling.config import PairsConfig
from sampling.graph import Ids, Interactions
from sampling.neighborhoods import Hop, Level, Sampler, Step, Weights
from sampling.pairs.negatives import HARD_POOL, Negatives, first_seen, hard_pools
from sampling.pairs.positives import Positives, cointeracted, next_items
from sampling.rng import Stream, generator, keys

PAIRS_PER_DRAW = 1 << 16


class Batch(NamedTuple):
    """`history`, `candidates` and `shared` are rows of `items`, with one seed after the other."""

    items: Level
    hops: list[Hop]
    history: Ids
    """`[rows, length]`: each place is a pair, and asks with the items up to it."""
    candidates: Ids
    """`[pairs, 1 + n]`: each pair's positive, then its own negatives, the hard ones last."""
    shared: Ids
    """The negatives of all pairs."""
    hidden_from: Ids | None
    """`[rows, shared]`: the place in the history from which a shared negative does not count."""
    weight: Weights | None


class Batches:
    def __init__(
        self,
        config: PairsConfig,
        data: Interactions,
        sampler: Sampler,
        *,
        size: int,
        window: int,
        layers: int,
        drop_edge: float,
    ) -> None:
        self.config, self.data, self.sampler = config, data, sampler
        self.size, self.window, self.layers, self.drop_edge = size, window, layers, drop_edge
        self.negatives = Negatives(config, data)
        self._hard: dict[int, Ids] = {}

    def epoch(self, seeds: Sequence[int], epoch: int, steps: int) -> Iterator[Batch]:
        """`epoch` counts from 1. Only co-interacted pairs, whose shape is fixed, take several seeds."""
        self.sampler.begin_epoch(self.layers, len(seeds))
        step_keys = keys(seeds, Stream.NEIGHBORS, epoch, (steps, self.layers))
        number = 0
        for drawn in zip(*(self._pairs(seed, epoch, steps) for seed in seeds), strict=True):
            first, length = drawn[0][0], drawn[0][0].history.shape[-1]
            asked, pairs = first.history[0].size, first.target.shape[1]
            shared = asked + self.negatives.count * self.config.shared
            for nodes in np.stack([items for _, items in drawn], axis=1):
                items, rows = self.sampler.level(nodes)
                yield Batch(
                    items,
                    self.sampler.expand(Step(number, step_keys[number], items), self.drop_edge),
                    rows[:, :asked].ravel().reshape(-1, length),
                    rows[:, shared:].ravel().reshape(len(seeds) * pairs, -1),
                    rows[:, asked:shared].ravel(),
                    self._hidden_from(first, nodes[0, asked:shared]),
                    first.weight,
                )
                number += 1

    def _hidden_from(self, positives: Positives, shared: Ids) -> Ids | None:
        data, first = self.data, positives.first
        if first is None or data.repeats or not len(shared):
            return None
        return first_seen(data, first, positives.history.shape[-1], shared)

    def _pairs(self, seed: int, epoch: int, steps: int) -> Iterator[tuple[Positives, Ids]]:
        """Runs of steps of one shape, and all their items as `[steps, n]`: history, shared, candidates."""
        negatives = self.negatives.epoch(generator(seed, Stream.NEGATIVES, epoch))
        hard_rng = generator(seed, Stream.HARD, epoch)
        hard = min(epoch - 1, self.config.hard)
        if hard and seed not in self._hard:
            self._hard[seed] = hard_pools(self.data, generator(seed, Stream.HARD))
        for run in self._positives(generator(seed, Stream.POSITIVES, epoch), steps):
            heads = run.history.reshape(run.target.shape)
            shared: list[Ids] = []
            own = [run.target[..., None]]
            (shared if self.config.shared else own).append(negatives(heads))
            if hard:
                picks = hard_rng.integers(HARD_POOL, size=(*heads.shape, hard))
                own.append(self._hard[seed][heads[..., None], picks])
            parts = run.history, *shared, np.concatenate(own, axis=-1)
            yield run, np.hstack([part.reshape(len(heads), -1) for part in parts])

    def _positives(self, rng: np.random.Generator, steps: int) -> Iterator[Positives]:
        """With a leading axis for the steps."""
        if self.config.positives == "next":
            for one in islice(next_items(self.data, self.window, self.size, self.config.recency, rng), steps):
                yield one._replace(history=one.history[None], target=one.target[None])
            return
        run = max(1, PAIRS_PER_DRAW // self.size)
        for done in range(0, steps, run):
            heads, targets = cointeracted(self.data, min(run, steps - done), self.size, rng)
            yield Positives(heads[..., None], targets)
