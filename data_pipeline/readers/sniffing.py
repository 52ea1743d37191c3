"""Look at the start of a file to learn how it is written and what its columns are."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from data_pipeline import limits
from data_pipeline.config import Text
from data_pipeline.errors import BadRow, DataError
from data_pipeline.readers.blocks import decoded, wrong_encoding
from data_pipeline.readers.parsers import json_rows, rows, unpadded
from data_pipeline.readers.table import Table
from data_pipeline.readers.values import is_list
from data_pipeline.sources.files import File

ATOMIC = (".inter", ".item", ".user")
SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".data", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", *ATOMIC)
SAMPLE_CHARACTERS = 1 << 16
HEADER_WITHIN = 50
JSON_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}


def open_table(file: File, text: Text, key: str, is_header: Callable[[Sequence[str]], bool]) -> Table:
    """`is_header` tells the row of column names from the titles and notes above it."""
    with file.open() as raw:
        magic = raw.read(4)
    if magic == b"PAR1" or file.suffix in (".parquet", ".pq"):
        return _parquet(file, key)
    if file.suffix in (".xlsx", ".xls", ".ods"):
        raise DataError(f"{file.label} is a spreadsheet. Save it as CSV UTF-8 and name that file.")
    encoding = (text.encoding or "utf-8").removesuffix("-sig")
    sample = _sample(file, encoding, key)
    if sample.lstrip().startswith("{") or file.suffix in (".jsonl", ".ndjson", ".json"):
        return _json_lines(Table(file, "jsonl", (), key, encoding=encoding), sample)
    separator = text.separator or ("\t" if file.suffix in ATOMIC else _separator(sample))
    quoted = separator != "::" and file.suffix not in ATOMIC if text.quoted is None else text.quoted
    padded = quoted and sample.count(f"{separator} ") > 0.9 * sample.count(separator)
    table = Table(file, "delimited", (), key, separator, quoted, padded, encoding)
    head = list(islice(rows(unpadded(sample.encode(), table).decode(), separator, quoted), HEADER_WITHIN + 1))
    if text.header:
        return replace(table, names=_distinct(text.header))
    filled = [n for n, (_, cells) in enumerate(head[:HEADER_WITHIN]) if any(map(str.strip, cells))] or [0]
    width = Counter(len(head[n][1]) for n in reversed(filled)).most_common(1)[0][0]
    headers = list(islice((n for n in filled if is_header(head[n][1])), 1))
    full = [
        n for n in filled if len(head[n][1]) == width and all(map(str.strip, head[n][1][1 : width - 1 or 1]))
    ]
    at = (headers or full or filled)[0]
    names = [name.strip() for name in head[at][1]]
    below = [cells for _, cells in head[at + 1 :] if cells]
    if below and all(len(cells) == len(names) + 1 and not cells[-1].strip() for cells in below):
        names.append("")  # each row ends with a separator, but the header does not
    skip = head[at + 1][0] if at + 1 < len(head) else sample.count("\n") + 1
    return replace(table, names=_distinct(names), skip=skip)


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Pad repeated names with spaces. They still match alike, so that using one is reported as ambiguous."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        distinct.append(name + " " * seen[name])
        seen[name] += 1
    return tuple(distinct)


def _sample(file: File, encoding: str, key: str) -> str:
    with file.open() as raw:
        text = decoded(raw, encoding)
        try:
            sample = text.read(SAMPLE_CHARACTERS)
            rest = text.readline(limits.ROW_BYTES)
        except UnicodeError:
            raise DataError(f"{file.label}: {wrong_encoding(encoding, key)}") from None
    if re.search("\0.\0.\0", sample[:200], re.DOTALL):
        raise DataError(f"{file.label}: {wrong_encoding(encoding, key)}")
    if len(rest) >= limits.ROW_BYTES:
        line = sample.count("\n") + 1
        raise DataError(
            f"{file.label}, line {line}: the row is over the limit of {limits.ROW_BYTES:,} bytes."
        )
    if not sample.strip():
        raise DataError(f"{file.label} is empty. Export it again, or leave it out.")
    return (sample + rest).encode(errors="surrogateescape").decode(errors="replace")


def _separator(sample: str) -> str:
    from clevercsv import Detector

    head = "\n".join(sample.replace("\0", "").split("\n")[: 2 * HEADER_WITHIN])
    # Dates and titles are full of colons and spaces, so those are offered only where they are likely.
    offered = [mark for mark in (",", ";", "\t", "|", "::") if mark in head] or [" "]
    if len(offered) == 1:
        return offered[0]
    dialect = Detector().detect(head[:SAMPLE_CHARACTERS], delimiters=[mark[0] for mark in offered])
    return next((mark for mark in offered if dialect and mark[0] == dialect.delimiter), offered[0])


def _parquet(file: File, key: str) -> Table:
    with file.open() as raw:
        try:
            schema = pq.ParquetFile(raw).schema_arrow
        except pa.ArrowException as error:
            raise DataError(f"{file.label} is not a complete Parquet file: {error}") from None
    fields = [path for column in schema for path in _fields(column.name, column.type)]
    return Table(file, "parquet", tuple(schema.names), key, fields=tuple(fields))


def _fields(name: str, value: Any) -> Iterator[str]:
    """The paths into a JSON value or an Arrow type. They lead through lists."""
    inner: Any = ()
    if isinstance(value, list) or (isinstance(value, pa.DataType) and is_list(value)):
        for entry in value if isinstance(value, list) else [value.value_type]:
            yield from _fields(name, entry)
    elif isinstance(value, dict | pa.StructType):
        inner = value.items() if isinstance(value, dict) else [(each.name, each.type) for each in value]
    for key, each in inner:
        yield f"{name}.{key}"
        yield from _fields(f"{name}.{key}", each)


def _json_lines(table: Table, sample: str) -> Table:
    seen: dict[str, set[type]] = {}
    fields: dict[str, None] = {}
    try:
        for _, row in json_rows(sample.encode()):
            for name, value in row.items():
                seen.setdefault(name, set()).update(() if value is None else [type(value)])
                fields |= dict.fromkeys(_fields(name, value))
    except BadRow as fault:
        raise table.error(fault) from None
    only = {name: next(iter(kinds)) for name, kinds in seen.items() if len(kinds) == 1}
    types = {name: JSON_TYPES[kind] for name, kind in only.items() if kind in JSON_TYPES}
    # A key may hold half of a surrogate pair, which no other format can store.
    names, paths = (tuple(filter(str.isprintable, each)) for each in (seen, fields))
    return replace(table, names=names, types=types, fields=paths)
