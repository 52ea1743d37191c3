"""What a query should rank below its positive."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from sampling.config import PairsConfig
from sampling.graph import Ids, Interactions
from sampling.neighborhoods import Level
from sampling.streams import below, draw
from sampling.walks import Walker

HARD_POOL = 64


class Negatives:
    def __init__(self, config: PairsConfig, data: Interactions) -> None:
        self.config, self.data = config, data
        weight = np.sqrt(data.item_count + 1.0) if config.negatives == "popular" else np.ones(data.n_items)
        self._cumulative = weight.cumsum()
        self.log_chance = np.log(weight / weight.sum()).astype(np.float32)
        """The log-probability that a draw is each item, for the softmax's correction."""

    def draw(self, heads: Ids, rng: np.random.Generator) -> Ids:
        """`[*heads.shape, count]`, or `[..., 1, count]` if a batch shares them."""
        config, data = self.config, self.data
        shape = (*heads.shape[:-1], 1 if config.shared else heads.shape[-1], config.count)
        if config.negatives == "uniform":
            return rng.integers(data.n_items, size=shape, dtype=np.uint32)
        if config.negatives == "popular":
            return self._cumulative.searchsorted(rng.random(shape) * self._cumulative[-1]).astype(np.uint32)
        graph, key = data.graph, rng.integers(2**63)
        return _distant(graph.start, graph.neighbor, data.n_items, heads.ravel(), config.count, key).reshape(
            shape
        )


@njit(cache=True)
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
                e, end = np.int64(start[pool[place]]), np.int64(start[pool[place] + 1])
                while e < end and not knows[neighbor[e]]:
                    e += 1
                if e == end:
                    break
        for e in range(start[head], start[head + 1]):
            knows[neighbor[e]] = False
    return chosen


def hard_band(n_items: int) -> tuple[int, int]:
    """The PinSAGE paper's ranks 2,000 to 5,000, as 2% to 5% of a smaller catalogue."""
    low = min(2000, max(1, n_items // 50))
    return low, min(5000, max(low + 1, n_items // 20))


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
