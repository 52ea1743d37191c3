"""Read and number ids.

Ids are text. But most logs use plain whole numbers, for which a table lookup is several times faster than
hashing, so those stay integers for as long as all the ids that they meet are integers too.
"""

import ast
import json
import re
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_pipeline import limits
from data_pipeline.errors import BadRow, shown
from data_pipeline.readers.values import as_mask, as_text, is_list, refuse

Encoded = tuple[pa.Array, NDArray[np.int32]]

SPARSEST = 16  # entries of a lookup table for each value that is looked up
MARKERS = (
    "NULL",
    "null",
    "Null",
    "(null)",
    r"\N",
    "NaN",
    "<NA>",
    "N/A",
    "n/a",
    "#N/A",
    "undefined",
    "-",
    "?",
)
"""What databases, spreadsheets and programs write for a missing value."""
ENTRY = r"""(-?\d+(\.\d+)?|"(\\.|[^"\\])*"|'(\\.|[^'\\])*'|null|None)"""
LIST = rf"^\[\s*({ENTRY}([,\s]+{ENTRY})*)?\s*\]$"
OBJECT = r"""^\[*\s*\{\s*(["'].*:|\})|^\[\s*\[.*\]\s*\]$"""


class Listed(BadRow):
    """A cell holds a list of ids."""


def as_ids(values: pa.Array, name: str) -> Encoded:
    """Ids (which may repeat, and are empty where missing), and each row's position among them."""
    several = ", a list and not one id. Only the item can be a list: check data.columns."
    if is_list(values.type):
        raise Listed(0, f"{shown(name)} is {values.type}{several}")
    if pa.types.is_nested(values.type):
        raise BadRow(0, f"{shown(name)} holds {values.type}, not ids. Name another column in data.columns.")
    decimals = pa.types.is_decimal(values.type) and values.type.scale > 0
    if pa.types.is_floating(values.type):
        exact = 2.0**53 if values.type == pa.float64() else 2.0**24
        problem = ", too large a float to be exact. Export ids as text or integers."
        refuse(pc.greater(pc.abs(values.cast(pa.float64())), exact), values, name, problem)
    if not (pa.types.is_string(values.type) or pa.types.is_integer(values.type)):
        values = as_text(values, name)
    encoded = values.dictionary_encode(null_encoding="encode")
    ids, codes = as_text(encoded.dictionary, name), encoded.indices.to_numpy()
    if decimals:
        ids = pc.replace_substring_regex(ids, r"^(0)E-\d+$|\.0+$", r"\1")
    if pc.any(pc.ends_with(ids, ".0")).as_py():
        ids = pc.replace_substring_regex(ids, r"^(0|-?[1-9]\d*)\.0$", r"\1")
    if pc.any(pc.match_substring(ids, "+")).as_py():
        ids = _without_exponents(ids)
        rounded = as_mask(pc.match_substring_regex(ids, r"^\d(\.\d+)?[eE]\+\d\d$"))
        refuse(rounded[codes], values, name, ", as spreadsheets round long ids. Export the column as text.")
    if pc.any(pc.or_(pc.starts_with(ids, "["), pc.starts_with(ids, "{"))).as_py():
        problem = ", which is nested, and no id. Name the id's field in data.columns, as in `item.id`."
        refuse(as_mask(pc.match_substring_regex(ids, OBJECT))[codes], values, name, problem)
        if (lists := as_mask(pc.match_substring_regex(ids, LIST))[codes]).any():
            row = int(lists.argmax())
            raise Listed(row, f"{shown(name)} is {shown(values[row])}{several}")
    if (long := as_mask(pc.greater(pc.binary_length(ids), limits.ID_BYTES))).any():
        refuse(
            long[codes], values, name, f", which is over the limit of {limits.ID_BYTES:,} bytes for an id."
        )
    return ids, codes


def _without_exponents(ids: pa.Array) -> pa.Array:
    """R writes 100000 as 1e+05, but only where that is exact and shorter. Six digits are a rounding."""
    short = as_mask(pc.match_substring_regex(ids, r"^[1-9](\.\d{1,4})?e\+(0[5-9]|1[0-4])$"))
    written = [max(f"{Decimal(id):f}", id, key=len) for id in ids.filter(short).to_pylist()]
    return pc.replace_with_mask(ids, pa.array(short), pa.array(written, pa.string()))


