"""Parse a block of whole rows of delimited text or JSON Lines. Faults name a line within the block."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json

from data_pipeline import limits
from data_pipeline.errors import BadRow, shown
from data_pipeline.readers.table import Chunk, Table

UNIT_SEPARATOR = "\x1f"  # stands in for a separator of several bytes, which the parsers do not take


def rows(text: str, separator: str, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row of delimited text with its first line. Slow: for headers and for locating errors."""
    if len(separator) > 1:
        text, separator = text.replace(separator, UNIT_SEPARATOR), UNIT_SEPARATOR
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=separator, quotechar='"' if quoted else None
    )
    line = 0
    for cells in reader:
        yield line, cells
        line = reader.line_num


def unpadded(data: bytes, table: Table) -> bytes:
    """The parsers see a quote only directly after a separator."""
    separator = table.separator.encode()
    return data.replace(separator + b' "', separator + b'"') if table.padded else data


def parse_delimited(data: bytes, table: Table, names: list[str]) -> Chunk:
    data, width = unpadded(data, table), len(table.names)

    def filled() -> Iterator[tuple[int, list[str]]]:
        found = rows(data.decode(), table.separator, table.quoted)
        return ((line, cells) for line, cells in found if len(cells) == width or "".join(cells).strip())

    try:
        parsed = _arrow_table(data, table, names)
    except pa.ArrowInvalid as error:
        for line, cells in filled():
            if len(cells) != width:
                problem = (
                    f"{shown(table.separator.join(cells))} should have {width} fields, not {len(cells)}."
                )
                remedy = (
                    f"Mend or remove the row, or set {table.key}.separator if it is not {table.separator!r}."
                )
                raise BadRow(line, f"{problem} {remedy}") from None
        raise BadRow(0, f"the text from here on cannot be parsed: {error}") from None
    columns = {name: parsed[name].combine_chunks() for name in names}
    return _bounded(Chunk(columns, lambda row: next(islice(filled(), row, None))[0]))


def _arrow_table(data: bytes, table: Table, names: list[str]) -> pa.Table:
    def read(text: bytes, separator: str, header: Sequence[str], empty: Sequence[str] = ()) -> pa.Table:
        types = dict.fromkeys(names, pa.string()) | dict.fromkeys(empty, pa.null())
        return pa.csv.read_csv(
            pa.BufferReader(text),
            pa.csv.ReadOptions(column_names=header, use_threads=False, block_size=len(text) + 1),
            pa.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if table.quoted else False,
                newlines_in_values=table.quoted,
                invalid_row_handler=lambda row: "error" if row.text.strip(f" \t{separator}") else "skip",
            ),
            pa.csv.ConvertOptions(
                include_columns=list(types), column_types=types, null_values=[""], check_utf8=False
            ),
        )

    separator = table.separator.encode()
    if len(separator) == 1:
        return read(data, table.separator, table.names)
    if separator == b"::":
        # Faster than replacing, if no field has a colon: split at each, and expect nothing in between.
        header = [each for n, name in enumerate(table.names) for each in (f"\n{n}", name)][1:]
        with suppress(pa.ArrowInvalid):
            return read(data, ":", header, header[1::2])
    text = data.replace(separator, UNIT_SEPARATOR.encode())
    parsed = read(text, UNIT_SEPARATOR, table.names)
    if table.quoted:  # Separators inside quotes were replaced too.
        return pa.table(
            {name: pc.replace_substring(parsed[name], UNIT_SEPARATOR, table.separator) for name in names}
        )
    return parsed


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


def parse_json_lines(data: bytes, table: Table, names: list[str]) -> Chunk:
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
    columns = {name: pa.array([_as_text(_cell(row, name)) for row in found], pa.string()) for name in names}
    return _bounded(Chunk(columns, line))


def _cell(value: Any, path: str) -> Any:
    if isinstance(value, list):
        return [_cell(entry, path) for entry in value]
    if not isinstance(value, dict):
        return None
    key, _, rest = path.partition(".")
    return value.get(path) if path in value or not rest else _cell(value.get(key), rest)


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()  # JSON can hold half of a surrogate pair


def _bounded(chunk: Chunk) -> Chunk:
    for name, values in chunk.columns.items():
        if pa.types.is_string(values.type) and values.nbytes > limits.FIELD_BYTES:
            lengths = pc.binary_length(values)
            if (longest := pc.max(lengths).as_py() or 0) > limits.FIELD_BYTES:
                problem = f"{shown(name)} has {longest:,} bytes. The limit is {limits.FIELD_BYTES:,}."
                raise BadRow(chunk.line(pc.index(lengths, longest).as_py()), problem)
    return chunk
