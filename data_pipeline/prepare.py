"""Prepare a data set once, atomically, and reuse it for as long as its files and settings are the same."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from data_pipeline.atomic import replacing, scratch_beside
from data_pipeline.config import DataConfig
from data_pipeline.errors import DataError
from data_pipeline.load import CONTENT, MANIFEST, PARTS, damaged_file
from data_pipeline.ownership import Owned
from data_pipeline.sources import files, locations
from data_pipeline.sources.overlap import check_apart

if TYPE_CHECKING:
    from data_pipeline.stages.pipeline import Sizes

REVISION = 2
"""Raise this when the same input would give another result, so that cached sets are prepared again."""


def prepare(config: DataConfig, output: Path | None = None, sizes: "Sizes | None" = None) -> Path:
    """The folder of the prepared data set: `output`, or one in the cache."""
    try:
        found = find_sources(config)
        recipe, folder = _plan(config, found, output)
        if not _is_ready(folder, recipe):
            if output:
                check_apart(config, folder, ["items.parquet", "train/part-000000.parquet"])
                parts = [f"{part}/{file.name}" for part in PARTS for file in (folder / part).glob("part-*")]
                _owned(folder).check([*CONTENT - set(PARTS), *parts])
            folder.parent.mkdir(parents=True, exist_ok=True)
            with _locked(folder):
                if not _is_ready(folder, recipe):  # Another process may have prepared it while we waited.
                    _write(config, found, folder, recipe, sizes, cached=not output)
    except OSError as error:
        raise DataError(
            f"Could not prepare {config.public_source}: {error}. Check the permissions and the free "
            "space there. PINSWEEP_CACHE moves the cache."
        ) from None
    return folder


def cached(config: DataConfig) -> Path | None:
    """What `prepare` would return, if that is known to take no work and no download."""
    remote = any(locations.is_url(locations.actual(*each)) for each in config.locations().items())
    if remote or (config.source in locations.NAMED and not files.named_copy(config.source)):
        return None
    recipe, folder = _plan(config, find_sources(config), None)
    return folder if _is_ready(folder, recipe) else None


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
        return json.loads((folder / MANIFEST).read_bytes())["recipe"]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _is_ready(folder: Path, recipe: str) -> bool:
    return _recipe(folder) == recipe and not damaged_file(folder)


def _owned(folder: Path) -> Owned:
    def looks_ours(name: str) -> bool:
        named = name in CONTENT or re.fullmatch(rf"({'|'.join(PARTS)})/part-\d{{6}}\.parquet", name)
        return bool(named and earlier)

    earlier = _recipe(folder)
    return Owned(folder, looks_ours)


def _write(
    config: DataConfig,
    found: dict[str, list[files.File]],
    folder: Path,
    recipe: str,
    sizes: "Sizes | None",
    cached: bool,
) -> None:
    """The cache is ours alone. Any other folder keeps the user's files, and gets its manifest last."""
    from data_pipeline.stages.pipeline import Sizes, build

    with (replacing if cached else scratch_beside)(folder) as new, scratch_beside(folder) as scratch:
        new.mkdir()
        scratch.mkdir()
        manifest = build(config, found, new, scratch, sizes or Sizes())
        (new / MANIFEST).write_text(json.dumps(manifest | {"recipe": recipe}, indent=2) + "\n")
        if not cached:
            _owned(folder).take_over(new, last=MANIFEST, tops=CONTENT)
