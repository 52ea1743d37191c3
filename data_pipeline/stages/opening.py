"""From a source's files to its tables of events, items and users."""

from dataclasses import dataclass
from pathlib import Path

from data_pipeline.config import DataConfig
from data_pipeline.errors import DataError, Unsettled, listed
from data_pipeline.features.side_tables import SideSource
from data_pipeline.load import PARTS
from data_pipeline.readers.columns import candidates
from data_pipeline.readers.events import EventColumns, event_columns
from data_pipeline.readers.sniffing import SUFFIXES
from data_pipeline.readers.table import Table
from data_pipeline.sources import files, known_formats, synthetic
from data_pipeline.sources.selection import data_files, ready_split, short_names, split_settings
from data_pipeline.stages.executor import DaskExecutor


@dataclass(frozen=True)
class Opened:
    tables: list[Table]
    parts: list[int]
    """The part that each table belongs to, if the user has split the log."""
    columns: EventColumns
    sides: dict[str, SideSource]
    left_out: list[str]


def open_sources(
    config: DataConfig, found: dict[str, list[files.File]], scratch: Path, dask: DaskExecutor
) -> Opened:
    hidden = {key: files.find_hidden(key, location) for key, location in config.locations().items()}
    every = {key: files.unpacked(each, scratch) + hidden.get(key, []) for key, each in found.items()}
    found = {key: [file for file in each if not file.hidden] for key, each in every.items()}
    if config.source == "synthetic":
        layout = synthetic.generate(config, scratch)
    else:
        layout = known_formats.recognise(found["source"], config)
    _refuse_pooling(layout, config)
    data = {key: data_files(each, key) for key, each in found.items() if key != "source"}
    parts = [layout.events, *(data.get(f"split.{part}", []) for part in PARTS[1:])]
    jobs = [(file, layout.text, config) for part in parts for file in part]
    tables = dask.map("Opening files", known_formats.open_events, jobs)
    try:
        columns = event_columns(tables, config)
    except DataError as error:
        if isinstance(error, Unsettled) or len({table.names for table in tables[: len(layout.events)]}) == 1:
            raise
        raise DataError(
            f"{error} All {len(layout.events)} files of data.source are read as events. If some are not, "
            "narrow it to a file or a glob."
        ) from None
    sides = {}
    for role, own, source in (("item", config.items, layout.items), ("user", config.users, layout.users)):
        if source := SideSource(data[f"{role}s.source"], own) if own else source:
            sides[role] = source
    used = {file.path for each in (*parts, *(side.files for side in sides.values())) for file in each}
    left_out = [
        name
        for each in every.values()
        for file, name in zip(each, short_names(each), strict=True)
        if file.path not in used and (not file.hidden or file.suffix in SUFFIXES)
    ]
    return Opened(tables, [n for n, part in enumerate(parts) for _ in part], columns, sides, left_out)


def _refuse_pooling(layout: known_formats.Layout, config: DataConfig) -> None:
    events = layout.events
    if not (parts := ready_split(events)):
        return
    problem = (
        f"{config.public_source} is already split ({listed(short_names(events), 6)}), and read as one log "
        "its held-out events would be trained on."
    )
    if not (settings := split_settings(parts)):
        raise DataError(
            f"{problem} {'Unpack it. ' * events[0].archived}Give the training files as data.source, and the "
            "others in data.split: {name: files, val: PATH, test: PATH}."
        )
    if "" in parts:
        problem += f" In no part, and so not to be read: {listed(short_names(parts['']), 6)}."
    time, table = config.columns.time, known_formats.open_events(parts["train"][0], layout.text, config)
    if time is False or not (time or candidates("time", [*table.names, *table.folders])):
        # Nothing says that a held-out row came later than the one above it.
        settings["split"]["ordered"] = False
        settings["columns.time"] = False
    raise Unsettled(problem, settings)
