"""The first pass: parse each piece of the log, and spill its ids and times to disk."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline import limits
from data_pipeline.config import DataConfig
from data_pipeline.errors import BadRow, DataError, shown
from data_pipeline.readers import blocks
from data_pipeline.readers.columns import choose
from data_pipeline.readers.ids import as_compact_ids, as_hashes
from data_pipeline.readers.table import Chunk, Extent, Piece, Table
from data_pipeline.readers.times import CERTAIN, ORDERS, Times, as_times, check_units
from data_pipeline.readers.values import as_mask, as_numbers, refuse
from data_pipeline.stages.executor import DaskExecutor, fresh


@dataclass(frozen=True)
class Spill:
    """One chunk's rows on disk. Users and items are positions in the chunk's own lists of ids."""

    stem: Path
    part: int
    rows: int
    readings: tuple[str, ...]

    def path(self, content: str) -> Path:
        return self.stem.with_name(f"{self.stem.name}-{content}")

    def save(self, content: str, table: pa.Table) -> None:
        with pa.ipc.new_file(str(self.path(content)), table.schema) as writer:
            writer.write(table)

    def load(self, content: str) -> pa.Table:
        with pa.OSFile(str(self.path(content))) as file:
            return pa.ipc.open_file(file).read_all()


@dataclass
class Scanned:
    """What one piece held. Faults are returned, not raised: the piece may have started inside quotes."""

    extent: Extent = field(default_factory=Extent)
    spills: list[Spill] = field(default_factory=list)
    rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    units: list[dict[str, tuple[int, int]]] = field(default_factory=list)
    forms: dict[str, str] = field(default_factory=dict)
    """An example of a time that is a `date`, and of one that is a `number`."""
    faults: dict[str, BadRow] = field(default_factory=dict)
    """The first `error`, the first `ambiguous` date, and the first misfit of each order of dates."""


@dataclass(frozen=True)
class ScannedLog:
    spills: list[Spill]
    rows: int
    dropped: Counter[str]
    reading: str
    unit: str | None


def event_columns(table: Table, config: DataConfig) -> dict[str, str]:
    """The name of the column for each role that is needed."""
    roles = ["user", "item"]
    roles += ["time"] if config.columns.time is not False else []
    roles += ["rating"] if config.filters.min_rating is not None else []
    roles += ["basket"] if config.columns.basket else []
    names = {
        role: choose(table, role, getattr(config.columns, role), f"data.columns.{role}") for role in roles
    }
    if names["user"] == names["item"]:
        raise DataError(f"{names['user']!r} is both the user and the item column. Check data.columns.")
    return names


def scan(
    tables: list[tuple[int, Table]], config: DataConfig, scratch: Path, dask: DaskExecutor, block: int
) -> ScannedLog:
    """`tables` pairs each table with the part that it belongs to, if the user has split the log."""
    jobs = [
        (piece, event_columns(table, config), part, config, scratch, block)
        for part, table in tables
        for piece in blocks.pieces(table, block)
    ]
    # A fault in the first rows of a long log should not wait for all the others to be read.
    first = dask.map("Reading", scan_piece, jobs[:1]) if len(jobs) > 32 else []
    if first and "error" in first[0].faults:
        raise tables[0][1].error(first[0].faults["error"])
    results = first + dask.map("Reading", scan_piece, jobs[len(first) :])

    total = Scanned()
    faults: dict[str, tuple[int, DataError]] = {}
    stop = lines = 0
    for (piece, *rest), result in zip(jobs, results, strict=True):
        if not piece.start:
            lines = 0
        elif result.extent.start != stop:  # The piece before it ran on, to close a quote.
            [result] = dask.map("Reading", scan_piece, [(replace(piece, start=stop), *rest)])
        for kind, fault in result.faults.items():
            error = piece.table.error(BadRow(lines + fault.position, fault.problem))
            faults.setdefault(kind, (total.rows + fault.position, error))
        if "error" in faults:
            raise faults["error"][1]
        stop, lines = result.extent.stop, lines + result.extent.lines
        total.spills += result.spills
        total.rows += result.rows
        total.dropped += result.dropped
        total.units += result.units
        for form, example in result.forms.items():
            total.forms.setdefault(form, f"{example} in {piece.table.file.label}")
    if len(total.forms) > 1:
        raise DataError(
            f"The times mix numbers ({total.forms['number']}) and dates ({total.forms['date']}). "
            "Write them all alike."
        )
    if total.rows > limits.EVENTS:
        raise DataError(f"The log has {total.rows:,} rows. The limit is {limits.EVENTS:,}.")
    unit = check_units(total.units, config.public_source)
    return ScannedLog(total.spills, total.rows, total.dropped, _order_of_dates(faults), unit)


def _order_of_dates(faults: dict[str, tuple[int, DataError]]) -> str:
    possible = [order for order in ORDERS if order not in faults]
    if not possible:  # The order that held longest is likely the true one, so its misfit is the bad row.
        _, error = max((faults[order] for order in ORDERS), key=lambda fault: fault[0])
        raise DataError(f"{error}, and no other order fits all rows. Mend the row, or set data.time_format.")
    if len(possible) > 1 and "ambiguous" in faults:
        raise DataError(
            f"{faults['ambiguous'][1]}, and all dates can be read {' or '.join(possible)}. "
            "Set data.time_format, for example to '%d/%m/%Y' or '%m/%d/%Y %H:%M'."
        )
    return possible[0]


def scan_piece(
    piece: Piece, names: dict[str, str], part: int, config: DataConfig, scratch: Path, block: int
) -> Scanned:
    result = Scanned()
    try:
        for chunk in blocks.chunks(piece, list(names.values()), block, result.extent):
            try:
                _scan_chunk(chunk, names, config, Spill(fresh(scratch), part, 0, ()), result)
            except BadRow as fault:
                raise BadRow(chunk.line(fault.position), fault.problem) from None
    except BadRow as fault:
        result.faults["error"] = BadRow(fault.position, fault.problem)  # a copy does not hold on to the chunk
    return result


def _scan_chunk(
    chunk: Chunk, names: dict[str, str], config: DataConfig, spill: Spill, result: Scanned
) -> None:
    ids, codes = {}, {}
    for role in ("user", "item"):
        ids[role], codes[role] = as_compact_ids(chunk.columns[names[role]], names[role])
    kept = np.arange(len(codes["user"]), dtype=np.int32)
    size = len(kept)
    result.rows += size
    for role in ("user", "item"):
        if pa.types.is_string(ids[role].type) and (empty := as_mask(pc.equal(ids[role], ""))).any():
            missing = empty[codes[role][kept]]
            result.dropped[f"no {role}"] += int(missing.sum())
            kept = kept[~missing]

    def column(role: str) -> pa.Array:
        values = chunk.columns[names[role]]
        return values if len(kept) == size else values.take(kept)

    try:
        if "rating" in names:
            ratings = as_numbers(column("rating"), names["rating"])
            refuse(np.isnan(ratings), column("rating"), names["rating"], ", but min_rating needs a number.")
            # In single precision, or a stored 3.7 could fall short of a minimum of 3.7.
            low = ratings.astype(np.float32) < np.float32(config.filters.min_rating)
            result.dropped["rating below the minimum"] += int(low.sum())
            kept = kept[~low]
        if not len(kept):
            return
        times = as_times(column("time"), names["time"], config.time_format) if "time" in names else Times({})
        baskets = {"basket": as_hashes(column("basket"), names["basket"])} if "basket" in names else {}
    except BadRow as fault:
        raise BadRow(int(kept[fault.position]), fault.problem) from None
    if times.readings:
        result.units.append(times.units or {})
        result.forms.setdefault("date" if times.units is None else "number", shown(column("time")[0]))
    for kind, found in {**times.misfits, "ambiguous": times.example}.items():
        if found and kind not in result.faults:
            result.faults[kind] = BadRow(chunk.line(int(kept[found.position])), found.problem)

    if len(kept) < size:
        codes = {role: values[kept] for role, values in codes.items()}
    spill = replace(spill, rows=len(kept), readings=tuple(times.readings))
    spill.save("rows", pa.table(codes | times.readings | baskets))
    for role in ("user", "item"):
        spill.save(role, pa.table({"id": ids[role], "n": np.bincount(codes[role], minlength=len(ids[role]))}))
    result.spills.append(spill)


def spilled_times(spill: Spill, rows: pa.Table, order: str) -> np.ndarray:
    return rows[CERTAIN if CERTAIN in spill.readings else order].to_numpy()
