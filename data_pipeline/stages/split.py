"""The work on one bucket of users: put events in order, drop repeats, filter, split and write."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from data_pipeline.config import DataConfig, FileSplit
from data_pipeline.load import PARTS
from data_pipeline.stages.shuffle import Rows, Slice, gather, save, take

TRAIN, VAL, TEST = range(3)
Mask = NDArray[np.bool_]


class Overlap(Exception):
    """The user's own splits clash. Arguments: the kind of clash, the user, the item and the two parts."""


@dataclass(frozen=True)
class Rules:
    min_user_events: int
    items: Mask
    """The items that the k-core filter has not yet removed."""
    split: str
    cuts: tuple[int, ...]


@dataclass(frozen=True)
class Census:
    core: NDArray[np.int64]
    """Events per item after the k-core filter."""
    items: Mask
    trained: Mask
    users: NDArray[np.int32]
    rows: NDArray[np.int64]
    dropped: Counter[str]
    pairs: int
    """Of consecutive events of one user."""
    tied_pairs: int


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


def _runs(user: np.ndarray) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where each user's rows start, and how many they are."""
    starts = np.flatnonzero(np.r_[True, user[1:] != user[:-1]]) if len(user) else np.zeros(0, np.int64)
    return starts, np.diff(np.r_[starts, len(user)])


def _scramble(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser. A generator's stream would make the draws depend on the buckets."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _time_key(time: NDArray[np.int64]) -> NDArray[np.int64]:
    seconds = time // 10**9
    return seconds if np.array_equal(seconds * 10**9, time) else time  # fewer bits to sort


def order_bucket(slices: list[Slice], path: Path, config: DataConfig) -> tuple[Slice, int]:
    """Sort by user, part and time, and drop repeats. Returns the rows and the number of repeats."""
    rows = gather(slices)
    rows = take(rows, stable_order(rows["user"], rows["part"], _time_key(rows["time"])))
    user, part = rows["user"], rows["part"]
    if config.ties == "random":
        starts, lengths = _runs(user)
        place = (user.astype(np.int64) << 32) + np.arange(len(user)) - np.repeat(starts, lengths)
        draws = _scramble(place.view(np.uint64) + _scramble(np.array([config.seed + 1], np.uint64)))
        rows = take(rows, stable_order(user, part, _time_key(rows["time"]), draws >> np.uint64(24)))
    if isinstance(config.split, FileSplit):
        _check_overlap(rows, config, config.split)
    size = len(user)
    if config.repeats == "first":
        order = stable_order(user, rows["item"])
        item = rows["item"][order]
        first = np.ones(size, np.bool_)
        first[order[1:][(user[1:] == user[:-1]) & (item[1:] == item[:-1])]] = False
        rows = take(rows, first)
    return save(rows, path), size - len(rows["user"])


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
    if split.ordered and timed:
        refuse("early", rows, rows["time"][1:] < rows["time"][:-1])


def _select(bucket: Slice, rules: Rules) -> tuple[Rows, Counter[str], NDArray[np.int64]]:
    """The rows that stay with their parts, the reasons why others do not, and the k-core's item counts."""
    rows = gather([bucket])
    dropped: Counter[str] = Counter()

    def keep(mask: Mask, reason: str) -> Rows:
        dropped[reason] += len(mask) - int(np.count_nonzero(mask))
        return take(rows, mask)

    if not rules.items.all():
        rows = keep(rules.items[rows["item"]], "item with too few events")
    if rules.min_user_events > 1:
        _, lengths = _runs(rows["user"])
        rows = keep(np.repeat(lengths >= rules.min_user_events, lengths), "user with too few events")
    core = np.bincount(rows["item"], minlength=len(rules.items))
    starts, lengths = _runs(rows["user"])
    if rules.split == "last":
        rows["part"][(starts + lengths - 1)[lengths >= 2]] = TEST
        rows["part"][(starts + lengths - 2)[lengths >= 3]] = VAL
        return rows, +dropped, core
    if rules.split == "time":
        rows["part"] = np.searchsorted(rules.cuts, rows["time"], side="right").astype(np.int8)
    rows = keep(np.repeat(rows["part"][starts] == TRAIN, lengths), "user without training events")
    return rows, +dropped, core


def count_bucket(bucket: Slice, rules: Rules) -> Census:
    rows, dropped, core = _select(bucket, rules)
    user, item, time, part = rows["user"], rows["item"], rows["time"], rows["part"]
    counts = core if rules.split == "last" else np.bincount(item, minlength=len(core))
    held_out = part != TRAIN
    trained = counts > np.bincount(item[held_out], minlength=len(core))
    sizes = np.bincount(part[held_out], minlength=len(PARTS))
    sizes[TRAIN] = len(part) - sizes.sum()
    users = user[_runs(user)[0]]
    tied = int(np.count_nonzero((user[1:] == user[:-1]) & (time[1:] == time[:-1])))
    return Census(core, counts > 0, trained, users, sizes, dropped, len(user) - len(users), tied)


def write_bucket(bucket: Slice, rules: Rules, first_user: int, items: Mask, folder: Path, name: str) -> None:
    """Number the users from `first_user` and the `items` from zero, and write a file for each part."""
    rows, _, _ = _select(bucket, rules)
    _, lengths = _runs(rows["user"])
    table = pa.table(
        {
            "user": np.repeat(np.arange(first_user, first_user + len(lengths), dtype=np.int32), lengths),
            "item": rows["item"]
            if items.all()
            else (np.cumsum(items, dtype=np.int32) - 1).take(rows["item"]),
            "time": pa.array(rows["time"], pa.timestamp("ns", "UTC")),
        }
    )
    for number, part in enumerate(PARTS):
        pq.write_table(
            table.filter(rows["part"] == number),
            folder / part / name,
            use_dictionary=False,
            column_encoding=dict.fromkeys(table.column_names, "DELTA_BINARY_PACKED"),
            compression="none",
            write_statistics=["user"],
        )
