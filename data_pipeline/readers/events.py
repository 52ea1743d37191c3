"""Settle, once for the whole log, which columns hold the events and how their times are written."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.config import DataConfig
from data_pipeline.errors import DataError, Unsettled, listed, shown
from data_pipeline.readers import blocks, time_formats
from data_pipeline.readers.columns import OTHER_TIME, candidates, choose, matching, plain
from data_pipeline.readers.table import Table
from data_pipeline.readers.time_formats import CLOCK, TimeFormat
from data_pipeline.readers.times import COMPLETE, SHORT_DATE
from data_pipeline.readers.values import mostly

Roles = dict[str, list[str]]
"""The columns of each role that is needed. Only `time` and `keep` can have several."""
Sample = dict[str, pa.Array]


@dataclass(frozen=True)
class EventColumns:
    roles: list[Roles]
    """For each table, as it spells them."""
    time_format: TimeFormat


def event_columns(tables: list[Table], config: DataConfig) -> EventColumns:
    first, sample = next(((t, rows) for t in tables if (rows := blocks.head(t))), (tables[0], {}))
    wanted = {role: [getattr(config.columns, role)] for role in ("user", "item")}
    if (time := config.columns.time) is not False:
        wanted["time"] = list(time) if isinstance(time, tuple) else [time]
    if config.filters.min_rating is not None:
        wanted["rating"] = [config.columns.rating]
    if config.columns.basket:
        wanted["basket"] = [config.columns.basket]
    if config.filters.keep:
        wanted["keep"] = list(config.filters.keep)

    def roles(table: Table) -> Roles:
        return {
            role: [_column(table, role, name, config) for name in names] for role, names in wanted.items()
        }

    if time is None and sample:
        _check_time(first, sample, config)
    chosen, each = roles(first), [roles(table) for table in tables]
    for table, own in zip(tables, each, strict=True):
        for role, [name, *_] in own.items():
            if plain(name) != plain(chosen[role][0]):
                raise DataError(
                    f"The {role} column would be {shown(chosen[role][0])} in {first.file.label}, but "
                    f"{shown(name)} in {table.file.label}. Give all files the same header, or name a column "
                    f"that they share in data.columns.{role}."
                )
    if chosen["user"] == chosen["item"]:
        raise DataError(f"{chosen['user'][0]!r} is both the user and the item column. Check data.columns.")
    _check_history(first, chosen, config)
    times = [sample.get(name) for name in chosen.get("time", [])]
    if config.time_format or not times or any(values is None for values in times):
        return EventColumns(each, TimeFormat(config.time_format))
    return EventColumns(each, time_formats.recognise(times))


def _column(table: Table, role: str, wanted: str | None, config: DataConfig) -> str:
    key = "data.filters.keep" if role == "keep" else f"data.columns.{role}"
    name = choose(table, role, wanted, key, config.columns.ignore)
    if fields := [path for path in table.fields if path.startswith(f"{name}.")]:
        raise DataError(
            f"{table.file.label}: {shown(name)} holds objects, not single values. Name one of their fields "
            f"in {key}: {listed(fields)}."
        )
    return name


def _check_time(table: Table, sample: Sample, config: DataConfig) -> None:
    """A name alone does not make a column the time: `time` may be seconds played, and `date` a release."""
    taken = [config.columns.user or "", config.columns.item or "", *config.columns.ignore]
    names = [name for name in sample if not any(matching(each, [name]) for each in taken)]
    clocks = [name for name in names if _is_clock(name, sample[name])]
    moments = [name for name in names if _is_moment(name, sample[name])]
    own = [name for name in names if name not in table.folders and name not in clocks]
    named = candidates("time", own) or candidates("time", [name for name in names if name not in clocks])
    named = named or [name for name in names if plain(name) == "day" and name in moments]
    # A release date, or a folder for each day, is no rival to a column that does hold times.
    likely = [name for name in moments if name in own and not re.search(OTHER_TIME, plain(name))]
    rivals = list(dict.fromkeys([*named, *(likely if {*named} & {*moments} else moments)]))
    if named and len(rivals) > 1:
        examples = ", ".join(f"{shown(name)} (such as {shown(sample[name][0])})" for name in rivals)
        raise DataError(
            f"{table.file.label} has several likely time columns: {examples}. Name one in data.columns.time."
        )
    if not {*named} & {*moments}:  # Beside a mere number, only its name can make 10:30 a time of day.
        clocks = [name for name in clocks if re.search("time|hour|hr", plain(name))]
    if not (named and clocks) or _has_clock(sample[named[0]]):
        return
    clock = max(clocks, key=lambda name: mostly(sample[name], ":"))
    minutes = [] if mostly(sample[clock], ":") else candidates("minute", names)[:1]
    time = [named[0], clock, *minutes]
    raise Unsettled(
        f"{table.file.label} has the day in {shown(named[0])} and the time of day in {shown(clock)}.",
        {"columns.time": time},
        f"To use the day alone, set data.columns.time to {shown(named[0])}.",
    )


def _is_clock(name: str, text: pa.Array) -> bool:
    if re.search(r"duration|length|elapsed|runtime", plain(name)) or not mostly(text, CLOCK):
        return False
    return mostly(text, ":") or bool(candidates("hour", [name]))


def _is_moment(name: str, text: pa.Array) -> bool:
    if mostly(text, r"^.{0,40}$") and (mostly(text, COMPLETE) or mostly(text, SHORT_DATE)):
        return True
    # Ids and amounts can be as large as Unix times, so here the name must agree.
    timely = re.search(r"time|date|stamp|epoch|start|^day|^when|(^|[\W_])(ts|at|on)$|edat$", name.casefold())
    return bool(timely) and time_formats.recognise([text]) != TimeFormat()


def _has_clock(text: pa.Array) -> bool:
    """Whether the values tell times within a day apart."""
    clock = r"[ T](?:0*[1-9]\d?:|00:(?:0[1-9]|[1-5]))|^\d{9}|^\d+[.,]\d*[1-9]\d*$"
    return pc.any(pc.match_substring_regex(text, clock)).as_py()


def _check_history(table: Table, chosen: Roles, config: DataConfig) -> None:
    used = [name for names in chosen.values() for name in names]
    for name in candidates("history", table.names):
        if not any(matching(each, [name]) for each in (*used, *config.columns.ignore)):
            raise DataError(
                f"{table.file.label} lists earlier items in {shown(name)}, and only the one item in "
                f"{shown(chosen['item'][0])} would be read. Export one row for each event. If those items "
                f"have rows of their own already, set data.columns.ignore to [{name!r}]."
            )
