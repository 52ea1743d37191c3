"""Shows recommendations, or writes them to a file."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from data_pipeline.errors import shown
from data_pipeline.ownership import Owned, parquet_columns, starts_with
from orchestrator.errors import UserError
from orchestrator.storage.tables import csv_text, is_formula

COLUMNS = ["rank", "item", "title", "score"]
IDS = "user", "similar_to", "item"


def check_output(path: Path) -> Owned:
    """Only an earlier file of recommendations is replaced, and none of our other outputs."""

    def looks_ours(name: str) -> bool:
        headers = (f"{key}{','.join(COLUMNS)}\n".encode() for key in ("", "user,", "similar_to,"))
        return starts_with(path, *headers) or parquet_columns(path)[-len(COLUMNS) :] == COLUMNS

    owned = Owned(path.parent, looks_ours, UserError)
    owned.check([path.name])
    whole = path.exists() and (parquet_columns(path) or starts_with(path, b"variant,"))
    if whole and not looks_ours(path.name):
        raise UserError(f"{path} holds something other than recommendations. Choose another --output.")
    return owned


def write(tables: Iterable[pa.Table], path: Path) -> int:
    """As CSV or Parquet, by the suffix; an earlier file stays until this one is whole. Returns the rows."""
    writer, rows = None, 0
    with check_output(path).replacing(path.name) as new, new.open("wb") as file, ExitStack() as stack:
        for number, table in enumerate(tables):
            if path.suffix.lower() == ".csv":
                _check_ids(table, path)
                text = csv_text(table)
                file.write((text.partition("\n")[2] if number else text).encode())
            else:
                writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema))
                writer.write_table(table)
            rows += len(table)
    return rows


def _check_ids(table: pa.Table, path: Path) -> None:
    """A title can be made harmless with a mark before it. An id would then no longer join."""
    for name in set(IDS) & set(table.column_names):
        for id in filter(is_formula, table[name].unique().to_pylist()):
            raise UserError(
                f"A spreadsheet would run the id {shown(id)} as a formula, and CSV cannot mark it as text "
                f"without changing it. Write Parquet: --output {path.with_suffix('.parquet')}"
            )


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
