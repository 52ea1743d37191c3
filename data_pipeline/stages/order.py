"""Puts one bucket's events in order, finds its baskets, and drops repeats."""

from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from data_pipeline.config import DataConfig, FileSplit
from data_pipeline.stages.shuffle import Rows, Slice, gather, save, take

Mask = NDArray[np.bool_]


class Overlap(Exception):
    """The user's own splits clash. Arguments: the kind of clash, the user, the item and the two parts."""


def order_bucket(slices: list[Slice], scratch: Path, config: DataConfig) -> tuple[Slice, Counter[str]]:
    """Sort by user, part and time. Returns the rows, and why others were dropped."""
    rows = gather(slices)
    if "basket" in rows:
        rows["time"] = _basket_times(rows["user"], rows.pop("basket"), rows["time"])
    rows = take(rows, stable_order(rows["user"], rows["part"], _time_key(rows["time"])))
    if config.ties == "random":
        draws = draw(config.seed, rows["user"], places(rows["user"])) >> np.uint64(24)
        rows = take(rows, stable_order(rows["user"], rows["part"], _time_key(rows["time"]), draws))
    elif config.together:
        _forget_order_within_baskets(rows, config.seed)
    if isinstance(config.split, FileSplit):
        _check_overlap(rows, config, config.split)
    if config.repeats == "first":
        kept = take(rows, _first_of(rows["user"], rows["item"]))
    else:
        kept = rows if config.ties == "file" else take(rows, _originals(rows, config))
    reason = "repeat" if config.repeats == "first" else "copy of a row"
    return save(kept, scratch), Counter({reason: len(rows["user"]) - len(kept["user"])})


def tied(rows: Rows) -> Mask:
    """Whether each row but the first has the user and the time of the one before it."""
    return (rows["time"][1:] == rows["time"][:-1]) & (rows["user"][1:] == rows["user"][:-1])


def runs(user: np.ndarray) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where each user's rows start, and how many they are."""
    starts = np.flatnonzero(np.r_[True, user[1:] != user[:-1]]) if len(user) else np.zeros(0, np.int64)
    return starts, np.diff(np.r_[starts, len(user)])


def places(user: np.ndarray) -> NDArray[np.int64]:
    """Of each row among its user's, from 0."""
    starts, lengths = runs(user)
    return np.arange(len(user)) - np.repeat(starts, lengths)


def draw(seed: int, user: np.ndarray, number: np.ndarray | int) -> NDArray[np.uint64]:
    """Random bits for each user and number. A generator's stream would make them depend on the buckets."""
    key = ((user.astype(np.int64) << 32) + number).view(np.uint64)
    return _scramble(key + _scramble(np.array([seed + 1], np.uint64)))


def stable_order(*keys: np.ndarray) -> NDArray[np.int64]:
    """Like `np.lexsort(keys[::-1])`, but several times faster.

    NumPy's plain sort is vectorised and its stable sorts are not. So pack as many bits of the keys as fit
    above each row's position into one integer, and sort those, from the least significant bits on.
    """
    size = len(keys[0])
    low = size.bit_length()
    positions = np.arange(size, dtype=np.uint64)
    packed, used = positions.copy(), low
    order: NDArray[np.int64] | None = None

    def sort() -> NDArray[np.int64]:
        packed.sort()
        moves = (packed & np.uint64((1 << low) - 1)).view(np.int64)
        return moves if order is None else order[moves]

    for key in reversed(keys):
        least = int(key.min())
        if not (bits := (int(key.max()) - least).bit_length()):
            continue
        digits = np.subtract(key, least, dtype=np.int64).view(np.uint64)
        while bits:
            if used == 64:
                order = sort()
                packed, used = positions.copy(), low
            packed |= (digits if order is None else digits[order]) << np.uint64(used)
            taken = min(bits, 64 - used)
            used, bits = used + taken, bits - taken
            if bits:
                digits >>= np.uint64(taken)
    return sort()


