"""What a query should rank below its positive."""

from collections.abc import Callable

import numpy as np
from numba import njit
from numpy.typing import NDArray

from sampling.config import PairsConfig
from sampling.graph import Ids, Interactions
from sampling.jit import compiled
from sampling.neighborhoods import Level
from sampling.rng import below, draw
from sampling.samplers.walks import Walker

HARD_POOL = 64
LONG_HISTORY = 1 << 14


class Negatives:
    def __init__(self, config: PairsConfig, data: Interactions) -> None:
        self.config, self.data = config, data
        self.count = min(config.count, data.n_items) if config.shared else config.count
        weight = np.sqrt(data.item_count + 1.0) if config.negatives == "popular" else np.ones(data.n_items)
        self.expected = _capped(weight, self.count) if config.shared else weight * (self.count / weight.sum())
        """How often each item is among a pair's negatives, on average."""

    def epoch(self, rng: np.random.Generator) -> Callable[[Ids], Ids]:
        """A function from `[steps, pairs]` heads to `[steps, pairs, count]` negatives, with one row in place
        of `pairs` if they are shared."""
        order = rng.permutation(self.data.n_items).astype(np.uint32)
        cumulative, graph = (
            self.expected[order].cumsum(),
            self.data.graph if self.config.negatives == "distant" else None,
        )

        def negatives(heads: Ids) -> Ids:
            shape = *heads.shape, self.count
            if graph:
                key = rng.integers(2**63)
                return _distant(
                    graph.start, graph.neighbor, len(order), heads.ravel(), self.count, key
                ).reshape(shape)
            if self.config.shared:
                # Systematic sampling: evenly spaced points hit distinct items, each with its exact chance.
                points = rng.random((len(heads), 1, 1)) + np.arange(self.count)
            elif self.config.negatives == "popular":
                points = rng.random(shape) * self.count
            else:
                return rng.integers(len(order), size=shape, dtype=np.uint32)
            return order[cumulative[:-1].searchsorted(points, "right")]

        return negatives


def _capped(weight: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """Chances that sum to `count` and are in proportion to `weight`, as far as none exceeds 1."""
    descending = np.sort(weight)[::-1]
    scales = (count - np.arange(count)) / descending[::-1].cumsum()[::-1][:count]
    return np.minimum(weight * scales.max(), 1)


def first_seen(data: Interactions, first: NDArray[np.int32], length: int, negatives: Ids) -> Ids:
    """For rows of a user's events, the place from which each shared negative is in the target's basket, or
    lies before it.

    Evaluation leaves a user's earlier items out, so training need not learn to rank them low.
    """
    events = np.minimum(first[:, None] + np.arange(length), len(data.item) - 1)
    if data.basket is None:
        reach = events + 2
    else:
        reach = data.basket_of(np.minimum(data.basket_of(events)[1], len(data.item) - 1))[1]
    user = data.user[first]
    long = first - data.user_start[user] > LONG_HISTORY
    seen = _first_seen(
        data.item, np.where(long, first, data.user_start[user]), reach, negatives, data.n_items
    )
    for row in np.flatnonzero(long):  # A pass over the history for each of its rows would be quadratic.
        items, events = data.first_events(user[row])
        at = items.searchsorted(negatives).clip(max=len(items) - 1)
        seen[row, (items[at] == negatives) & (events[at] < first[row])] = 0
    return seen


@compiled()
def _first_seen(
    item: NDArray[np.int32], begin: NDArray[np.int64], reach: NDArray[np.int64], negatives: Ids, n_items: int
) -> Ids:
    """`reach` is where the events end that each place of each row knows of or asks for."""
    column = np.full(n_items, len(negatives), np.uint32)
    for j, negative in enumerate(negatives):
        column[negative] = j
    rows, length = reach.shape
    seen = np.full((rows, len(negatives) + 1), length, np.uint32)
    for row in range(rows):
        for place in range(length - 1, -1, -1):
            for event in range(
                reach[row, place - 1] if place else begin[row], min(reach[row, place], len(item))
            ):
                seen[row, column[item[event]]] = place
    return seen[:, :-1].copy()


@compiled()
def _distant(start: Ids, neighbor: Ids, n_items: int, heads: Ids, count: int, key: int) -> Ids:
    """Uniform among the items that share no user with the head (5.3.4), or among all if there is none."""
    chosen = np.empty((len(heads), count), np.uint32)
    pool = np.arange(n_items).astype(np.uint32)
    knows = np.zeros(len(start), np.bool_)
    for i, head in enumerate(heads):
        for e in range(start[head], start[head + 1]):
            knows[neighbor[e]] = True
        for j in range(count):
            own = draw(key, i * count + j)
            for place in range(n_items):
                pick = place + np.int64(below(draw(own, place), n_items - place))
                pool[place], pool[pick] = pool[pick], pool[place]
                chosen[i, j] = pool[place]
                if not _any_known(start, neighbor, pool[place], knows):
                    break
        for e in range(start[head], start[head + 1]):
            knows[neighbor[e]] = False
    return chosen


@njit(inline="always")
def _any_known(start: Ids, neighbor: Ids, item: int, knows: NDArray[np.bool_]) -> bool:
    for e in range(start[item], start[item + 1]):  # noqa: SIM110 (Numba has no generator expressions)
        if knows[neighbor[e]]:
            return True
    return False


def hard_band(n_items: int) -> tuple[int, int]:
    """From 2% to 5% of the catalogue, and at most ranks 200 to 500: the walks needed grow with the rank."""
    low = min(200, max(1, n_items // 50))
    return low, min(500, max(low + 1, n_items // 20))


def hard_pools(data: Interactions, rng: np.random.Generator) -> NDArray[np.uint32]:
    """For each item, a sample of the items in the band of its personalised PageRank ranking.

    Where the walks reach too few items, uniform ones fill the gap.
    """
    low, high = hard_band(data.n_items)
    walker, key = Walker(data.graph, 2), rng.integers(2**64, size=1, dtype=np.uint64)
    pools = rng.integers(data.n_items, size=(data.n_items, HARD_POOL), dtype=np.uint32)
    for items in np.array_split(np.arange(data.n_items), -(-data.n_items // 1024)):
        walks, restart = np.array([max(200, 4 * high)]), np.array([0.5])
        node, weight = walker.neighborhoods(
            Level.repeated(items, 1), key, walks, restart, length=6, stop=True, size=high
        )
        at = np.arange(len(items))[:, None], rng.integers(low, high, size=(len(items), HARD_POOL))
        pools[items] = np.where(weight[at] > 0, node[at], pools[items])
    return pools
