"""Look at a log for the settings without which its results would be wrong."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from data_pipeline.config import DataConfig
from data_pipeline.errors import BadRow, DataError, shown
from data_pipeline.prepare import find_sources
from data_pipeline.readers import blocks
from data_pipeline.readers.columns import candidates, matching
from data_pipeline.readers.table import Table
from data_pipeline.readers.values import as_numbers
from data_pipeline.sources.locations import cache_folder
from data_pipeline.stages.executor import executor
from data_pipeline.stages.opening import open_sources


@dataclass(frozen=True)
class Proposal:
    reason: str
    settings: dict[str, Any]
    """By their dotted keys under `data`."""


def propose(config: DataConfig) -> list[Proposal]:
    """Baskets, returns and dislikes. What `prepare` itself refuses is raised here too, as Unsettled."""
    if "source" not in config.locations():  # A benchmark is read as published.
        return []
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch, executor(None, Path(scratch)) as dask:
        opened = open_sources(config, find_sources(config), Path(scratch), dask)
        tables = opened.tables
        taken = [name for names in opened.columns.roles[0].values() for name in names]
        free = [
            name
            for name in tables[0].names
            if not any(matching(each, [name]) for each in (*taken, *config.columns.ignore))
            and all(len(matching(name, table.names)) == 1 for table in tables)
        ]
        return _basket(tables, free, config) + _filters(tables, free, config)


def _basket(tables: list[Table], free: list[str], config: DataConfig) -> list[Proposal]:
    if config.columns.basket or not config.together:
        return []
    sample = blocks.head(max(tables, key=lambda table: table.file.size))
    for name in candidates("basket", free):
        # A column called `order` or `transaction` with a couple of values is a flag or a type.
        if any(len(sample[own].unique()) > 3 for own in matching(name, list(sample))):
            reason = f"The rows of one {shown(name)} are one purchase, which no split may cut."
            return [Proposal(reason, {"columns.basket": name})]
    return []


def _filters(tables: list[Table], free: list[str], config: DataConfig) -> list[Proposal]:
    keep, reasons = config.model_dump(exclude_none=True)["filters"]["keep"], []
    for role, meaning in (("quantity", "returns"), ("rating", "dislikes")):
        for name in candidates(role, free)[:1]:
            negative, empty, least = _signs(tables, name)
            if negative and least < np.inf:
                keep[name] = {"min": min(1, least) if role == "quantity" else 0}
                also = f", and empty in {empty:,}, which go too" if empty else ""
                reasons.append(
                    f"{shown(name)} is negative in {negative:,} rows, which look like {meaning}{also}."
                )
    return [Proposal(" ".join(reasons), {"filters.keep": keep})] if reasons else []


def _signs(tables: list[Table], name: str) -> tuple[int, int, float]:
    """Counts of negative and empty cells, and the least positive one. Returns may be rare: all is read."""
    negative, empty, least = 0, 0, np.inf
    try:
        for table in tables:
            [own] = matching(name, table.names)
            for chunk in blocks.whole(table, [own]):
                numbers = as_numbers(chunk.columns[own], own)
                negative += int((numbers < 0).sum())
                empty += int(np.isnan(numbers).sum())
                least = float(numbers.min(where=numbers > 0, initial=least))
    except (BadRow, DataError):  # It holds no numbers, or the file has a fault that preparing will name.
        return 0, 0, np.inf
    return negative, empty, least
