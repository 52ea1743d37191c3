"""What a prepared data set holds and what was left out, in words."""

from typing import Any

from data_pipeline.errors import listed


def describe(manifest: dict[str, Any]) -> list[str]:
    """Lines of plain text. They quote users' column names, so print them without markup."""
    rows, dropped = manifest["rows"], manifest["dropped"]
    lines = [
        f"{manifest['users']:,} users, {manifest['items']:,} items. Events: {rows['train']:,} train, "
        f"{rows['val']:,} validation, {rows['test']:,} test."
    ]
    if dropped:
        reasons = ", ".join(f"{count:,} ({reason})" for reason, count in dropped.items())
        lines.append(f"Dropped {sum(dropped.values()):,} of {manifest['input_rows']:,} rows: {reasons}.")
    for role, table in manifest["tables"].items():
        used = ", ".join(f"{listed([each['name']])} ({each['kind']})" for each in manifest["features"][role])
        line = f"{role.capitalize()} features: {used or 'none'}."
        if table["unused"]:
            line += f" Not used: {listed(table['unused'])}."
        if table["missing"]:
            line += f" The table has no row for {table['missing']:,} of the {role}s."
        lines.append(line)
    return lines
