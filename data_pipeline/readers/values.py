"""Text and numbers from cells of any type."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_pipeline.config import Bounds
from data_pipeline.errors import BadRow, shown

MISSING_NUMBERS = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", r"\n"])
UNIT = r"\s*[\p{Sc}%]\s*"
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
TRUTHS = {"true": ("yes", "1", "t"), "false": ("no", "0", "f")}  # YAML reads a bare yes as true


def refuse(bad: pa.Array | NDArray[np.bool_], values: pa.Array, name: str, problem: str) -> None:
    """Raise BadRow for the first value that is marked as bad."""
    marks = bad if isinstance(bad, np.ndarray) else as_mask(bad)
    if marks.any():
        row = int(marks.argmax())
        value = values[row].as_py()
        raise BadRow(row, f"{shown(name)} is {'empty' if value in (None, '') else shown(value)}{problem}")


def as_mask(flags: pa.Array) -> NDArray[np.bool_]:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def mostly(text: pa.Array, pattern: str) -> bool:
    return bool(as_mask(pc.match_substring_regex(text, pattern)).sum() > len(text) / 2)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def as_text(values: pa.Array, name: str) -> pa.Array:
    """Trimmed text in one Unicode form, empty where missing."""
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float32()) if values.type == pa.float16() else values
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        integers = pc.if_else(whole, values, 0).cast(pa.int64(), safe=False).cast(pa.string())
        values = pc.if_else(pc.is_nan(values), "", pc.if_else(whole, integers, values.cast(pa.string())))
    try:
        text = values.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        if not (pa.types.is_binary(values.type) or values.type in (pa.uuid(), pa.binary(16))):
            raise BadRow(0, f"{shown(name)} holds {values.type}, not single values.") from None
        text = pa.array(["" if value is None else _binary(value) for value in values.to_pylist()])
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.utf8_normalize(text, "NFC")
    return pc.utf8_trim(text, " \t\r\n\0\u00a0\u3000\ufeff")


def _binary(value: object) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def as_numbers(values: pa.Array, name: str) -> NDArray[np.float64]:
    """NaN where missing. Takes 1234.5, 1,234.5, 1.234,5 and 1 234,5, but not the ambiguous 1,234."""
    try:
        numbers = values.cast(pa.float64(), safe=False)
    except pa.ArrowException:
        values = as_text(values, name)
        text = pc.replace_substring_regex(pc.utf8_normalize(values, "NFKC"), UNIT, "")
        text = pc.replace_substring_regex(pc.replace_substring(text, "−", "-"), r"[ '’](\d{3})", r"\1")
        problem = ", in which the comma may mark decimals or thousands. Write numbers without separators."
        unclear = pc.match_substring_regex(text, r"^[+-]?[1-9]\d{0,2},\d{3}$")
        comma = pc.match_substring_regex(text, r"^[+-]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][+-]?\d+)?$")
        grouped = pc.match_substring_regex(text, r"^[+-]?\d{1,3}(,\d{3})+(\.\d+)?$")
        if pc.any(pc.and_not(comma, unclear)).as_py():
            comma = pc.or_(comma, pc.match_substring_regex(text, r"^[+-]?[1-9]\d{0,2}(\.\d{3})+$"))
        elif pc.any(
            pc.or_(pc.and_not(grouped, unclear), pc.match_substring_regex(text, r"\.\d\d?$"))
        ).as_py():
            comma = pc.and_not(comma, unclear)
        else:
            refuse(unclear, values, name, problem)
        decimal = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
        text = pc.if_else(comma, decimal, pc.if_else(grouped, pc.replace_substring(text, ",", ""), text))
        text = pc.if_else(pc.is_in(pc.utf8_lower(text), MISSING_NUMBERS), None, text)
        refuse(pc.invert(pc.match_substring_regex(text, NUMBER)), values, name, ", which is not a number.")
        numbers = text.cast(pa.float64())
    result = numbers.to_numpy(zero_copy_only=False)
    refuse(np.isinf(result), values, name, ", which is not a finite number.")
    return result


def passes(values: pa.Array, name: str, rule: Bounds | tuple[str, ...]) -> NDArray[np.bool_]:
    """Whether each cell is within bounds, or is one of some values."""
    if isinstance(rule, Bounds):
        # A stored 3.7 in single precision falls short of a minimum of 3.7 in double.
        kind = np.float32 if values.type == pa.float32() else np.float64
        low, high = -np.inf if rule.min is None else rule.min, np.inf if rule.max is None else rule.max
        numbers = as_numbers(values, name)
        return (numbers >= kind(low)) & (numbers <= kind(high))

    def folded(cells: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(pc.utf8_lower(as_text(cells, name)), r"^(-?\d+)\.0+$", r"\1")

    wanted = [*rule, *(alike for each in rule for alike in TRUTHS.get(each.lower(), ()))]
    encoded = as_text(values, name).dictionary_encode()
    among = pc.is_in(folded(encoded.dictionary), folded(pa.array(wanted, pa.string())))
    return as_mask(among)[encoded.indices.to_numpy()]
