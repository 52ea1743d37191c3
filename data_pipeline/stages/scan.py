"""The first pass: parse each piece of the log, and spill its ids and times to disk."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_pipeline import limits
from data_pipeline.config import DataConfig
from data_pipeline.errors import BadRow, DataError, shown
from data_pipeline.readers import blocks
from data_pipeline.readers.events import Roles
from data_pipeline.readers.ids import Listed, as_compact_ids, as_hashes, unlisted
from data_pipeline.readers.table import Chunk, Extent, Piece
from data_pipeline.readers.time_formats import TimeFormat, read_times
from data_pipeline.readers.times import CERTAIN, ORDERS, Times, check_units
from data_pipeline.readers.values import as_mask, as_numbers, passes, refuse
from data_pipeline.stages.executor import DaskExecutor, fresh
from data_pipeline.stages.opening import Opened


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


@dataclass(frozen=True)
class Job:
    """How to read the pieces of one table."""

    roles: Roles
    time_format: TimeFormat
    part: int
    config: DataConfig
    scratch: Path
    block: int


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
    time_format: TimeFormat


def scan(opened: Opened, config: DataConfig, scratch: Path, dask: DaskExecutor, block: int) -> ScannedLog:
    jobs = [
        (piece, Job(roles, opened.columns.time_format, part, config, scratch, block))
        for table, roles, part in zip(opened.tables, opened.columns.roles, opened.parts, strict=True)
        for piece in blocks.pieces(table, block)
    ]
    # A fault in the first rows of a long log should not wait for all the others to be read.
    first = dask.map("Reading", scan_piece, jobs[:1]) if len(jobs) > 32 else []
    if first and "error" in first[0].faults:
        raise opened.tables[0].error(first[0].faults["error"])
    results = first + dask.map("Reading", scan_piece, jobs[len(first) :])

    total = Scanned()
    faults: dict[str, tuple[int, DataError]] = {}
    stop = lines = 0
    for (piece, job), result in zip(jobs, results, strict=True):
        if not piece.start:
            lines = 0
        elif result.extent.start != stop:  # The piece before it ran on, to close a quote.
            [result] = dask.map("Reading", scan_piece, [(replace(piece, start=stop), job)])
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
    return ScannedLog(
        total.spills, total.rows, total.dropped, _order_of_dates(faults), unit, opened.columns.time_format
    )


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


def scan_piece(piece: Piece, job: Job) -> Scanned:
    result, names = Scanned(), [name for names in job.roles.values() for name in names]
    try:
        for chunk in blocks.chunks(piece, names, job.block, result.extent):
            try:
                try:
                    _scan_chunk(chunk, job, result)
                except Listed:  # Found among the distinct ids, so that other logs pay nothing for it.
                    chunk, rows = _row_for_each_item(chunk, job.roles["item"][0])
                    _scan_chunk(chunk, job, result, rows)
            except BadRow as fault:
                raise BadRow(chunk.line(fault.position), fault.problem) from None
    except BadRow as fault:
        result.faults["error"] = BadRow(fault.position, fault.problem)  # a copy does not hold on to the chunk
    return result


def _row_for_each_item(chunk: Chunk, name: str) -> tuple[Chunk, NDArray[np.int64]]:
    """For a chunk whose items are lists. Also returns the old row of each new one."""
    items, rows = unlisted(chunk.columns[name], name)
    columns = {other: values.take(rows) for other, values in chunk.columns.items() if other != name}
    return Chunk(columns | {name: items}, lambda row: chunk.line(int(rows[row]))), rows


def _scan_chunk(chunk: Chunk, job: Job, result: Scanned, rows: NDArray[np.int64] | None = None) -> None:
    roles, config = job.roles, job.config
    names = {role: first for role, (first, *_) in roles.items()}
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

    def column(name: str) -> pa.Array:
        return chunk.columns[name] if len(kept) == size else chunk.columns[name].take(kept)

    try:
        for name, (key, rule) in zip(roles.get("keep", []), config.filters.keep.items(), strict=True):
            wanted = passes(column(name), name, rule)
            result.dropped[f"filter on {key}"] += len(kept) - int(wanted.sum())
            kept = kept[wanted]
        if name := names.get("rating", ""):
            ratings = as_numbers(column(name), name)
            refuse(np.isnan(ratings), column(name), name, ", but min_rating needs a number.")
            # In single precision, or a stored 3.7 could fall short of a minimum of 3.7.
            low = ratings.astype(np.float32) < np.float32(config.filters.min_rating)
            result.dropped["rating below the minimum"] += int(low.sum())
            kept = kept[~low]
        if not len(kept):
            return
        cells = {name: column(name) for name in roles.get("time", [])}
        times = read_times(cells, job.time_format) if cells else Times({})
        extra = {"basket": as_hashes(column(names["basket"]), names["basket"])} if "basket" in names else {}
    except BadRow as fault:
        raise BadRow(int(kept[fault.position]), fault.problem) from None
    if times.readings:
        result.units.append(times.units or {})
        result.forms.setdefault("date" if times.units is None else "number", shown(cells[names["time"]][0]))
    for kind, found in {**times.misfits, "ambiguous": times.example}.items():
        if found and kind not in result.faults:
            result.faults[kind] = BadRow(chunk.line(int(kept[found.position])), found.problem)

    if rows is not None and "time" not in roles:  # The items of a list all take the place of its first.
        extra["place"] = np.searchsorted(rows[kept], rows[kept])
    if len(kept) < size:
        codes = {role: values[kept] for role, values in codes.items()}
    spill = Spill(fresh(job.scratch), job.part, len(kept), tuple(times.readings))
    spill.save("rows", pa.table(codes | times.readings | extra))
    for role in ("user", "item"):
        spill.save(role, pa.table({"id": ids[role], "n": np.bincount(codes[role], minlength=len(ids[role]))}))
    result.spills.append(spill)


def spilled_times(spill: Spill, rows: pa.Table, order: str, first: int) -> np.ndarray:
    """In a log without times, the rows' places. `first` is that of the spill's first row."""
    if spill.readings:
        return rows[CERTAIN if CERTAIN in spill.readings else order].to_numpy()
    return first + (rows["place"].to_numpy() if "place" in rows.column_names else np.arange(spill.rows))
