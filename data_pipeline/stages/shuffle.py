"""The second pass: number users and items, and sort the rows into buckets of whole users."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_pipeline.readers.ids import distinct, id_order, joined, positions
from data_pipeline.stages.executor import DaskExecutor, fresh
from data_pipeline.stages.scan import ScannedLog, Spill, spilled_times

Rows = dict[str, np.ndarray]
"""Equally long columns: those of `COLUMNS`, with `basket` only until the baskets are found."""

COLUMNS = {"user": np.int32, "item": np.int32, "time": np.int64, "part": np.int8, "basket": np.int64}
ROLES = ("user", "item")
FAN_IN = 8


@dataclass(frozen=True)
class Slice:
    """Rows `start` to `stop` of a file that holds `rows` rows, one column after the other."""

    path: Path
    rows: int
    start: int
    stop: int
    baskets: bool = False


@dataclass(frozen=True)
class Shuffled:
    ids: dict[str, pa.Array]
    buckets: list[list[Slice]]
    """Each holds a range of users, with their rows in the order of the files."""
    dropped: Counter[str]
    span: tuple[int, int]
    """The first and last time, before the time filter."""


def take(rows: Rows, which: np.ndarray) -> Rows:
    if which.dtype == np.bool_ and which.all():
        return rows
    return {name: values[which] for name, values in rows.items()}


def save(rows: Rows, folder: Path) -> Slice:
    path = fresh(folder)
    with path.open("wb") as file:
        for name in filter(rows.__contains__, COLUMNS):
            file.write(np.ascontiguousarray(rows[name], COLUMNS[name]).data)
    return Slice(path, len(rows["user"]), 0, len(rows["user"]), "basket" in rows)


def gather(slices: list[Slice]) -> Rows:
    size, names = sum(s.stop - s.start for s in slices), list(COLUMNS)[: None if slices[0].baskets else -1]
    rows: Rows = {name: np.empty(size, COLUMNS[name]) for name in names}
    filled = 0
    for piece in slices:
        size, offset = piece.stop - piece.start, 0
        with piece.path.open("rb") as file:
            for values in rows.values():
                file.seek(offset + piece.start * values.itemsize)
                file.readinto(values[filled : filled + size].data)
                offset += piece.rows * values.itemsize
        filled += size
    return rows


def shuffle(
    log: ScannedLog, period: tuple[int, int] | None, dask: DaskExecutor, bucket_rows: int
) -> Shuffled:
    """Keeps the events from the start of `period` until just before its end."""
    groups = [log.spills[start : start + FAN_IN] for start in range(0, len(log.spills), FAN_IN)]
    users, items = _tally(groups, dask)
    ids = {"user": users["id"].combine_chunks(), "item": items["id"].combine_chunks()}
    counts = users["n"].to_numpy()
    _, bucket_of = np.unique((np.cumsum(counts) - counts) // bucket_rows, return_inverse=True)
    bucket_of = bucket_of.astype(np.min_scalar_type(bucket_of[-1]))  # NumPy sorts small integers by radix
    firsts = np.cumsum([0] + [sum(spill.rows for spill in group) for group in groups])
    # Through a file, so that a cluster is not sent the ids with every task.
    shared = Spill(log.spills[0].stem.with_name("all"), 0, 0, ())
    shared.save("user", pa.table({"id": ids["user"], "bucket": bucket_of}))
    shared.save("item", pa.table({"id": ids["item"]}))
    jobs = [(group, shared, log.reading, int(firsts[n]), period) for n, group in enumerate(groups)]
    results = [result for group in dask.map("Grouping by user", scatter, jobs) for result in group]
    for spill in log.spills:
        spill.path("rows").unlink()
    buckets = [
        [
            replace(whole, start=int(edges[bucket]), stop=int(edges[bucket + 1]))
            for whole, edges, _ in results
            if edges[bucket] < edges[bucket + 1]
        ]
        for bucket in range(int(bucket_of[-1]) + 1)
    ]
    outside = int(firsts[-1] - sum(edges[-1] for _, edges, _ in results))
    span = min(span[0] for *_, span in results), max(span[1] for *_, span in results)
    return Shuffled(
        {role: own.cast(pa.string()) for role, own in ids.items()},
        [slices for slices in buckets if slices],
        +Counter({"outside the time range": outside}),
        span,
    )


def _tally(groups: list[list[Spill]], dask: DaskExecutor) -> list[pa.Table]:
    """Each user and each item with its number of rows, merged as a tree to bound the memory."""
    while True:
        merged = dask.map("Collecting ids", merge_ids, [(group,) for group in groups])
        if len(merged) == 1:
            tables = [merged[0].load(role) for role in ROLES]
            return [table.take(id_order(table["id"].combine_chunks())) for table in tables]
        groups = [merged[start : start + FAN_IN] for start in range(0, len(merged), FAN_IN)]


def merge_ids(group: list[Spill]) -> Spill:
    merged = Spill(fresh(group[0].stem.parent), 0, 0, ())
    for role in ROLES:
        tables = [spill.load(role) for spill in group]
        ids, codes = distinct(joined([table["id"].combine_chunks() for table in tables]))
        counts = np.bincount(codes, np.concatenate([table["n"].to_numpy() for table in tables]))
        merged.save(role, pa.table({"id": ids, "n": counts.astype(np.int64)}).filter(counts > 0))
    return merged


def scatter(
    group: list[Spill], shared: Spill, reading: str, first: int, period: tuple[int, int] | None
) -> list[tuple[Slice, NDArray[np.int64], tuple[int, int]]]:
    """For each spill: its new file, where each bucket starts in that, and its first and last time."""
    numbers = {}
    for role in ROLES:
        own = [spill.load(role)["id"].combine_chunks() for spill in group]
        found = positions(joined(own), shared.load(role)["id"].combine_chunks())
        numbers[role] = np.split(found, np.cumsum([len(ids) for ids in own]))
    bucket_of = shared.load("user")["bucket"].to_numpy()
    results = []
    for number, spill in enumerate(group):
        table = spill.load("rows")
        rows = {role: numbers[role][number].take(table[role].to_numpy()) for role in ROLES}
        rows["time"] = (
            spilled_times(spill, table, reading) if spill.readings else np.arange(spill.rows) + first
        )
        if "basket" in table.column_names:
            rows["basket"] = table["basket"].to_numpy()
        first += spill.rows
        span = int(rows["time"].min()), int(rows["time"].max())
        if period:
            rows = take(rows, (rows["time"] >= period[0]) & (rows["time"] < period[1]))
        bucket = bucket_of.take(rows["user"])
        if (bucket[1:] < bucket[:-1]).any():
            rows = take(rows, np.argsort(bucket, kind="stable"))
        edges = np.cumsum(np.r_[0, np.bincount(bucket, minlength=int(bucket_of[-1]) + 1)])
        whole = save(rows | {"part": np.full(len(bucket), spill.part, np.int8)}, spill.stem.parent)
        results.append((whole, edges, span))
    return results
