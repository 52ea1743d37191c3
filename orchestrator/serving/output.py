"""Shows recommendations, or writes them to a file."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from data_pipeline.atomic import replacing
from orchestrator.storage.tables import csv_text


def write(tables: Iterable[pa.Table], path: Path) -> int:
    """As CSV or Parquet, by the suffix; an earlier file stays until this one is whole. Returns the rows."""
    writer, rows = None, 0
    with replacing(path) as new, new.open("wb") as file, ExitStack() as stack:
        for number, table in enumerate(tables):
            if path.suffix.lower() == ".csv":
                text = csv_text(table)
                file.write((text.partition("\n")[2] if number else text).encode())
            else:
                writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema))
                writer.write_table(table)
            rows += len(table)
    return rows


def show(tables: Iterable[pa.Table]) -> None:
    rows = [row for table in tables for row in table.to_pylist()]
    print("\n".join(_lines(rows)).lstrip("\n") if rows else "No item is left to recommend.")


def _lines(rows: list[dict]) -> Iterator[str]:
    width = max(len("item"), *(len(row["item"]) for row in rows))
    titled = any(row["title"] for row in rows)
    for (user, item), group in groupby(rows, lambda row: (row.get("user"), row.get("similar_to"))):
        if user or item:
            yield "\n" + _printable(f"For user {user}" if user else f"Similar to {item}")
        yield f"rank  {'item':{width}}  {'score':>10}" + "  title" * titled
        for row in group:
            line = f"{row['rank']:4}  {row['item']:{width}}  {row['score']:10.4f}  {row['title']}"
            yield _printable(line).rstrip()


def _printable(text: str) -> str:
    """A title must not send control codes to the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
