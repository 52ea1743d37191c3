"""What a prepared data set holds and what was left out, in words."""

from collections.abc import Container, Mapping
from typing import Any

from data_pipeline.errors import listed, shown
from data_pipeline.sources.locations import NAMED

MANY_TIES = 0.05


def describe(manifest: dict[str, Any], read: Mapping[str, Container[str]] | None = None) -> list[str]:
    """Lines of plain text. They quote users' column names, so print them without markup.

    `read` has the features of items and of users that some model reads, where that is known.
    """
    rows, dropped = manifest["rows"], manifest["dropped"]
    lines = [
        *_reading(manifest),
        f"{manifest['users']:,} users, {manifest['items']:,} items. Events: {rows['train']:,} train, "
        f"{rows['val']:,} validation, {rows['test']:,} test.",
    ]
    if cuts := manifest.get("cuts"):
        lines.append(f"Validation starts at {cuts[0]}, and test at {cuts[1]} UTC.")
    if manifest.get("baskets"):
        lines.append(
            "A user's events at one time are a basket, and stay together: "
            f"{manifest['equal_time_share']:.1%} of events share one with the event before."
        )
    published = manifest["source"] in (*NAMED, "synthetic")
    if manifest["ties"] == "file" and manifest["equal_time_share"] >= MANY_TIES and not published:
        lines.append(
            f"{manifest['equal_time_share']:.0%} of events have the time of the user's event before, so with "
            "`ties: file` models can learn the file's order. `ties: together` rules that out."
        )
    if dropped:
        reasons = ", ".join(f"{count:,} ({reason})" for reason, count in dropped.items())
        lines.append(f"Dropped {sum(dropped.values()):,} of {manifest['input_rows']:,} rows: {reasons}.")
    for role, markers in manifest.get("missing_ids", {}).items():
        lines.append(f"Read as no {role}: {listed(markers)} (data.missing_ids).")
    for role, table in manifest["tables"].items():
        features = manifest["features"][role]
        idle = [each["name"] for each in features if read is not None and each["name"] not in read[role]]
        used = ", ".join(f"{listed([f['name']])} ({f['kind']})" for f in features if f["name"] not in idle)
        line = f"{role.capitalize()} features: {used or 'none'}."
        if idle:
            line += f" Not used, as no variant's model reads them: {listed(idle)}."
        if table["unused"]:
            line += f" Not used: {listed(table['unused'])}."
        if table["missing"]:
            line += f" The table has no row for {table['missing']:,} of the {role}s."
        lines.append(line)
    return lines


def _reading(manifest: dict[str, Any]) -> list[str]:
    """Sets that were prepared by earlier releases record only their columns."""
    columns = ", ".join(
        f"{role} is {' + '.join(map(shown, [names] if isinstance(names, str) else names))}"
        for role, names in manifest["columns"].items()
    )
    lines = [f"Columns: {columns}."]
    match manifest.get("span"):
        case [str(first), str(last)]:
            format = f" (time_format {manifest['time_format']!r})" if manifest["time_format"] else ""
            lines.append(f"The log runs from {first} to {last} UTC{format}.")
        case [first, last]:
            lines.append(f"The log's times run from {first:,.15g} to {last:,.15g}. They are not dates.")
    if left_out := manifest.get("left_out"):
        lines.append(f"Files left out: {listed(left_out, 10)}.")
    return lines
