"""The second pass: number users and items, and sort the rows into buckets of whole users."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_pipeline.config import MissingIds
from data_pipeline.errors import DataError, listed
from data_pipeline.readers.ids import distinct, id_order, joined, positions
from data_pipeline.readers.times import LATEST
from data_pipeline.stages.executor import DaskExecutor, fresh
from data_pipeline.stages.missing import missing_ids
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
    missing: dict[str, list[str]]
    """The markers that stood for no user, and for no item."""


@dataclass(frozen=True)
class Scattered:
    rows: Slice
    edges: NDArray[np.int64]
    """Where each bucket starts."""
    span: tuple[int, int]
    dropped: Counter[str]


def take(rows: Rows, which: np.ndarray) -> Rows:
    if which.dtype == np.bool_ and which.all():
        return rows
    pick = np.ndarray.__getitem__ if which.dtype == np.bool_ else np.ndarray.take  # the quicker for each
    return {name: pick(values, which) for name, values in rows.items()}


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
    log: ScannedLog, period: tuple[int, int] | None, markers: MissingIds, dask: DaskExecutor, bucket_rows: int
) -> Shuffled:
    """Keeps the events from the start of `period` until just before its end."""
    groups = [log.spills[start : start + FAN_IN] for start in range(0, len(log.spills), FAN_IN)]
    tallies, missing = dict(zip(ROLES, _tally(groups, dask), strict=True)), {}
    for role, tally in tallies.items():
        if found := missing_ids(tally, role, getattr(markers, role)):
            if len(found) == len(tally):
                raise DataError(f"Every {role} is one of {listed(found)}. Check data.missing_ids.")
            missing[role] = found
            tallies[role] = tally.filter(pc.invert(pc.is_in(tally["id"].cast(pa.string()), pa.array(found))))
    ids = {role: tally["id"].combine_chunks() for role, tally in tallies.items()}
    counts = tallies["user"]["n"].to_numpy()
    _, bucket_of = np.unique((np.cumsum(counts) - counts) // bucket_rows, return_inverse=True)
    bucket_of = bucket_of.astype(np.min_scalar_type(bucket_of[-1]))  # NumPy sorts small integers by radix
    firsts = np.cumsum([0] + [sum(spill.rows for spill in group) for group in groups])
    # Through a file, so that a cluster is not sent the ids with every task.
    shared = Spill(log.spills[0].stem.with_name("all"), 0, 0, ())
    shared.save("user", pa.table({"id": ids["user"], "bucket": bucket_of}))
    shared.save("item", pa.table({"id": ids["item"]}))
    jobs = [
        (group, shared, log.reading, int(firsts[n]), period, list(missing)) for n, group in enumerate(groups)
    ]
    inputs = [[spill.path("rows") for spill in group] for group in groups]
    results = [result for group in dask.map("Grouping by user", scatter, jobs, inputs) for result in group]
    buckets = [
        [
            replace(each.rows, start=int(each.edges[bucket]), stop=int(each.edges[bucket + 1]))
            for each in results
            if each.edges[bucket] < each.edges[bucket + 1]
        ]
        for bucket in range(int(bucket_of[-1]) + 1)
    ]
    return Shuffled(
        {role: own.cast(pa.string()) for role, own in ids.items()},
        [slices for slices in buckets if slices],
        sum((each.dropped for each in results), Counter()),
        (min(each.span[0] for each in results), max(each.span[1] for each in results)),
        missing,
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
    group: list[Spill],
    shared: Spill,
    reading: str,
    first: int,
    period: tuple[int, int] | None,
    marked: list[str],
) -> list[Scattered]:
    """Sorts each spill by bucket. In the `marked` roles, some ids are markers and have no number."""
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
        rows["time"] = spilled_times(spill, table, reading, first)
        if "basket" in table.column_names:
            rows["basket"] = table["basket"].to_numpy()
        first += spill.rows
        dropped: Counter[str] = Counter()
        for role in marked:
            dropped[f"no {role}"] = int((rows[role] < 0).sum())
            rows = take(rows, rows[role] >= 0)
        span = int(rows["time"].min(initial=LATEST)), int(rows["time"].max(initial=-LATEST))
        if period:
            inside = (rows["time"] >= period[0]) & (rows["time"] < period[1])
            dropped["outside the time range"] = len(inside) - int(inside.sum())
            rows = take(rows, inside)
        bucket = bucket_of.take(rows["user"])
        if (bucket[1:] < bucket[:-1]).any():
            rows = take(rows, np.argsort(bucket, kind="stable"))
        edges = np.cumsum(np.r_[0, np.bincount(bucket, minlength=int(bucket_of[-1]) + 1)])
        whole = save(rows | {"part": np.full(len(bucket), spill.part, np.int8)}, spill.stem.parent)
        results.append(Scattered(whole, edges, span, dropped))
    return results
