"""Read delimited text, JSON Lines and Parquet in pieces of bounded size."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from data_pipeline import limits
from data_pipeline.errors import BadRow, DataError, shown
from data_pipeline.tables import Chunk, Extent, Piece, Table

UNIT_SEPARATOR = "\x1f"  # stands in for a separator of several bytes, which the parsers do not take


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
    table = piece.table
    names = list(dict.fromkeys(names))
    if table.format == "parquet":
        yield from _parquet(piece, names, block, extent)
        return
    parse = _delimited if table.format == "delimited" else _json_lines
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


def rows(text: str, separator: str, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row of delimited text with its first line. Slow: for headers and for locating errors."""
    if len(separator) > 1:
        text, separator = text.replace(separator, UNIT_SEPARATOR), UNIT_SEPARATOR
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, quoting=quoting)
    line = 0
    for cells in reader:
        yield line, cells
        line = reader.line_num


def _shifted(line: Callable[[int], int], first: int, row: int) -> int:
    return first + line(row)


def _parquet(piece: Piece, names: list[str], block: int, extent: Extent) -> Iterator[Chunk]:
    groups = None if piece.stop is None else range(piece.start, piece.stop)
    extent.start, extent.stop = piece.start, piece.stop or 0
    with piece.table.file.open() as raw:
        try:
            file = pq.ParquetFile(raw)
            for batch in file.iter_batches(max(1, block // 16), groups, names, use_threads=False):
                yield Chunk({name: batch[name] for name in names}, partial(_shifted, int, extent.lines))
                extent.lines += len(batch)
        except pa.ArrowException as error:
            raise DataError(f"{piece.table.file.label} is damaged: {error}") from None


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
    closed = re.compile(
        rb'(?:[^"]++|(?<=[^%b])"|"(?:[^"\n]++|"")*+"|"(?:[^"]++|"")*+"(?![^%b ]))*+' % (edge, edge)
    ).match
    opened = closed(data).end()  # type: ignore[union-attr]
    tail = bytearray(data[opened:])
    done = 0
    while done < len(tail):
        line = readline()
        if not line or len(tail) > limits.ROW_BYTES:
            value = shown(tail[:100].decode(errors="replace").splitlines()[0])
            raise fault(opened, f'the quote in {value} is never closed. Write a quote inside quotes as "".')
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


def _delimited(data: bytes, table: Table, names: list[str]) -> Chunk:
    separator, width = table.separator, len(table.names)
    if len(separator.encode()) > 1:
        data, separator = data.replace(separator.encode(), UNIT_SEPARATOR.encode()), UNIT_SEPARATOR

    def filled() -> Iterator[tuple[int, list[str]]]:
        found = rows(data.decode(), separator, table.quoted)
        return ((line, cells) for line, cells in found if len(cells) == width or "".join(cells).strip())

    try:
        parsed = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(column_names=table.names, use_threads=False, block_size=len(data) + 1),
            pa.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if table.quoted else False,
                newlines_in_values=table.quoted,
                invalid_row_handler=lambda row: "error" if row.text.strip(f" \t{separator}") else "skip",
            ),
            pa.csv.ConvertOptions(
                include_columns=names, column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid as error:
        for line, cells in filled():
            if len(cells) != width:
                raise BadRow(
                    line,
                    f"{shown(table.separator.join(cells))} has {len(cells)} fields where {width} are expected. "
                    f"Mend or remove the row, or set {table.key}.separator if it is not {table.separator!r}.",
                ) from None
        raise BadRow(0, f"the text from here on cannot be parsed: {error}") from None
    columns = {name: parsed[name].combine_chunks() for name in names}
    return _bounded(Chunk(columns, lambda row: next(islice(filled(), row, None))[0]))


def json_rows(data: bytes, **numbers: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in enumerate(data.split(b"\n")):
        if text.strip():
            try:
                row = json.loads(text, **numbers)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                value = shown(text.decode(errors="replace"))
                raise BadRow(line, f"{value} is not a JSON object. JSON Lines has one object on each line.")
            yield line, row


def _json_lines(data: bytes, table: Table, names: list[str]) -> Chunk:
    def line(row: int) -> int:
        return next(islice((n for n, text in enumerate(data.split(b"\n")) if text.strip()), row, None))

    if all(name in table.types for name in names):
        schema = pa.schema({name: table.types[name] for name in names})
        try:
            parsed = pa.json.read_json(
                pa.BufferReader(data),
                pa.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
            return _bounded(Chunk({name: parsed[name].combine_chunks() for name in names}, line))
        except pa.ArrowInvalid:
            pass  # A column changes its type, or a line is broken. Python reads the one and names the other.
    found = [row for _, row in json_rows(data, parse_int=str, parse_float=str, parse_constant=lambda _: None)]
    columns = {name: pa.array([_as_text(row.get(name)) for row in found], pa.string()) for name in names}
    return _bounded(Chunk(columns, line))


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _bounded(chunk: Chunk) -> Chunk:
    for name, values in chunk.columns.items():
        if pa.types.is_string(values.type) and values.nbytes > limits.FIELD_BYTES:
            lengths = pc.binary_length(values)
            if (longest := pc.max(lengths).as_py() or 0) > limits.FIELD_BYTES:
                problem = f"{shown(name)} has {longest:,} bytes. The limit is {limits.FIELD_BYTES:,}."
                raise BadRow(chunk.line(pc.index(lengths, longest).as_py()), problem)
    return chunk
