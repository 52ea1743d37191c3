"""The passes from a source's files to a prepared data set, in order."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from data_pipeline.config import DataConfig, FileSplit, TimeSplit
from data_pipeline.errors import DataError, shown
from data_pipeline.features.side_tables import read_side
from data_pipeline.features.writing import write_catalogue
from data_pipeline.load import FORMAT_VERSION, PARTS, batches
from data_pipeline.readers import times
from data_pipeline.readers.time_formats import moment
from data_pipeline.sources import files
from data_pipeline.stages.executor import DaskExecutor, executor
from data_pipeline.stages.opening import open_sources
from data_pipeline.stages.order import Overlap, order_bucket
from data_pipeline.stages.scan import ScannedLog, scan
from data_pipeline.stages.shuffle import Shuffled, Slice, shuffle
from data_pipeline.stages.split import Census, Rules, count_before, count_bucket, write_bucket

MARKS = 1 << 14


@dataclass(frozen=True)
class Sizes:
    """How much one task takes on. The result does not depend on it."""

    block_bytes: int | None = None
    bucket_rows: int | None = None


def _clamped(size: int, least: int, most: int) -> int:
    return min(max(size, least), most)


def build(
    config: DataConfig, found: dict[str, list[files.File]], folder: Path, scratch: Path, sizes: Sizes
) -> dict[str, Any]:
    """Write everything but the manifest into `folder`, and return the manifest."""
    with executor(config.scheduler, scratch) as dask:
        opened = open_sources(config, found, scratch, dask)
        roles = {role: names for role, names in opened.columns.roles[0].items() if role != "keep"}
        columns = {role: names if len(names) > 1 else names[0] for role, names in roles.items()}
        sides = {role: read_side(side, role, roles[role][0]) for role, side in opened.sides.items()}
        # Small tasks stay in the processor's cache. But each block holds a slice of each bucket, and
        # lists its own ids, so both grow with the log.
        total = sum(table.file.size for table in opened.tables)
        block = sizes.block_bytes or _clamped(total // 16, 2 << 20, 16 << 20)
        log = scan(opened, config, scratch, dask, block)
        if not log.spills:
            raise _nothing_left(config, log.rows, log.dropped)
        bucket = sizes.bucket_rows or _clamped(log.rows // 128, 1 << 17, 1 << 22)
        shuffled = shuffle(log, _period(config, log), config.missing_ids, dask, bucket)
        _check_dates(config, log, shuffled)
        buckets, repeats = _order(shuffled, config, scratch, dask)
        rules, censuses = _filter(buckets, shuffled, config, log, dask)
        dropped = sum((each.dropped for each in censuses), log.dropped + shuffled.dropped + repeats)
        if not any(len(each.users) for each in censuses):
            raise _nothing_left(config, log.rows, dropped, shuffled.span)
        rows = dict(zip(PARTS, np.sum([each.rows for each in censuses], axis=0).tolist(), strict=True))
        _check_parts(config, rows, dropped, shuffled.span)

        items = np.any([each.items for each in censuses], axis=0)
        trained = np.any([each.trained for each in censuses], axis=0)[items]
        users = np.concatenate([each.users for each in censuses])
        ids = {"item": shuffled.ids["item"].filter(items), "user": shuffled.ids["user"].take(users)}
        catalogue = write_catalogue(folder, ids, sides, trained)
        firsts = np.cumsum([0] + [len(each.users) for each in censuses]).tolist()
        written = dask.map(
            "Writing", write_bucket, [(b, rules, firsts[n], items) for n, b in enumerate(buckets)]
        )
    for number, part in enumerate(PARTS):
        (folder / part).mkdir()
        for n, (paths, _) in enumerate(written):
            paths[number].rename(folder / part / f"part-{n:06}.parquet")
    baskets = sum(each for _, each in written) % 2**64
    tied = sum(each.tied_pairs for each in censuses)
    asked = np.sum([each.held_out_users for each in censuses], axis=0).tolist()
    return {
        "format_version": FORMAT_VERSION,
        "fingerprint": _fingerprint(folder, ids, config, baskets),
        "source": config.public_source,
        "users": len(users),
        "items": len(trained),
        "items_without_training_events": int((~trained).sum()),
        "files": len(opened.tables),
        "left_out": opened.left_out,
        "input_rows": log.rows,
        "rows": rows,
        "dropped": dict(sorted(dropped.items())),
        "missing_ids": shuffled.missing,
        "span": _span(config, log, shuffled.span) if "time" in columns else None,
        "time_format": log.time_format.name,
        "equal_time_share": tied / sum(each.pairs for each in censuses),
        "split": config.split.name,
        "ordered": config.split.ordered,
        "cuts": [times.spoken(cut) for cut in rules.cuts] if "time" in columns else [],
        "held_out_users": dict(zip(PARTS[1:], asked, strict=True)),
        "ties": "together" if config.together else "file" if config.ties == "auto" else config.ties,
        "baskets": config.together and tied > 0,
        "repeats": config.repeats,
        "columns": columns,
        **catalogue,
    }


def _period(config: DataConfig, log: ScannedLog) -> tuple[int, int] | None:
    since, until = config.filters.since, config.filters.until
    if since is None and until is None:
        return None
    return (
        times.NEVER if since is None else moment(since, log.time_format, log.unit),
        -(times.NEVER + 1) if until is None else moment(until, log.time_format, log.unit),
    )


def _is_counter(config: DataConfig, log: ScannedLog, span: tuple[int, int]) -> bool:
    """Step counters sort well as seconds, but are no dates."""
    return bool(log.unit) and not config.time_format and span[1] < 10 * times.YEAR


def _span(config: DataConfig, log: ScannedLog, span: tuple[int, int]) -> list[str] | list[float]:
    if _is_counter(config, log, span):
        return [time / times.UNITS[log.unit or "s"] for time in span]
    return [times.spoken(time) for time in span]


def _check_dates(config: DataConfig, log: ScannedLog, shuffled: Shuffled) -> None:
    moments = [config.filters.since, config.filters.until]
    moments += [config.split.val, config.split.test] if isinstance(config.split, TimeSplit) else []
    dates = [each for each in moments if isinstance(each, str)]
    if dates and _is_counter(config, log, shuffled.span):
        raise DataError(
            f"The config has the date {dates[0]}, but the log's times are numbers that are not Unix times. "
            "Give a number like theirs instead, or set data.time_format to their unit."
        )


def _order(
    shuffled: Shuffled, config: DataConfig, scratch: Path, dask: DaskExecutor
) -> tuple[list[Slice], Counter[str]]:
    jobs = [(slices, scratch, config) for slices in shuffled.buckets]
    try:
        results = dask.map("Sorting", order_bucket, jobs)
    except Overlap as overlap:
        kind, user, item, earlier, later = overlap.args
        event = f"user {shown(shuffled.ids['user'][user])} has item {shown(shuffled.ids['item'][item])}"
        if kind == "basket":
            raise DataError(
                f"The splits cut a basket: {event} in {PARTS[later]}, and another in {PARTS[earlier]} at the "
                "same time or in the same basket. A model would be asked about a basket that it has seen "
                "part of. Split whole baskets, or set data.ties to random if the two are unrelated events."
            ) from None
        if kind == "early":
            raise DataError(
                f"The splits overlap in time: {event} in {PARTS[later]}, before their last event in "
                f"{PARTS[earlier]}. A model would learn from the future. Set data.split.ordered to false "
                "to allow it."
            ) from None
        remedy = ", or set data.repeats to keep if these are two events" if config.repeats == "first" else ""
        raise DataError(
            f"The splits overlap: {event} in both {PARTS[earlier]} and {PARTS[later]}. Remove one{remedy}."
        ) from None
    dask.discard({piece.path for slices in shuffled.buckets for piece in slices})
    return [bucket for bucket, _ in results], sum((dropped for _, dropped in results), Counter())


def _filter(
    buckets: list[Slice], shuffled: Shuffled, config: DataConfig, log: ScannedLog, dask: DaskExecutor
) -> tuple[Rules, list[Census]]:
    """Remove rare users and items in turn, until all that remain have enough events."""
    rules = Rules(config, np.ones(len(shuffled.ids["item"]), np.bool_))
    while True:
        censuses = dask.map("Splitting", count_bucket, [(bucket, rules) for bucket in buckets])
        counts = sum((each.core for each in censuses), np.zeros(len(rules.items), np.int64))
        rare = (counts > 0) & (counts < config.filters.min_item_events)
        if rare.any():
            rules = replace(rules, items=rules.items & ~rare)
        elif isinstance(config.split, TimeSplit) and not rules.cuts and counts.any():
            cuts = []
            for cut in config.split.val, config.split.test:
                # A log whose own times lie between 0 and 1 means times.
                if isinstance(cut, float) and 0 < cut < 1 and shuffled.span[1] > times.UNITS["s"]:
                    cuts.append(_time_of(int(cut * counts.sum() + 1e-6), buckets, rules, shuffled.span, dask))
                else:
                    cuts.append(moment(cut, log.time_format, log.unit))
            if cuts[0] >= cuts[1]:
                raise DataError(
                    f"data.split.val falls at {times.spoken(cuts[0])}, and must be earlier than "
                    f"data.split.test, which falls at {times.spoken(cuts[1])}. Move them apart."
                )
            rules = replace(rules, cuts=tuple(cuts))
        else:
            return rules, censuses


def _time_of(
    event: int, buckets: list[Slice], rules: Rules, span: tuple[int, int], dask: DaskExecutor
) -> int:
    """The exact time of the event that has so many before it, by narrowing the span in a few passes."""
    low, high = span[0], span[1] + 1
    while high - low > 1:
        marks = np.array([*range(low, high, -(-(high - low) // MARKS)), high])
        before = sum(dask.map("Finding the cut-offs", count_before, [(b, rules, marks) for b in buckets]))
        at = int(np.searchsorted(before, event, side="right"))
        low, high = int(marks[at - 1]), int(marks[at])
    return low


def _account(dropped: Counter[str], span: tuple[int, int] | None, config: DataConfig) -> str:
    reasons = ", ".join(f"{count:,} ({reason})" for reason, count in dropped.most_common() if count)
    account = f" Dropped: {reasons}." if reasons else ""
    if span and config.columns.time is not False:
        account += f" The log runs from {times.spoken(span[0])} to {times.spoken(span[1])} UTC."
    return account


def _nothing_left(
    config: DataConfig, rows: int, dropped: Counter[str], span: tuple[int, int] | None = None
) -> DataError:
    if not rows:
        return DataError(f"{config.public_source} has no rows of data. Export it again.")
    return DataError(
        f"None of the {rows:,} rows of {config.public_source} is left.{_account(dropped, span, config)} "
        "Check data.columns, data.filters and data.split."
    )


def _check_parts(
    config: DataConfig, rows: dict[str, int], dropped: Counter[str], span: tuple[int, int]
) -> None:
    needs = "three events"
    if config.together:
        needs = "three baskets, or events at three different times (see data.ties),"
    remedy = {
        "last": f"A user needs {needs} to be in all splits. Check data.columns and data.filters.",
        "random": f"A user needs {needs} to be in all splits. Raise data.split.val and data.split.test.",
        "time": "Move data.split.val and data.split.test.",
        "files": "Held-out events count only for users who have training events. Check their ids.",
    }
    if isinstance(config.split, FileSplit) and isinstance(config.split.val, float) and not rows["val"]:
        remedy["files"] = "Raise data.split.val: a user needs two training baskets to spare one."
    for part, count in rows.items():
        if not count:
            raise DataError(
                f"The {part} split of {config.public_source} is empty.{_account(dropped, span, config)} "
                f"{remedy[config.split.name]}"
            )


def _fingerprint(folder: Path, ids: dict[str, pa.Array], config: DataConfig, baskets: int) -> str:
    """A hash of all that a trial sees: the same events give the same one, from any file on any machine."""
    digest = hashlib.sha256(json.dumps([config.repeats, *(own.to_pylist() for own in ids.values())]).encode())
    digest.update(str(baskets or "").encode())
    for part in PARTS:
        users, items = hashlib.sha256(), hashlib.sha256()
        for user, item in batches(folder / part, ["user", "item"]):
            users.update(user.data)
            items.update(item.data)
        digest.update(users.digest() + items.digest())
    with np.load(folder / "features.npz") as arrays:
        for name in arrays.files:
            digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()[:16]