def unlisted(values: pa.Array, name: str) -> tuple[pa.Array, NDArray[np.int64]]:
    """Each entry of each list, and its row. An empty list gives a missing id, so that it is counted."""
    if not is_list(values.type):
        text = as_text(values, name)
        lists = as_mask(pc.match_substring_regex(text, LIST))
        cells = [
            _entries(cell) if listed else [cell] for cell, listed in zip(text.to_pylist(), lists, strict=True)
        ]
        values = pa.array(cells, pa.list_(pa.string()))
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(values)), np.maximum(lengths, 1))
    filled = lengths[rows] > 0
    return values.flatten().take(pa.array(np.cumsum(filled) - 1, mask=~filled)), rows


def _entries(cell: str) -> list[str | None]:
    """Of a list as JSON, Python or NumPy writes it."""
    return [_entry(match[0]) for match in re.finditer(ENTRY, cell)]


def _entry(text: str) -> str | None:
    if text[0] not in "\"'":
        return None if text in ("null", "None") else text
    with suppress(ValueError, SyntaxError):
        return json.loads(text) if text[0] == '"' else ast.literal_eval(text)
    return text[1:-1]


def as_compact_ids(values: pa.Array, name: str) -> Encoded:
    """Like `as_ids`, but the ids are integers if that loses nothing."""
    if values.null_count or not (pa.types.is_string(values.type) or pa.types.is_integer(values.type)):
        return as_ids(values, name)
    try:
        values[:8].cast(pa.int64())  # a failing cast is slow, so let it fail early
        numbers = values.cast(pa.int64())
    except pa.ArrowInvalid:
        return as_ids(values, name)
    if pa.types.is_string(values.type):
        _, offsets, text = values.buffers()
        starts = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
        # A sign or a leading zero is part of an id.
        plain = ((np.frombuffer(text, np.uint8).take(starts[:-1]) > ord("0")) | (np.diff(starts) == 1)).all()
    else:
        plain = (numbers.to_numpy() >= 0).all()
    return distinct(numbers) if plain else as_ids(values, name)


def as_hashes(values: pa.Array, name: str) -> NDArray[np.int64]:
    """For ids that are only ever compared among one user's rows. 0 where missing."""
    from pandas.util import hash_array

    ids, codes = as_ids(values, name)
    hashes = hash_array(ids.to_numpy(zero_copy_only=False), categorize=False).view(np.int64)
    return np.where(as_mask(pc.is_in(ids, pa.array(["", "NA", "nan", "None", *MARKERS]))), 0, hashes)[codes]


def joined(lists: list[pa.Array]) -> pa.Array:
    if len({ids.type for ids in lists}) > 1:
        lists = [ids.cast(pa.string()) for ids in lists]
    return pa.concat_arrays(lists)


def distinct(ids: pa.Array) -> Encoded:
    """The distinct ids, and the position of each of `ids` among them."""
    if not (size := _table_size(ids, len(ids))):
        encoded = ids.dictionary_encode()
        return encoded.dictionary, encoded.indices.to_numpy()
    present = np.zeros(size, np.bool_)
    present[ids.to_numpy()] = True
    found = pa.array(np.flatnonzero(present))
    return found, _looked_up(ids, found, size)


def positions(ids: pa.Array, among: pa.Array) -> NDArray[np.int32]:
    """-1 for an id that is not there."""
    ids = ids.cast(among.type)
    if size := _table_size(among, len(ids) + len(among)):
        return _looked_up(ids, among, size)
    return pc.index_in(ids, among).fill_null(-1).to_numpy()


def id_order(ids: pa.Array) -> pa.Array:
    """Shorter ids first, so that numbers come in numeric order. Events have no say in it."""
    if pa.types.is_integer(ids.type):
        return pc.sort_indices(ids)
    keys = pa.table({"length": pc.binary_length(ids), "id": ids})
    return pc.sort_indices(keys, [("length", "ascending"), ("id", "ascending")])


def _table_size(ids: pa.Array, lookups: int) -> int | None:
    if not (pa.types.is_integer(ids.type) and len(ids)):
        return None
    size = int(ids.to_numpy().max()) + 1
    return size if size <= SPARSEST * lookups else None


def _looked_up(ids: pa.Array, among: pa.Array, size: int) -> NDArray[np.int32]:
    table = np.full(size + 1, -1, np.int32)
    table[among.to_numpy()] = np.arange(len(among), dtype=np.int32)
    return table.take(ids.to_numpy(), mode="clip")
