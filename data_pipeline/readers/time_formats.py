"""Times that need a format: digits such as 2024013117, counts of days, and times in several columns."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_pipeline.config import Moment
from data_pipeline.errors import BadRow, DataError
from data_pipeline.readers import times
from data_pipeline.readers.times import CERTAIN, UNITS, YEAR, Times, as_times
from data_pipeline.readers.values import NUMBER, as_mask, as_numbers, as_text, mostly, refuse

DAY = 86_400 * 10**9
DAYS_BEFORE_1970 = {"days": 0, "spreadsheet": 25_569}
SERIALS = 29_221, 54_789  # a spreadsheet's 1980 and 2050
_DATE = r"(19[7-9]|20[0-4])\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
DIGITS = {
    "%Y%m%d": _DATE,
    "%Y%m%d%H": rf"{_DATE}([01]\d|2[0-3])",
    "%Y%m%d%H%M": rf"{_DATE}([01]\d|2[0-3])[0-5]\d",
    "%Y%m%d%H%M%S": rf"{_DATE}([01]\d|2[0-3])[0-5]\d[0-5]\d",
}
CALENDAR = ("%Y %m", "%Y %m %d")
CLOCK = (
    r"(?i)^(?P<hours>[01]?\d|2[0-3])(?:\.0|[:.](?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?)?"
    r"\s*(?P<half>[ap]m)?$"
)


@dataclass(frozen=True)
class TimeFormat:
    name: str | None = None
    """As `data.time_format` would have it."""
    unix: bool = False
    """Whether the log starts with Unix times, among which a much smaller number is a fault."""


def recognise(sample: list[pa.Array]) -> TimeFormat:
    """From the text of the first rows of the time's columns."""
    first = sample[0]
    if len(sample) > 1 and mostly(first, r"^(19|20)\d\d$") and mostly(sample[1], r"^(0?[1-9]|1[0-2])$"):
        return TimeFormat(CALENDAR[len(sample) > 2])
    for pattern, digits in DIGITS.items():
        if mostly(first, rf"^{digits}(\.0)?$"):
            return TimeFormat(pattern)
    numbers = _numbers(first)
    if len(numbers) <= len(first) / 2:
        return TimeFormat()
    if SERIALS[0] <= numbers.min() and numbers.max() < SERIALS[1]:
        return TimeFormat("spreadsheet")
    middle = float(np.median(numbers))
    if len(sample) > 1 and middle < SERIALS[0]:
        return TimeFormat("days")
    return TimeFormat(unix=any(20 * YEAR < middle * scale < 130 * YEAR for scale in UNITS.values()))


def _numbers(text: pa.Array) -> NDArray[np.float64]:
    digits = pc.replace_substring(text, ",", ".")
    return digits.filter(pc.match_substring_regex(digits, NUMBER)).cast(pa.float64()).to_numpy()


def read_times(columns: dict[str, pa.Array], format: TimeFormat) -> Times:
    """The first columns give the date. Any that its format leaves over are the clock, minutes and seconds."""
    names, pattern = list(columns), format.name or ""
    dated = (
        len(names) if "%H" in pattern or "%I" in pattern else pattern.count(" ") * (pattern in CALENDAR) + 1
    )
    name, values = " + ".join(names[:dated]), columns[names[0]]
    if len(names[:dated]) > 1:
        values = pc.binary_join_element_wise(*(as_text(columns[each], each) for each in names[:dated]), " ")
    result = _read(values, name, format)
    if len(names) > dated:
        clock = _clock(columns[names[dated]], names[dated])
        for each, seconds in zip(names[dated + 1 :], (60, 1), strict=False):
            count = as_numbers(columns[each], each)
            refuse(
                ~((count >= 0) & (count < 60)), columns[each], each, ", not a minute or second from 0 to 59."
            )
            clock = clock + np.rint(count * seconds * 1e9).astype(np.int64)
        result.readings = {order: dates + clock for order, dates in result.readings.items()}
    return result


def _read(values: pa.Array, name: str, format: TimeFormat) -> Times:
    if format.name in DAYS_BEFORE_1970:
        days = as_numbers(pc.replace_substring(as_text(values, name), ",", "."), name)
        days = days - DAYS_BEFORE_1970[format.name]
        refuse(~(np.abs(days) < times.LATEST / DAY), values, name, times.UNREADABLE)
        # A float's last digits are noise, which would part equal times.
        return Times({CERTAIN: np.rint(days * 86_400_000).astype(np.int64) * 10**6})
    if format.name in DIGITS:  # strptime would take 2024011, which was cut short, for the first of January.
        values = pc.replace_substring_regex(as_text(values, name), r"\.0$", "")
        problem = f", which does not fit {format.name!r}. Mend the row, or set data.time_format."
        refuse(pc.not_equal(pc.binary_length(values), len(format.name) + 2), values, name, problem)
    result = as_times(values, name, format.name)
    if format.unix and result.units is not None and (early := result.readings[CERTAIN] < 10 * YEAR).any():
        problem = (
            ", which is before 1980, unlike the log's other Unix times. Is the row cut short? Mend or remove "
            "it, or set data.time_format to the unit (s, ms, us or ns) to read it as it stands."
        )
        refuse(early, values, name, problem)
    return result


def _clock(values: pa.Array, name: str) -> NDArray[np.int64]:
    """Nanoseconds since midnight."""
    encoded = as_text(values, name).dictionary_encode()
    parts, codes = pc.extract_regex(encoded.dictionary, CLOCK), encoded.indices.to_numpy()
    problem = ", not an hour or a time of day. Mend the row, or set data.time_format for all time columns."
    refuse(as_mask(parts.is_null())[codes], values, name, problem)
    hours, minutes, seconds = (
        pc.utf8_lpad(parts.field(part), 1, "0").cast(pa.float64()).to_numpy()
        for part in ("hours", "minutes", "seconds")
    )
    am, pm = (as_mask(pc.equal(pc.utf8_lower(parts.field("half")), half)) for half in ("am", "pm"))
    hours = np.where(am | pm, hours % 12 + 12 * pm, hours)
    return np.rint((hours * 3600 + minutes * 60 + seconds) * 1e9).astype(np.int64)[codes]


def moment(value: Moment, format: TimeFormat, unit: str | None) -> int:
    """A time from the config. A number is written as the log's own numbers are."""
    if isinstance(value, str) or format.name not in (*DIGITS, *DAYS_BEFORE_1970):
        return times.moment(value, unit)
    try:
        return int(_read(pa.array([str(value)]), "time", format).readings[CERTAIN][0])
    except BadRow:
        raise DataError(
            f"data.filters or data.split has the time {value}, but the log's times are read as "
            f"{format.name!r}. Write it like them, or as a date such as 2024-01-31."
        ) from None
