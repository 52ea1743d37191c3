"""Filters one bucket of users, deals its events out to the splits, and writes them."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from data_pipeline.config import DataConfig, FileSplit, LastSplit, RandomSplit, TimeSplit
from data_pipeline.load import PARTS
from data_pipeline.stages.executor import fresh
from data_pipeline.stages.order import Mask, draw, places, runs, stable_order, tied
from data_pipeline.stages.shuffle import Rows, Slice, gather, take

TRAIN, VAL, TEST = range(3)


@dataclass(frozen=True)
class Rules:
    config: DataConfig
    items: Mask
    """The items that the k-core filter has not yet removed."""
    cuts: tuple[int, ...] = ()
    """Of a split by time, once they are known."""


@dataclass(frozen=True)
class Census:
    core: NDArray[np.int64]
    """Events per item after the k-core filter."""
    items: Mask
    trained: Mask
    users: NDArray[np.int32]
    rows: NDArray[np.int64]
    held_out_users: NDArray[np.int64]
    """With events in validation, and in test."""
    dropped: Counter[str]
    pairs: int
    """Of consecutive events of one user."""
    tied_pairs: int


def _select(bucket: Slice, rules: Rules) -> tuple[Rows, Counter[str], NDArray[np.int64]]:
    """The rows that stay with their parts, the reasons why others do not, and the k-core's item counts."""
    rows, config = gather([bucket]), rules.config
    dropped: Counter[str] = Counter()

    def keep(mask: Mask, reason: str) -> Rows:
        dropped[reason] += len(mask) - int(np.count_nonzero(mask))
        return take(rows, mask)

    if not rules.items.all():
        rows = keep(rules.items[rows["item"]], "item with too few events")
    if (least := config.filters.min_user_events) > 1:
        _, lengths = runs(rows["user"])
        rows = keep(np.repeat(lengths >= least, lengths), "user with too few events")
    core = np.bincount(rows["item"], minlength=len(rules.items))
    if isinstance(config.split, TimeSplit):
        rows["part"] = np.searchsorted(rules.cuts, rows["time"], side="right").astype(np.int8)
    if isinstance(config.split, TimeSplit | FileSplit):
        starts, lengths = runs(rows["user"])
        rows = keep(np.repeat(rows["part"][starts] == TRAIN, lengths), "user without training events")
    if len(rows["user"]) and not isinstance(config.split, TimeSplit):
        _hold_out(rows, config)
    return rows, +dropped, core


def _hold_out(rows: Rows, config: DataConfig) -> None:
    """Sets the part of whole baskets. Without `ties: together`, each event is one."""
    split, user, part, opens = config.split, rows["user"], rows["part"], None
    if config.together and (joined := tied(rows)).any():
        opens = np.r_[True, ~joined]
        user, part = user[opens], part[opens]
    if isinstance(split, LastSplit):
        starts, lengths = runs(user)
        part[(starts + lengths - 1)[lengths >= 2]] = TEST
        part[(starts + lengths - 2)[lengths >= 3]] = VAL
    elif isinstance(split, RandomSplit):
        part = _dealt(user, {TEST: split.test, VAL: split.val}, False, config.seed)
    elif isinstance(split, FileSplit) and isinstance(split.val, float):
        trained = part == TRAIN
        part[trained] = _dealt(user[trained], {VAL: split.val}, split.ordered, config.seed)
    if opens is None:
        rows["part"] = part
    else:
        later = np.flatnonzero(~opens)
        rows["part"][opens], rows["part"][later] = part, part[later - np.arange(1, len(later) + 1)]


def _dealt(user: np.ndarray, shares: dict[int, float], ordered: bool, seed: int) -> NDArray[np.int8]:
    """Takes the shares of each user's baskets, from the end or at random, and leaves at least one."""
    (starts, lengths), place = runs(user), places(user)
    if not ordered:
        place[stable_order(user, draw(seed, user, 1 + place) >> np.uint64(24))] = place.copy()
    # Rounding up or down at random keeps the shares among users with few baskets, too.
    luck = (draw(seed, user[starts], 0) >> np.uint64(11)) * 2.0**-53
    from_end, parts = np.repeat(lengths - 1, lengths) - place, np.zeros(len(user), np.int8)
    for part, share in reversed(list(zip(shares, np.cumsum(list(shares.values())), strict=True))):
        held = np.minimum(np.floor(lengths * share + luck), lengths - 1)
        parts[from_end < np.repeat(held, lengths)] = part
    return parts


def count_bucket(bucket: Slice, rules: Rules) -> Census:
    rows, dropped, core = _select(bucket, rules)
    user, item, part = rows["user"], rows["item"], rows["part"]
    counts = core if core.sum() == len(item) else np.bincount(item, minlength=len(core))
    held_out = np.flatnonzero(part != TRAIN)
    trained = counts > np.bincount(item[held_out], minlength=len(core))
    sizes = np.bincount(part[held_out], minlength=len(PARTS))
    sizes[TRAIN] = len(part) - sizes.sum()
    asked = np.array([len(runs(user[held_out][part[held_out] == each])[0]) for each in (VAL, TEST)])
    users, ties = user[runs(user)[0]], int(np.count_nonzero(tied(rows)))
    return Census(core, counts > 0, trained, users, sizes, asked, dropped, len(user) - len(users), ties)


def count_before(bucket: Slice, rules: Rules, times: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many of the events that pass the filters are earlier than each time."""
    return np.searchsorted(np.sort(_select(bucket, rules)[0]["time"]), times)


def write_bucket(bucket: Slice, rules: Rules, first_user: int, items: Mask) -> tuple[list[Path], int]:
    """Number the users from `first_user` and the `items` from zero, and write a file for each part.

    Returns the files, and a sum that says which events share a basket, and that adds up over the buckets.
    """
    rows, _, _ = _select(bucket, rules)
    starts, lengths = runs(rows["user"])
    user = np.repeat(np.arange(first_user, first_user + len(lengths), dtype=np.int32), lengths)
    item = rows["item"] if items.all() else (np.cumsum(items, dtype=np.int32) - 1).take(rows["item"])
    table = pa.table({"user": user, "item": item, "time": pa.array(rows["time"], pa.timestamp("ns", "UTC"))})
    paths = [fresh(bucket.path.parent) for _ in PARTS]
    for number, path in enumerate(paths):
        pq.write_table(
            table.filter(rows["part"] == number),
            path,
            use_dictionary=False,
            column_encoding=dict.fromkeys(table.column_names, "DELTA_BINARY_PACKED"),
            compression="none",
            write_statistics=["user"],
        )
    joined = np.flatnonzero(tied(rows) if rules.config.together else [])
    return paths, int(draw(0, user[joined], joined - starts[user[joined] - first_user]).sum())
