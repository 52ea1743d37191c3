"""Random walks with restarts, and the items that they visit most (thesis 3.4 and 5.3.3).

A hop waits for memory far longer than it computes. So all walkers of a chunk take each hop together,
in a loop without branches, which lets the processor wait for many of them at once.
"""

import numpy as np
from numba import njit, uint32, uint64
from numpy.typing import NDArray

from sampling.graph import Graph, Ids
from sampling.jit import compiled
from sampling.neighborhoods import Bounds, Level, Weights
from sampling.rng import Keys, below, draw

WALKERS_PER_CHUNK = 640
BLANKS = 64
"""Numbers from the sink upwards that mark a step not taken. With one, each count would wait for the last."""


class Walker:
    """Walks on one graph. A step is `hops` hops and ends on an item."""

    def __init__(self, graph: Graph, hops: int) -> None:
        # A node without edges leads to a sink that leads to itself, so that no hop needs a test.
        self.sink = len(graph)
        degree = np.diff(graph.start, append=graph.start[-1])
        self.span = np.column_stack([graph.start, degree]).astype(np.uint32)
        self.span[degree == 0] = len(graph.neighbor), 1
        self.neighbor = np.concatenate(
            [graph.neighbor, [self.sink]],
            dtype=np.uint16 if self.sink < 2**16 else np.uint32,
            casting="unsafe",
        )
        self.hops = hops
        self._counts = np.zeros(self.sink + BLANKS, np.uint32)

    def neighborhoods(
        self,
        sources: Level,
        keys: Keys,
        walks: NDArray[np.int64],
        restart: NDArray[np.float64],
        *,
        length: int,
        stop: bool,
        size: int,
        proportional: bool = False,
    ) -> tuple[Ids, Weights]:
        """`[sources, size]` items, most visited first, and their shares of those visits (0 is padding).

        `keys`, `walks` and `restart` have one value for each seed. A source's walks depend only on these.
        """
        graph = self.span, self.neighbor, self.hops
        return _neighborhoods(
            *graph, *sources, keys, walks, restart, length, stop, size, proportional, self._counts
        )


@compiled()
def _neighborhoods(
    span: Ids,
    neighbor: Ids,
    hops: int,
    sources: Ids,
    bounds: Bounds,
    keys: Keys,
    walks: NDArray[np.int64],
    restart: NDArray[np.float64],
    length: int,
    stop: bool,
    size: int,
    proportional: bool,
    counts: Ids,
) -> tuple[Ids, Weights]:
    node = np.zeros((len(sources), size), np.uint32)
    weight = np.zeros((len(sources), size), np.float32)
    room = max(WALKERS_PER_CHUNK, walks.max())
    visits, scratch = np.empty(room * length, np.uint32), np.empty((3, room), np.uint32)
    states, found = np.empty((2, room), np.uint64), np.empty(walks.max() * length + 1, np.uint64)
    for seed in range(len(keys)):
        chunk = room // walks[seed]
        for first in range(bounds[seed], bounds[seed + 1], chunk):
            end = min(first + chunk, bounds[seed + 1])
            part = sources[first:end]
            _walk(
                span,
                neighbor,
                hops,
                part,
                keys[seed],
                walks[seed],
                restart[seed],
                length,
                stop,
                visits,
                scratch,
                states,
            )
            each, sink = walks[seed] * length, len(span) - 1
            if proportional:
                _draw_visits(part, visits, each, sink, keys[seed], node[first:end], weight[first:end])
            else:
                _most_visited(part, visits, each, sink, counts, found, node[first:end], weight[first:end])
    return node, weight


