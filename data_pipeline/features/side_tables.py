"""Read the table of items or of users, and join it to the ids of the log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.config import FeatureConfig, FeatureKind, SideTable
from data_pipeline.errors import BadRow, DataError, listed, shown
from data_pipeline.features import encoding
from data_pipeline.readers import blocks, columns
from data_pipeline.readers.ids import as_ids
from data_pipeline.readers.sniffing import open_table
from data_pipeline.readers.table import Table
from data_pipeline.readers.values import MISSING_NUMBERS, NUMBER, UNIT, as_text, is_list
from data_pipeline.sources.files import File

Columns = dict[str, pa.Array]

ATOMIC_KINDS = {
    "token": FeatureConfig(kind="category"),
    "token_seq": FeatureConfig(kind="tags", separator=" "),
    "float": FeatureConfig(kind="number"),
    "float_seq": FeatureConfig(kind="vector"),
}
AMOUNT = rf"^[+-]?({UNIT})?\d{{1,3}}([.,'’\p{{Zs}}]?\d{{3}})*([.,]\d+)?({UNIT})?$"
JUDGED_ROWS = 10_000


@dataclass(frozen=True)
class SideSource:
    files: list[File]
    config: SideTable
    derive: Callable[[Columns], Columns] | None = None
    """Makes the feature columns of a known data set from those of its file."""


@dataclass(frozen=True)
class Side:
    label: str
    id_column: str
    title_column: str | None
    ids: pa.Array
    titles: pa.Array | None
    values: Columns
    """Parsed, by the name of the feature."""
    kinds: dict[str, FeatureConfig]
    unused: list[str]


def read_side(source: SideSource, role: str, log_column: str) -> Side:
    """`log_column` is what the log calls these ids. The table may call them the same."""
    config, key = source.config, f"data.{role}s"

    def id_columns(names: Sequence[str]) -> list[str]:
        if config.id:
            return columns.matching(config.id, names)
        likely = columns.candidates(role, names)
        bare = columns.matching("id", names)
        return columns.matching(log_column, names) or (
            [*bare, *filter(columns.names_a_code, likely)] if bare else likely
        )

    tables = [open_table(file, config, key, lambda cells: bool(id_columns(cells))) for file in source.files]
    first = tables[0]
    found = id_columns(first.names)
    if len(found) > 1:
        raise DataError(
            f"{first.file.label} has several likely id columns: {listed(found)}. Name one in {key}.id."
        )
    id_name = columns.choose(first, role, found[0] if found else config.id, f"{key}.id")
    others = sorted((name for name in first.names if name != id_name and name.strip()), key=columns.plain)
    title = columns.choose(first, "title", config.title, f"{key}.title") if config.title else None
    title = title or next(iter(columns.candidates("title", others)), None)
    kinds = dict(config.features or {})
    if config.features is not None and source.derive is None:
        kinds = {
            columns.choose(first, "feature", name, f"{key}.features"): kind for name, kind in kinds.items()
        }
        others = list(kinds)
    cells, locate = _read(tables, [id_name, *others, *([title] if title else [])], key)
    try:
        distinct, codes = as_ids(cells[id_name], id_name)
        ids = distinct.take(codes)
        titles = as_text(cells[title], title) if title else None
        if source.derive:
            cells = source.derive(cells)
        elif config.features is None:
            judged = {name: _judge(cells[name], name, name == title and role == "item") for name in others}
            kinds = {name: kind for name, kind in judged.items() if kind}
        values = {name: _parsed(cells[name], name, kind, key) for name, kind in kinds.items()}
        for name, vectors in values.items():
            if kinds[name].kind == "vector" and len(present := vectors.drop_null()):
                encoding.check_width(vectors, pc.mode(pc.list_value_length(present))[0]["mode"].as_py(), name)
        _check_repeats(ids, values, id_name)
    except BadRow as fault:
        raise locate(fault) from None
    unused = [] if source.derive else [name for name in others if name not in kinds]
    return Side(first.file.label, id_name, title, ids, titles, values, kinds, unused)


def _parsed(cells: pa.Array, name: str, config: FeatureConfig, key: str) -> pa.Array:
    try:
        return encoding.parse(cells, name, config.kind, config.separator)
    except BadRow as fault:
        remedy = f"Mend the row, or set {key}.features to give the column another kind or leave it out."
        raise BadRow(fault.position, f"{fault.problem} {remedy}") from None


def _read(tables: list[Table], names: list[str], key: str) -> tuple[Columns, Callable[[BadRow], DataError]]:
    parts: dict[str, list[pa.Array]] = {name: [] for name in names}
    read = []
    for table in tables:
        own = {name: columns.choose(table, "feature", name, f"{key}.features") for name in names}
        for chunk in blocks.whole(table, list(own.values())):
            read.append((table, chunk.line, len(chunk.columns[own[names[0]]])))
            for name, arrays in parts.items():
                values = chunk.columns[own[name]]
                arrays.append(values.dictionary_decode() if pa.types.is_dictionary(values.type) else values)
    if not sum(size for *_, size in read):
        raise DataError(f"{tables[0].file.label} has no rows. Export it again, or remove {key}.")

    def locate(fault: BadRow) -> DataError:
        row = fault.position
        for table, line, size in read:
            if row < size:
                return table.error(BadRow(line(row), fault.problem))
            row -= size
        raise fault

    for name, arrays in parts.items():
        if len({values.type for values in arrays}) > 1:
            parts[name] = [
                values.cast(pa.list_(pa.string())) if is_list(values.type) else as_text(values, name)
                for values in arrays
            ]
    return {name: pa.concat_arrays(arrays) for name, arrays in parts.items()}, locate


def _check_repeats(ids: pa.Array, values: Columns, name: str) -> None:
    """An id may have several rows only if they agree."""
    first = pc.index_in(ids, ids).to_numpy()
    for row in np.flatnonzero(first != np.arange(len(ids))):
        for column, cells in values.items():
            if ids[row].as_py() and cells[row] != cells[first[row]]:
                problem = f"{shown(name)} {shown(ids[row])} has an earlier row with another {shown(column)}."
                raise BadRow(int(row), f"{problem} Keep one row for each id.")


def _judge(values: pa.Array, name: str, is_title: bool) -> FeatureConfig | None:
    """The kind of a column, from its type and its first values. None for what no model could learn from."""
    if (atomic := ATOMIC_KINDS.get(name.rpartition(":")[2])) and ":" in name:
        return FeatureConfig(kind="text") if is_title else atomic
    kind = _kind(values[:JUDGED_ROWS], name, is_title)
    return FeatureConfig(kind=kind) if kind else None


def _kind(values: pa.Array, name: str, is_title: bool) -> FeatureKind | None:
    if is_list(values.type) and not pa.types.is_nested(values.type.value_type):
        return "vector" if pa.types.is_floating(values.type.value_type) else "tags"
    row_number = name.startswith(("Unnamed: ", "__index_level_"))  # as pandas writes it
    if row_number or pa.types.is_nested(values.type) or pa.types.is_temporal(values.type):
        return None
    text = as_text(values, name)
    text = text.filter(pc.invert(pc.is_in(pc.utf8_lower(text), MISSING_NUMBERS)))
    if not len(text):
        return None

    def share(pattern: str) -> float:
        return pc.mean(pc.match_substring_regex(text, pattern)).as_py()

    repeating = len(text.unique()) <= max(0.9 * len(text), 1) or len(text) < 20
    if is_title:
        return "text"
    if columns.names_a_code(name):
        return "category" if repeating else None
    if share(r"^\w+://|^\S+@\S+$|^\d{4}-\d\d-\d\d|^\{") > 0.5:
        return None
    if max(share(NUMBER), share(AMOUNT)) > 0.5:
        return "category" if share(r"^0\d") else "number"
    if share(r"^\[?[-+\d.eE\s,;|\x22]+\]?$") == 1 and share(r"\d\.\d+[^\d.].*\d\.\d") > 0.5:
        return "vector"
    if share(r"^\[.*\]$") > 0.5 or share(r"\|") > 0.05:
        return "tags"
    if share(r"[;,]") > 0.1:
        tags = encoding.parse(text, name, "tags").flatten()
        if len(tags.unique()) < min(len(text.unique()), 0.5 * len(tags)):
            return "tags"
    if share(r"(\S+\s+){4}") > 0.3 or (not repeating and share(r"\s") > 0.3):
        return "text"
    return "category" if repeating else None


def join(side: Side, ids: pa.Array, role: str) -> pa.Array:
    """The row of the table for each id of the log. Null for an id that has none."""
    rows = pc.index_in(ids, side.ids)
    if rows.null_count == len(rows):
        raise DataError(
            f"{side.label} has none of the log's {role}s: its {shown(side.id_column)} holds "
            f"{listed(side.ids[:3].to_pylist())}, and the log has {listed(ids[:3].to_pylist())}. "
            f"Check data.{role}s.id."
        )
    return rows