def _scramble(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _time_key(time: NDArray[np.int64]) -> NDArray[np.int64]:
    seconds = time // 10**9
    return seconds if np.array_equal(seconds * 10**9, time) else time  # fewer bits to sort


def _basket_times(user: np.ndarray, basket: np.ndarray, time: np.ndarray) -> NDArray[np.int64]:
    """Gives all events of a basket its last time. Baskets that overlap in time become one, as neither is
    known strictly before the other."""
    times, tick = np.unique(time, return_inverse=True)
    tick += user.astype(np.int64) * len(times)  # So no user's span reaches into the next one's.
    order = stable_order(user, basket)
    own, named = user[order], basket[order]
    starts = np.flatnonzero(np.r_[True, (own[1:] != own[:-1]) | (named[1:] != named[:-1]) | (named[1:] == 0)])
    first, last = (each.reduceat(tick[order], starts) for each in (np.minimum, np.maximum))
    by_first = np.argsort(first)
    first, reach = first[by_first], np.maximum.accumulate(last[by_first])
    ends = reach[np.r_[first[1:] > reach[:-1], True]]
    return times[ends[np.searchsorted(ends, tick)] % len(times)]


def _forget_order_within_baskets(rows: Rows, seed: int) -> None:
    """The items get a seeded order that owes nothing to the file's, or to their ids'."""
    joined = tied(rows) & (rows["part"][1:] == rows["part"][:-1])
    at = np.flatnonzero(np.r_[joined, False] | np.r_[False, joined])
    if len(at):
        item, basket = rows["item"][at], np.cumsum(np.r_[True, ~joined[at[1:] - 1]])
        draws = _scramble(draw(seed, rows["user"][at], item) + rows["time"][at].view(np.uint64))
        rows["item"][at] = item[stable_order(basket, draws >> np.uint64(40), item)]


def _first_of(user: np.ndarray, *keys: np.ndarray) -> Mask:
    """Each user's first row with each value of the keys. `user` is sorted."""
    order, same = stable_order(user, *keys), user[1:] == user[:-1]
    for key in (key.take(order) for key in keys):
        same &= key[1:] == key[:-1]
    first = np.ones(len(user), np.bool_)
    first[order[1:][same]] = False
    return first


def _originals(rows: Rows, config: DataConfig) -> Mask:
    """A copy has the user, item and time of another row. Without times, it follows its original directly."""
    user, item, part = rows["user"], rows["item"], rows["part"]
    first = _first_of(np.cumsum(np.r_[True, ~tied(rows)]), item)
    if config.columns.time is False and not config.columns.basket:
        listed = np.r_[False, tied(rows)] | np.r_[tied(rows), False]
        other = (user[1:] != user[:-1]) | (item[1:] != item[:-1]) | (part[1:] != part[:-1])
        first[1:] &= other | listed[1:] | listed[:-1]
    return first


def _check_overlap(rows: Rows, config: DataConfig, split: FileSplit) -> None:
    def refuse(kind: str, rows: Rows, clash: Mask) -> None:
        clash &= (rows["user"][1:] == rows["user"][:-1]) & (rows["part"][1:] != rows["part"][:-1])
        if clash.any():
            at = int(clash.argmax()) + 1
            raise Overlap(
                kind, int(rows["user"][at]), int(rows["item"][at]), *rows["part"][at - 1 : at + 1].tolist()
            )

    timed = config.columns.time is not False
    keys = ["item"] if config.repeats == "first" else ["item", "time"] if timed else []
    if keys:
        alike = take(rows, stable_order(rows["user"], *(rows[key] for key in keys)))
        refuse("shared", alike, np.all([alike[key][1:] == alike[key][:-1] for key in keys], axis=0))
    if config.together:
        by_time = take(rows, stable_order(rows["user"], _time_key(rows["time"])))
        refuse("basket", by_time, tied(by_time))
    if split.ordered and timed:
        refuse("early", rows, rows["time"][1:] < rows["time"][:-1])