@compiled()
def _walk(
    span: Ids,
    neighbor: Ids,
    hops: int,
    sources: Ids,
    key: int,
    walks: int,
    restart: float,
    length: int,
    stop: bool,
    visits: Ids,
    scratch: Ids,
    states: Keys,
) -> None:
    """Fill `visits`, as `[sources, walks, length]`. A step that was not taken holds a blank."""
    at, home, slot, state, bits = scratch[0], scratch[1], scratch[2], states[0], states[1]
    live = np.int64(len(sources) * walks)
    for v in range(live * length):
        visits[v] = len(span) - 1 + v % BLANKS
    for i in range(len(sources)):
        for walk in range(walks):
            w = uint64(i * walks + walk)
            home[w] = sources[i]
            state[w] = (uint64(sources[i]) << uint64(32)) | uint64(walk << 8)
    for w in range(live):
        at[w] = home[w]
        slot[w] = w * length
    threshold = uint64(restart * 2.0**32)
    for step in range(length):
        if step > 0:
            for w in range(live):
                bits[w] = draw(key, state[w] + uint64(2 * step - 1)) >> uint64(32)
            if stop:
                going = uint64(0)
                for w in range(live):
                    at[going], slot[going], state[going] = at[w], slot[w], state[w]
                    going += uint64(bits[w] >= threshold)
                live = np.int64(going)
            else:
                for w in range(live):
                    back, on = home[w], at[w]
                    at[w] = back if bits[w] < threshold else on
        for w in range(live):
            bits[w] = draw(key, state[w] + uint64(2 * step))
        for hop in range(hops):
            shift = uint64(32 * hop)
            for w in range(live):
                at[w] = span[at[w], 0] + below(bits[w] >> shift, span[at[w], 1])
            for w in range(live):
                at[w] = neighbor[at[w]]
        for w in range(live):
            visits[uint32(slot[w] + step)] = at[w]


@compiled(error_model="numpy")
def _most_visited(
    sources: Ids, visits: Ids, each: int, sink: int, counts: Ids, found: Keys, node: Ids, weight: Weights
) -> None:
    """Of equally visited items the one that was reached first wins, which has nothing to do with its id."""
    size = node.shape[1]
    for i in range(len(sources)):
        first = uint64(i * each)
        end = first + uint64(each)
        for v in range(first, end):
            counts[visits[v]] += uint32(1)
        counts[sources[i]] = 0
        n, v = uint64(0), first
        while v < end and n < uint64(size):
            n += uint64(_collect(visits, v, end, sink, counts, found, n) > 0)
            v += uint64(1)
        # Past the first `size` distinct items, only one that was visited twice can still win.
        for later in range(v, end):
            n += uint64(_collect(visits, later, end, sink, counts, found, n) > 1)
        _sort_leaders(found, np.int64(n), size)
        kept = min(np.int64(n), size)
        total = np.float32(0)
        for j in range(kept):
            node[i, j] = visits[end - (found[j] & uint64(0xFFFFFFFF))]
            weight[i, j] = found[j] >> uint64(32)
            total += weight[i, j]
        for j in range(kept):
            weight[i, j] /= total


@njit(inline="always")
def _collect(visits: Ids, v: int, end: int, sink: int, counts: Ids, found: Keys, n: int) -> int:
    """Write visit `v` to `found[n]` as a number that sorts by count, then place, and clear its count."""
    count = counts[visits[v]] * uint32(visits[v] < sink)
    counts[visits[v]] = 0
    found[n] = (uint64(count) << uint64(32)) | (end - v)
    return count


@njit(inline="always")
def _sort_leaders(values: Keys, n: int, size: int) -> None:
    """Bring the `size` largest of the first `n` values to the front, largest first."""
    if size > 32:
        values[:n] = np.sort(values[:n])[::-1]
        return
    for j in range(1, n):
        value = values[j]
        for place in range(min(j, size)):
            held = values[place]
            values[place], value = max(held, value), min(held, value)
        values[j] = value


@compiled(error_model="numpy")
def _draw_visits(
    sources: Ids, visits: Ids, each: int, sink: int, key: int, node: Ids, weight: Weights
) -> None:
    """Draw with replacement, so that an item's expected weight is its share of all visits (4.3.2)."""
    size = node.shape[1]
    for i in range(len(sources)):
        own, n = visits[i * each : (i + 1) * each], 0
        for v in range(each):
            own[n] = own[v]
            n += own[v] != sources[i] and own[v] < sink
        for j in range(size if n else 0):
            node[i, j] = own[below(draw(draw(key, uint64(sources[i]) + uint64(2**62)), j), n)]
            weight[i, j] = 1 / size
