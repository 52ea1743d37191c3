"""Read delimited text, JSON Lines and Parquet in pieces of bounded size."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from data_pipeline import limits
from data_pipeline.errors import BadRow, DataError, shown
from data_pipeline.readers.parsers import parse_delimited, parse_json_lines
from data_pipeline.readers.table import Chunk, Extent, Piece, Table
from data_pipeline.readers.values import as_text, is_list

HEAD_BYTES = 1 << 16


def pieces(table: Table, block: int) -> list[Piece]:
    file = table.file
    if file.compression or file.size <= block:
        return [Piece(table)]
    with file.open() as raw:
        if table.format == "parquet":
            groups = pq.ParquetFile(raw).num_row_groups
            step = max(1, groups * block // file.size)
            return [Piece(table, start, min(start + step, groups)) for start in range(0, groups, step)]
        head = raw.read(1 << 16)
    if table.encoding != "utf-8" or re.search(rb"\r[^\n]", head):
        return [Piece(table)]
    return [Piece(table, start, min(start + block, file.size)) for start in range(0, file.size, block)]


def chunks(piece: Piece, names: Sequence[str], block: int, extent: Extent) -> Iterator[Chunk]:
    """The named columns. Keeps `extent` up to date, and raises BadRow with a line within the piece."""
    folders = {name: value for name, value in piece.table.folders.items() if name in names}
    stored = [name for name in dict.fromkeys(names) if name not in folders] or list(piece.table.names[:1])
    for chunk in _stored(piece, stored, block, extent):
        chunk.columns.update(
            {name: pa.repeat(to, len(chunk.columns[stored[0]])) for name, to in folders.items()}
        )
        yield chunk


def _stored(piece: Piece, names: list[str], block: int, extent: Extent) -> Iterator[Chunk]:
    table = piece.table
    if table.format == "parquet":
        yield from _parquet(piece, names, block, extent)
        return
    parse = parse_delimited if table.format == "delimited" else parse_json_lines
    for data in (_stream if piece.stop is None else _range)(piece, block, extent):
        first = extent.lines
        try:
            _check_encoding(data, table)
            chunk = parse(data, table, names) if not data.isspace() and data else None
        except BadRow as fault:
            raise BadRow(first + fault.position, fault.problem) from None
        if chunk:
            yield Chunk(chunk.columns, partial(_shifted, chunk.line, first))
        extent.lines += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def whole(table: Table, names: Sequence[str], block: int = 1 << 24) -> Iterator[Chunk]:
    try:
        yield from chunks(Piece(table), names, block, Extent())
    except BadRow as fault:
        raise table.error(fault) from None


def head(table: Table) -> dict[str, pa.Array]:
    """The filled cells in the first rows of each plain column, as text. Faults are left to the scan."""
    sample = {}
    with suppress(BadRow, DataError):
        for chunk in islice(chunks(Piece(table), [*table.names, *table.folders], HEAD_BYTES, Extent()), 1):
            for name, values in chunk.columns.items():
                if not pa.types.is_nested(values.type):
                    text = as_text(values, name)
                    sample[name] = text.filter(pc.not_equal(text, ""))
    return {name: text for name, text in sample.items() if len(text)}


def _shifted(line: Callable[[int], int], first: int, row: int) -> int:
    return first + line(row)


def _parquet(piece: Piece, names: list[str], block: int, extent: Extent) -> Iterator[Chunk]:
    groups = None if piece.stop is None else range(piece.start, piece.stop)
    extent.start, extent.stop = piece.start, piece.stop or 0
    with piece.table.file.open() as raw:
        try:
            # For a few rows, whole columns are not fetched ahead.
            options = {"pre_buffer": False, "buffer_size": HEAD_BYTES} if block <= HEAD_BYTES else {}
            # Spark's INT96 times would wrap around in nanoseconds: the year 9999 would be 1816.
            file = pq.ParquetFile(raw, coerce_int96_timestamp_unit="us", **options)
            paths = {name: name.split(".") if name in piece.table.fields else [name] for name in names}
            stored = list(dict.fromkeys(top for top, *_ in paths.values()))
            for batch in file.iter_batches(max(1, block // 16), groups, stored, use_threads=False):
                columns = {name: reduce(_field, keys, batch[top]) for name, (top, *keys) in paths.items()}
                yield Chunk(columns, partial(_shifted, int, extent.lines))
                extent.lines += len(batch)
        except pa.ArrowException as error:
            raise DataError(f"{piece.table.file.label} is damaged: {error}") from None


def _field(values: pa.Array, key: str) -> pa.Array:
    if not is_list(values.type):
        return pc.struct_field(values, key)
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    return pa.ListArray.from_arrays(np.cumsum(np.r_[0, lengths]), _field(values.flatten(), key))


def _range(piece: Piece, block: int, extent: Extent) -> Iterator[bytes]:
    """The rows that start within a range of bytes, if the range does not start inside quotes."""
    assert piece.stop is not None
    with piece.table.file.open() as raw:
        readline = partial(raw.readline, limits.ROW_BYTES)
        if piece.start:
            raw.seek(piece.start - 1)
            readline()
        else:
            raw.seek(3 if raw.read(3) == b"\xef\xbb\xbf" else 0)
            extent.lines = len([readline() for _ in range(piece.table.skip)])
        extent.start = raw.tell() if piece.start else 0
        data = _to_end_of_row(raw.read(max(0, piece.stop - raw.tell())), readline, piece.table, extent)
        extent.stop = raw.tell()
    yield data


def _stream(piece: Piece, block: int, extent: Extent) -> Iterator[bytes]:
    """A whole file as UTF-8. Bytes that do not decode pass through, so that their line can be named."""
    table, size = piece.table, 0
    with table.file.open() as raw:
        text = decoded(raw, table.encoding)

        def readline() -> bytes:
            return text.readline(limits.ROW_BYTES).encode(errors="surrogateescape")

        try:
            extent.lines = len([readline() for _ in range(table.skip)])
            while data := text.read(block).encode(errors="surrogateescape"):
                size += len(data)
                if size > limits.UNPACKED_BYTES and table.file.compression:
                    raise DataError(f"{table.file.label} unpacks to more than the limit. Unpack it yourself.")
                yield _to_end_of_row(data, readline, table, extent)
        except UnicodeError:
            raise DataError(f"{table.file.label}: {wrong_encoding(table.encoding, table.key)}") from None


def decoded(raw: Any, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(raw, "utf-8-sig" if encoding == "utf-8" else encoding, "surrogateescape")


def wrong_encoding(encoding: str, key: str) -> str:
    return f"this is not {encoding} text. Set {key}.encoding, for example to cp1252, latin-1 or utf-16."


def _to_end_of_row(data: bytes, readline: Callable[[], bytes], table: Table, extent: Extent) -> bytes:
    def fault(offset: int, problem: str) -> BadRow:
        return BadRow(extent.lines + data.count(b"\n", 0, offset), problem)

    if data and not data.endswith(b"\n"):
        rest = readline()
        if len(rest) >= limits.ROW_BYTES:
            raise fault(len(data), f"the row is longer than the limit of {limits.ROW_BYTES:,} bytes.")
        data += rest
    if table.format != "delimited" or not table.quoted or b'"' not in data:
        return data
    # Matches as far as every quote is closed. A quote opens a field only at its start, and a field that
    # runs over several lines must end with its quote: otherwise one stray quote would swallow good rows.
    edge = re.escape(table.separator[-1].encode()[-1:] + table.separator[0].encode()[:1]) + rb"\r\n"
    # Before Python 3.11.5, a possessive group keeps what its last branch read, unless that fails at once.
    pattern = rb'(?:[^"]++|(?<=[^%b])"|"(?:[^"\n]++|""|(?!))*+"|"(?:[^"]++|""|(?!))*+"(?![^%b ])|(?!))*+'
    closed = re.compile(pattern % (edge, edge)).match
    opened = closed(data).end()  # type: ignore[union-attr]
    tail = bytearray(data[opened:])
    done = 0
    while done < len(tail):
        line = readline()
        if not line or len(tail) > limits.ROW_BYTES:
            value = shown(tail[:100].decode(errors="replace").splitlines()[0])
            remedy = f"Close it, or set {table.key}.quoted to false if quotes are plain text in this file."
            raise fault(opened, f"the quote in {value} is never closed. {remedy}")
        tail += line
        if b'"' in line:
            done = closed(tail, done).end()  # type: ignore[union-attr]
    return data[:opened] + tail if tail else data


def _check_encoding(data: bytes, table: Table) -> None:
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        value = data[max(0, error.start - 20) : error.end + 20].decode(errors="replace")
        problem = f"near {shown(value)}, {wrong_encoding(table.encoding, table.key)}"
        raise BadRow(data.count(b"\n", 0, error.start), problem) from None
