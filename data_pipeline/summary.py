"""What a prepared data set holds and what was left out, in words."""

from collections.abc import Container, Mapping
from typing import Any

from data_pipeline.errors import listed


def describe(manifest: dict[str, Any], read: Mapping[str, Container[str]] | None = None) -> list[str]:
    """Lines of plain text. They quote users' column names, so print them without markup.

    `read` has the features of items and of users that some model reads, where that is known.
    """
    rows, dropped = manifest["rows"], manifest["dropped"]
    lines = [
        f"{manifest['users']:,} users, {manifest['items']:,} items. Events: {rows['train']:,} train, "
        f"{rows['val']:,} validation, {rows['test']:,} test."
    ]
    if cuts := manifest.get("cuts"):
        lines.append(f"Validation starts at {cuts[0]}, and test at {cuts[1]} UTC.")
    if manifest.get("baskets"):
        lines.append(
            "A user's events at one time are a basket, and stay together: "
            f"{manifest['equal_time_share']:.1%} of events share one with the event before."
        )
    if dropped:
        reasons = ", ".join(f"{count:,} ({reason})" for reason, count in dropped.items())
        lines.append(f"Dropped {sum(dropped.values()):,} of {manifest['input_rows']:,} rows: {reasons}.")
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
