"""A file seen as a table, and the pieces in which it is read."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal
from urllib.parse import unquote

import pyarrow as pa

from data_pipeline.errors import BadRow, DataError
from data_pipeline.sources.files import File


@dataclass(frozen=True)
class Table:
    file: File
    format: Literal["delimited", "jsonl", "parquet"]
    names: tuple[str, ...]
    key: str = "data"
    """The config section that says how to read this file."""
    separator: str = ","
    quoted: bool = True
    padded: bool = False
    """Whether a space follows each separator."""
    encoding: str = "utf-8"
    skip: int = 0
    """Lines above the first row of data."""
    types: dict[str, pa.DataType] = field(default_factory=dict)
    """For JSON Lines: the columns whose first values all have one type."""
    fields: tuple[str, ...] = ()
    """Paths into columns of objects, such as `item.id`."""

    @cached_property
    def folders(self) -> dict[str, str]:
        """The columns that Hive, Spark and pyarrow keep in the names of folders, such as day=2024-01-31."""
        return {
            unquote(name): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for name, value in re.findall(r"/([^/=]+)=([^/]*)(?=/)", self.file.path)
            if unquote(name) not in self.names
        }

    def error(self, fault: BadRow) -> DataError:
        unit = "row" if self.format == "parquet" else "line"
        return DataError(f"{self.file.label}, {unit} {fault.position + 1}: {fault.problem}")


@dataclass(frozen=True)
class Piece:
    """One task's share of a table: a range of bytes or of Parquet row groups, or all of it."""

    table: Table
    start: int = 0
    stop: int | None = None


@dataclass(frozen=True)
class Chunk:
    """As many rows as are worked on at once."""

    columns: dict[str, pa.Array]
    line: Callable[[int], int]
    """The line on which a row starts, from zero at the start of the piece. Slow: for errors only."""


@dataclass
class Extent:
    """What the reader of a piece has covered. A quoted line break can carry it past the piece's end."""

    start: int = 0
    stop: int = 0
    lines: int = 0
