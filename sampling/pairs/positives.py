"""What a query should find: an item that shares a user with it, or the user's next item."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sampling.graph import Ids, Interactions
from sampling.jit import compiled
from sampling.neighborhoods import Weights
from sampling.rng import below, draw

RECENT_EVENTS = 20


class Positives(NamedTuple):
    """One step's pairs. Each place in `history` asks for its `target`, with its row up to there."""

    history: Ids
    """`[rows, length]`; a short row is padded on the right."""
    target: Ids
    weight: Weights | None = None
    """Of each pair in the loss, with a mean of 1; 0 for padding. None if all are alike."""
    first: NDArray[np.int32] | None = None
    """The training event at which each row starts, if it is a run of a user's events."""


def cointeracted(data: Interactions, batches: int, size: int, rng: np.random.Generator) -> tuple[Ids, Ids]:
    """`[batches, size]` heads, without replacement in a batch, and an item one step from each (5.3.4)."""
    linked = np.flatnonzero(data.item_count).astype(np.uint32)
    return _cointeracted(data.graph.start, data.graph.neighbor, linked, batches, size, rng.integers(2**63))


@compiled()
def _cointeracted(start: Ids, neighbor: Ids, pool: Ids, batches: int, size: int, key: int) -> tuple[Ids, Ids]:
    heads, targets = np.empty((batches, size), np.uint32), np.empty((batches, size), np.uint32)
    for batch in range(batches):
        for i in range(size):
            own = draw(key, batch * size + i)
            place = i % len(pool)
            pick = place + np.int64(below(own, len(pool) - place))
            pool[place], pool[pick] = pool[pick], pool[place]
            head = node = pool[place]
            # A step can lead back to the head. Some items have no other, so the tries are limited.
            for hop in range(32):
                node = neighbor[start[node] + below(draw(own, hop), start[node + 1] - start[node])]
                if hop % 2 and node != head:
                    break
            heads[batch, i], targets[batch, i] = head, node
    return heads, targets


def next_items(
    data: Interactions, window: int, size: int, recency: float, rng: np.random.Generator
) -> Iterator[Positives]:
    """Endless batches of about `size` pairs. Each pass has once every event that has a later basket,
    with an item of the next one."""
    if not data.followed.any():
        raise ValueError("no user has two training baskets, so there is no next item to learn from.")
    while True:
        first, length = _windows(data, min(window, size), rng)
        # Rows of a like length go together, so that little of a batch is padding.
        order = rng.permutation(len(first))
        if window > 1:
            order = order[np.argsort(-length[order], kind="stable")]
        first, length = first[order], length[order]
        count = max(1, round(int(length.sum()) / size))
        cuts = np.searchsorted(length.cumsum(), np.linspace(0, length.sum(), count + 1), "right")
        for batch in rng.permutation(count):
            rows = slice(cuts[batch], cuts[batch + 1])
            if rows.stop > rows.start:
                yield _gather(data, first[rows], length[rows], recency, rng)


def _windows(
    data: Interactions, window: int, rng: np.random.Generator
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Cut each user's transitions into runs of `window`, at a random offset unless one run holds all."""
    begin, pairs = data.user_start[:-1], data.followed
    shift = rng.integers(window, size=len(pairs)) * (pairs > window)
    runs = -(-(pairs + shift) // window)
    first = np.repeat((begin - shift - (runs.cumsum() - runs) * window).astype(np.int32), runs)
    first += np.arange(len(first), dtype=np.int32) * np.int32(window)
    end = np.minimum(first + np.int32(window), np.repeat((begin + pairs).astype(np.int32), runs))
    first = np.maximum(first, np.repeat(begin.astype(np.int32), runs))
    return first, end - first


def _gather(
    data: Interactions,
    first: NDArray[np.int32],
    length: NDArray[np.int32],
    recency: float,
    rng: np.random.Generator,
) -> Positives:
    offset = np.arange(length.max())
    events = first[:, None] + np.minimum(offset, length[:, None] - 1)
    from_end = data.user_start[data.user[first] + 1, None] - events
    weight = (offset < length[:, None]) * (1 + recency * np.exp(-from_end / RECENT_EVENTS))
    following = data.following(events, 0 if data.basket is None else rng.integers(2**31, size=events.shape))
    history, target = data.item[events].astype(np.uint32), data.item[following].astype(np.uint32)
    return Positives(history, target.ravel(), (weight / weight.mean()).astype(np.float32).ravel(), first)
