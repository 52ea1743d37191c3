"""Turn the columns of an item or user table into model inputs."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_pipeline.config import FeatureKind
from data_pipeline.dataset import Feature, Numbers, Tokens
from data_pipeline.errors import BadRow, DataError, shown
from data_pipeline.readers.columns import matching
from data_pipeline.readers.values import as_mask, as_numbers, as_text, is_list, refuse

MOST_TOKENS = 100_000
MOST_DEVIATIONS = 5.0
WORD_GAP = r"[^\pL\pN\pM]+"
UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}])"  # scripts without spaces: each character is a token
TAG_GAP = r"[|;,]"


@dataclass(frozen=True)
class FeatureEncoder:
    """How one column becomes a feature. It is stored as JSON, so that new items can be encoded alike."""

    name: str
    kind: FeatureKind
    separator: str | None = None
    vocabulary: list[str] = field(default_factory=list)
    center: list[float] = field(default_factory=list)
    scale: float = 1.0

    def encode(self, values: pa.Array) -> Feature:
        """From values as `parse` returns them. Tokens outside the vocabulary are left out."""
        if self.kind in ("number", "vector"):
            scaled = (_matrix(values, len(self.center), self.name) - self.center) / self.scale
            if self.kind == "number":
                scaled = scaled.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
            return Numbers(self.name, np.nan_to_num(scaled).astype(np.float32))
        rows, words = _tokens(values, self.kind)
        token = pc.index_in(words, pa.array(self.vocabulary, pa.string())).fill_null(-1).to_numpy()
        start = np.cumsum(np.r_[0, np.bincount(rows[token >= 0], minlength=len(values))])
        return Tokens(self.name, start, token[token >= 0], len(self.vocabulary))


def fit(name: str, kind: FeatureKind, separator: str | None, values: pa.Array) -> FeatureEncoder | None:
    """Learn a vocabulary or a scale from parsed values. None if they are all missing."""
    if kind in ("number", "vector"):
        present = values.drop_null()
        if not len(present):
            return None
        matrix = _matrix(present, len(present[0]) if kind == "vector" else 1, name)
        center = matrix.mean(axis=0)
        # One scale for all of a vector's entries keeps its geometry.
        scale = float(np.sqrt(np.mean((matrix - center) ** 2)))
        return FeatureEncoder(name, kind, center=center.tolist(), scale=scale or 1.0)
    counts = pa.Table.from_struct_array(pc.value_counts(_tokens(values, kind)[1]))
    common = counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"][:MOST_TOKENS]
    return FeatureEncoder(name, kind, separator, sorted(common.to_pylist())) if len(common) else None


def parse(values: pa.Array, name: str, kind: FeatureKind, separator: str | None = None) -> pa.Array:
    """Raw cells as text, a list of tags, a number or a list of numbers. Null where missing."""
    if kind == "number":
        numbers = as_numbers(values, name)
        return pa.array(numbers, mask=np.isnan(numbers))
    if kind in ("category", "text"):
        text = _labels(values, name)
        return pc.if_else(pc.equal(text, ""), None, text)
    if not is_list(values.type):
        values = _split(as_text(values, name), separator, r"[\s,;|]+" if kind == "vector" else TAG_GAP)
    rows, cells = pc.list_parent_indices(values).to_numpy(), values.flatten()
    if kind == "tags" or not pa.types.is_floating(cells.type):
        cells = _labels(cells, name)
        filled = as_mask(pc.not_equal(cells, ""))
        rows, cells = rows[filled], cells.filter(filled)
    if kind == "vector":
        try:
            numbers = as_numbers(cells, name)
            refuse(np.isnan(numbers), cells, name, " in one entry, but a vector needs all its numbers.")
        except BadRow as fault:
            raise BadRow(int(rows[fault.position]), fault.problem) from None
        cells = pa.array(numbers.astype(np.float32))
    lengths = np.bincount(rows, minlength=len(values))
    return pa.ListArray.from_arrays(np.cumsum(np.r_[0, lengths]), cells, mask=pa.array(lengths == 0))


def encode_rows(encoders: Sequence[FeatureEncoder], rows: pa.Table) -> tuple[Feature, ...]:
    """Encode new items or users from raw columns. A column that is left out counts as missing."""
    features = []
    for encoder in encoders:
        name, found = encoder.name, matching(encoder.name, rows.column_names)
        raw = rows[found[0]].combine_chunks() if found else pa.nulls(len(rows), pa.string())
        try:
            features.append(encoder.encode(parse(raw, name, encoder.kind, encoder.separator)))
        except BadRow as fault:
            raise DataError(f"Row {fault.position + 1}: {fault.problem}") from None
    return tuple(features)


def _labels(values: pa.Array, name: str) -> pa.Array:
    return pc.replace_substring_regex(as_text(values, name), r"^(-?\d+)\.0$", r"\1")


def _split(text: pa.Array, separator: str | None, gap: str) -> pa.Array:
    if separator is None and pc.any(pc.starts_with(text, "[")).as_py():
        return pa.array([_bracketed(cell, gap) for cell in text.to_pylist()], pa.list_(pa.string()))
    return pc.split_pattern(text, separator) if separator else pc.split_pattern_regex(text, gap)


def _bracketed(cell: str, gap: str) -> list[str]:
    """A list as JSON, Python or NumPy print it."""
    try:
        if isinstance(entries := json.loads(cell, parse_int=str, parse_float=str), list):
            return ["" if entry is None else str(entry) for entry in entries]
    except (ValueError, RecursionError):
        pass
    return [entry.strip().strip("'\"") for entry in re.split(gap, cell.strip("[]"))]


def _tokens(values: pa.Array, kind: FeatureKind) -> tuple[NDArray[np.int64], pa.Array]:
    """All tokens, whatever their case and width, and the row that each comes from."""

    def folded(text: pa.Array) -> pa.Array:
        return pc.replace_substring(pc.utf8_lower(pc.utf8_normalize(text, "NFKC")), "’", "'")

    if kind == "category":
        return np.flatnonzero(as_mask(values.is_valid())), folded(values.drop_null())
    if kind == "tags":
        return pc.list_parent_indices(values).to_numpy(), folded(values.flatten())
    words = pc.split_pattern_regex(pc.replace_substring_regex(folded(values), UNSPACED, r" \1 "), WORD_GAP)
    filled = as_mask(pc.not_equal(words.flatten(), ""))
    return pc.list_parent_indices(words).to_numpy()[filled], words.flatten().filter(filled)


def _matrix(values: pa.Array, width: int, name: str) -> NDArray[np.float64]:
    """NaN where missing."""
    if not is_list(values.type):
        return values.to_numpy(zero_copy_only=False)[:, None]
    check_width(values, width, name)
    matrix = np.full((len(values), width), np.nan)
    matrix[as_mask(values.is_valid())] = values.flatten().to_numpy().reshape(-1, width)
    return matrix


def check_width(vectors: pa.Array, width: int, name: str) -> None:
    lengths = pc.list_value_length(vectors).fill_null(width).to_numpy()
    if (lengths != width).any():
        row = int((lengths != width).argmax())
        raise BadRow(row, f"{shown(name)} has {lengths[row]} numbers, but other rows have {width}.")
