"""Prepare a data set once, atomically, and reuse it for as long as its files and settings are the same."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from data_pipeline.atomic import replacing, scratch_beside
from data_pipeline.config import DataConfig
from data_pipeline.errors import DataError, listed
from data_pipeline.sources import files, locations

if TYPE_CHECKING:
    from data_pipeline.stages.pipeline import Sizes

REVISION = 2
"""Raise this when the same input would give another result, so that cached sets are prepared again."""

CONTENT = {
    "train",
    "val",
    "test",
    "users.parquet",
    "items.parquet",
    "features.npz",
    "encoders.json",
    "manifest.json",
}


def prepare(config: DataConfig, output: Path | None = None, sizes: "Sizes | None" = None) -> Path:
    """The folder of the prepared data set: `output`, or one in the cache."""
    try:
        found = find_sources(config)
        recipe, folder = _plan(config, found, output)
        if _recipe(folder) != recipe:
            _check_replaceable(folder)
            folder.parent.mkdir(parents=True, exist_ok=True)
            with _locked(folder):
                if _recipe(folder) != recipe:  # Another process may have prepared it while we waited.
                    _write(config, found, folder, recipe, sizes)
    except OSError as error:
        raise DataError(
            f"Could not prepare {config.public_source}: {error}. Check the permissions and the free "
            "space there. PINSWEEP_CACHE moves the cache."
        ) from None
    return folder


def cached(config: DataConfig) -> Path | None:
    """What `prepare` would return, if that is known to take no work and no download."""
    remote = any(map(locations.is_url, config.locations().values()))
    if remote or (config.source in locations.NAMED and not files.named_copy(config.source)):
        return None
    recipe, folder = _plan(config, find_sources(config), None)
    return folder if _recipe(folder) == recipe else None


def find_sources(config: DataConfig) -> dict[str, list[files.File]]:
    """The files behind each key of the config, downloaded if need be."""
    found = {key: files.find(key, location) for key, location in config.locations().items()}
    if config.source in locations.NAMED:
        found["source"] = files.find_named(config.source)
    return found


def _plan(config: DataConfig, found: dict[str, list[files.File]], output: Path | None) -> tuple[str, Path]:
    """A hash of all that the result depends on, and the folder for the result."""
    settings = config.model_dump(mode="json", exclude={"scheduler"})
    stamps = {key: [file.stamp for file in each] for key, each in found.items()}
    recipe = hashlib.sha256(json.dumps([REVISION, settings, stamps]).encode()).hexdigest()[:24]
    return recipe, Path(output or locations.cache_folder() / "prepared" / recipe).expanduser().resolve()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = folder.with_name(f".{folder.name}.lock")
    with FileLock(lock):
        try:
            yield
        finally:
            with suppress(OSError):  # A waiting process notices that the file is gone, and makes a new one.
                lock.unlink()


def _recipe(folder: Path) -> str | None:
    try:
        return json.loads((folder / "manifest.json").read_bytes())["recipe"]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _check_replaceable(folder: Path) -> None:
    """Only an empty folder or an earlier prepared set may be replaced."""
    if folder.is_file():
        raise DataError(f"{folder} is a file. Name a new or empty folder for the prepared data.")
    present = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if foreign := present - CONTENT - {".DS_Store"} if _recipe(folder) else present:
        raise DataError(f"{folder} already holds {listed(sorted(foreign), 3)}. Name a new or empty folder.")


def _write(
    config: DataConfig, found: dict[str, list[files.File]], folder: Path, recipe: str, sizes: "Sizes | None"
) -> None:
    from data_pipeline.stages.pipeline import Sizes, build

    if any(Path(file.path).is_relative_to(folder) for each in found.values() for file in each):
        raise DataError(f"{folder} holds the source itself. Name another folder for the prepared data.")
    with replacing(folder) as new, scratch_beside(folder) as scratch:
        new.mkdir()
        scratch.mkdir()
        manifest = build(config, found, new, scratch, sizes or Sizes())
        (new / "manifest.json").write_text(json.dumps(manifest | {"recipe": recipe}, indent=2) + "\n")
        _check_replaceable(folder)
