"""Times from cells of any type, as exact nanoseconds since 1970 in UTC."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_pipeline.config import Moment, instant
from data_pipeline.errors import BadRow, DataError, shown
from data_pipeline.readers.values import NUMBER, as_mask, as_text, refuse

Nanoseconds = NDArray[np.int64]

UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
LATEST = 9 * 10**18  # the year 2255, a little short of what 64 bits hold
NEVER = np.iinfo(np.int64).min
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
YEAR = 31_557_600 * 10**9

SHORT_DATE = r"^(\d{1,2})[/.-](\d{1,2})[/.-](\d{4}|\d{2})\b"
ORDERS = {"day first": r"\3-\2-\1", "month first": r"\3-\1-\2", "year first": r"\1-\2-\3"}
# Guessed patterns that put the day before the month, or take a word such as "am" or "MAY" for decoration.
DOUBTFUL = r"%Y.%d|(?<!%)[A-SU-Ya-z]"
MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# A lenient parser would complete "10:30" or "5 May" from today's date.
COMPLETE = rf"^\d{{4}}[-/.]\d\d?[-/.]\d|^\d{{8}}T|{MONTH}.*(19|20)\d\d\b|\d[ -]?{MONTH}[ -]?\d\d( |$)"
CERTAIN = "certain"
UNREADABLE = ", which is not a time. Mend the row, or set data.time_format."


@dataclass
class Times:
    """Only the whole log can tell what 01/02/2020 means, so a chunk keeps each reading that fits it."""

    readings: dict[str, Nanoseconds]
    misfits: dict[str, BadRow] = field(default_factory=dict)
    """The first row that rules out each other reading."""
    example: BadRow | None = None
    """A row on which the readings differ."""
    units: dict[str, tuple[int, int]] | None = None
    """Only for numbers: the earliest and latest time that was read in each unit."""


def as_times(values: pa.Array, name: str, pattern: str | None) -> Times:
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        refuse(values.is_null(), values, name, UNREADABLE)
        try:
            return Times({CERTAIN: _nanoseconds(values.cast(pa.timestamp("ns")))})
        except pa.ArrowInvalid:
            values = as_text(values, name)  # out of range: as text, the row is found
    if pattern is None or pattern in UNITS:
        try:
            if pa.types.is_string(values.type):
                values[:8].cast(pa.int64())  # a failing cast is slow, so let it fail early
            if not values.null_count and not pa.types.is_boolean(values.type):
                return _from_numbers(values.cast(pa.int64()).to_numpy(), None, values, name, pattern)
        except pa.ArrowException:
            pass
    text = as_text(values, name)
    refuse(pc.equal(text, ""), text, name, ". Every event needs a time: mend or remove the row.")
    if pattern is not None and pattern not in UNITS:
        times = _with_pattern(text, pattern)
        refuse(times == NEVER, text, name, f", which does not fit data.time_format {pattern!r}.")
        return Times({CERTAIN: times})
    if (iso := _from_iso(text)) is not None and pattern is None:
        return Times({CERTAIN: iso})
    text = pc.utf8_normalize(text, "NFKC")
    digits = pc.replace_substring(text, ",", ".")
    numeric = as_mask(pc.match_substring_regex(digits, NUMBER))
    if pattern is None and not numeric.any():
        return _from_dates(text, name)
    if pattern is None and numeric.mean() < 0.5:
        refuse(numeric, text, name, ", a number among dates. Mend the row.")
    refuse(~numeric, text, name, UNREADABLE)
    return _from_decimals(digits, name, pattern)


def _nanoseconds(timestamps: pa.Array) -> Nanoseconds:
    return timestamps.cast(pa.int64()).to_numpy()


def _from_decimals(text: pa.Array, name: str, unit: str | None) -> Times:
    refuse(pc.greater_equal(pc.abs(text.cast(pa.float64())), float(LATEST)), text, name, UNREADABLE)
    try:
        exact = text.cast(pa.decimal128(37, 18))
    except pa.ArrowInvalid:  # more than 18 decimals
        exact = pa.array([round(Decimal(value), 9) for value in text.to_pylist()], pa.decimal128(37, 18))
    whole = pc.trunc(exact)
    fraction = pc.subtract(exact, whole).cast(pa.float64()).to_numpy()
    return _from_numbers(whole.cast(pa.int64()).to_numpy(), fraction, text, name, unit)


def _unit_of(size: float) -> str:
    """The coarsest unit in which a number is a time that we can hold."""
    return next((unit for unit, scale in UNITS.items() if size < LATEST // scale), "ns")


def _from_numbers(
    whole: Nanoseconds, fraction: NDArray[np.float64] | None, values: pa.Array, name: str, unit: str | None
) -> Times:
    size = np.abs(whole)
    if size.max() >= (limit := LATEST // UNITS[unit or "ns"]):
        refuse(size >= limit, values, name, ", which is too large for a time. Check data.time_format.")
    smallest, largest = unit or _unit_of(size.min()), unit or _unit_of(size.max())
    scale: int | Nanoseconds = UNITS[largest]
    if smallest != largest:
        scales = np.array(list(UNITS.values()))
        scale = scales[np.searchsorted(LATEST // scales, size, side="right")]
    times = whole * scale
    if fraction is not None:
        times += np.rint(fraction * scale).astype(np.int64)
    units = {}
    for each in [largest] if smallest == largest else UNITS:
        # Zero is the same time in every unit.
        where = (whole != 0) & (scale == UNITS[each])
        if where.any():
            units[each] = (
                int(times.min(where=where, initial=LATEST)),
                int(times.max(where=where, initial=-LATEST)),
            )
    return Times({CERTAIN: times}, units=units)


def _from_iso(text: pa.Array) -> Nanoseconds | None:
    for zone in (None, "UTC"):
        try:
            text[:8].cast(pa.timestamp("ns", zone))
            return _nanoseconds(text.cast(pa.timestamp("ns", zone)))
        except pa.ArrowInvalid:
            continue
    return None


def _from_dates(text: pa.Array, name: str) -> Times:
    encoded = text.dictionary_encode()
    distinct, codes = encoded.dictionary, encoded.indices.to_numpy()
    short = as_mask(pc.match_substring_regex(distinct, SHORT_DATE))
    if not short.any():
        times = _spelled(distinct)[codes]
        refuse(times == NEVER, text, name, UNREADABLE)
        return Times({CERTAIN: times})
    result = Times({})
    for order, rewrite in ORDERS.items():
        dates = pc.replace_substring_regex(distinct, SHORT_DATE, rewrite)
        for years, century in ((r"^([0-6]\d-)", r"20\1"), (r"^([7-9]\d-)", r"19\1")):
            dates = pc.if_else(short, pc.replace_substring_regex(dates, years, century), dates)
        # Checked here, because a lenient parser would swap the 13th month with the day.
        possible = pc.match_substring_regex(dates, r"^\d{4}-(0?[1-9]|1[0-2])-(0?[1-9]|[12]\d|3[01])\b")
        fits = ~short | as_mask(possible)
        times = _spelled(dates)[codes] if fits.all() else np.where(fits, 0, NEVER)[codes]
        try:
            refuse(times == NEVER, text, name, f", which is not a time if dates are {order}")
            result.readings[order] = times
        except BadRow as fault:
            result.misfits[order] = fault
    if len(result.readings) > 1:
        differ = np.ptp(list(result.readings.values()), axis=0) != 0
        if differ.any():
            row = int(differ.argmax())
            result.example = BadRow(row, f"{shown(name)} is {shown(text[row].as_py())}")
    return result


def _spelled(text: pa.Array) -> Nanoseconds:
    """Dates whose year comes first or whose month is a word. NEVER for any other text."""
    # JavaScript's "GMT+0100 (CET)" is an hour ahead, but dateutil reads it as POSIX does: an hour behind.
    text = pc.replace_substring_regex(text, r"(?:GMT|UTC)([+-][\d:]+)(?: \(.*\))?$", r"\1")
    text = pc.replace_substring_regex(text, r"(:\d\d[.\d]*) (UTC|GMT)$", r"\1")
    if (iso := _from_iso(text)) is not None:
        return iso
    from pandas.tseries.api import guess_datetime_format

    times = np.full(len(text), NEVER)
    left = np.flatnonzero(as_mask(pc.match_substring_regex(text, COMPLETE)))
    # A fixed pattern is many times faster than reading each value on its own.
    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(text[row].as_py()) for row in left[:: len(left) // 20 + 1]}
    for pattern in [*sorted(guess for guess in guesses if guess and not re.search(DOUBTFUL, guess)), "mixed"]:
        if len(left):
            times[left] = _with_pattern(text.take(left), pattern)
            left = left[times[left] == NEVER]
    return times


def _with_pattern(text: pa.Array, pattern: str) -> Nanoseconds:
    import pandas as pd

    try:
        parsed = pd.to_datetime(text.to_pandas(), format=pattern, utc=True, errors="coerce")
    except ValueError as error:
        raise DataError(f"data.time_format is {pattern!r}: {error}.") from None
    parsed = parsed.where(parsed.dt.year.between(1690, 2250))
    return parsed.dt.tz_localize(None).dt.as_unit("ns").to_numpy().view(np.int64)


def check_units(seen: Sequence[dict[str, tuple[int, int]]], label: str) -> str | None:
    """Units may be mixed only where each gives believable dates. Returns the unit, if there is just one."""
    units = {unit for each in seen for unit in each}
    spans = [span for each in seen for span in each.values()]
    if len(units) > 1 and not all(low > 10 * YEAR and high < 130 * YEAR for low, high in spans):
        raise DataError(
            f"{label}: the times are numbers of very different sizes, so their unit is unclear. "
            "Set data.time_format to s, ms, us or ns."
        )
    return units.pop() if len(units) == 1 else None


def moment(value: Moment, unit: str | None) -> int:
    """A time from the config. A number is in the unit of the log's own numbers."""
    if isinstance(value, str):
        exact = (instant(value) - EPOCH) // timedelta(microseconds=1) * 1000
    else:
        exact = int(Decimal(str(value)) * UNITS[unit or _unit_of(abs(value))])
    return max(-LATEST, min(exact, LATEST))


def spoken(time: int) -> str:
    return (EPOCH + timedelta(microseconds=time // 1000)).strftime("%Y-%m-%d %H:%M:%S")
