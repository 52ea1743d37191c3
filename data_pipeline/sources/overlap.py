"""Keeps outputs out of a config's inputs."""

import glob
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from data_pipeline.config import DataConfig
from data_pipeline.errors import DataError
from data_pipeline.sources.locations import actual, is_url


def check_apart(config: DataConfig, folder: Path, names: Iterable[str]) -> None:
    """Raises DataError if a file to be written in `folder` is an input, or would be read as one."""
    for name in names:
        path = (folder / name).expanduser().resolve()
        for key, location in config.locations().items():
            if not is_url(place := actual(key, location)) and _covers(place, path):
                raise DataError(
                    f"{folder / name} would be written into data.{key}, {location}, and be read as data. "
                    "Write it somewhere else, or narrow that key to the files of the log."
                )


def _covers(location: str, path: Path) -> bool:
    source = Path(location).expanduser()
    if source.exists() or not glob.has_magic(location):
        return path.is_relative_to(source.resolve())
    # A glob may match the file, or a folder that holds it.
    parts = source.resolve().parts
    if "**" in parts:
        deep = parts.index("**")
        tail = parts[-1] if parts[-1] != "**" else "*"
        return _matches(path.parts, parts[:deep]) and any(
            fnmatchcase(part, tail) for part in path.parts[deep:]
        )
    return _matches(path.parts, parts)


def _matches(parts: tuple[str, ...], patterns: tuple[str, ...]) -> bool:
    return len(parts) >= len(patterns) and all(map(fnmatchcase, parts, patterns))
