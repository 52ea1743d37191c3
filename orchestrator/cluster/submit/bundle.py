"""Gathers what a cluster's nodes need to run a sweep."""

import json
import os
import secrets
import shutil
from dataclasses import replace
from operator import xor
from pathlib import Path

import yaml

from data_pipeline.config import DataConfig
from data_pipeline.sources.files import named_copy
from data_pipeline.sources.locations import NAMED, is_path, local_matches, named_folder
from orchestrator.config import SweepConfig
from orchestrator.errors import UserError
from orchestrator.packages import PACKAGES, ROOT
from orchestrator.plugins.source import source_files

MOST_DATA = 90 * 2**20
"""Ray's Jobs API takes 100 MiB in all."""
CONFIG = "sweep.yaml"
DATA = "sweep-data"
NAMED_DATA = f"{DATA}/named"
KEY = "PINSWEEP_JOB_KEY"


def seal(variables: dict[str, str]) -> tuple[str, str]:
    """Ray keeps a job's files on disk, and shows its variables in logs. So one gets these under a one-time
    pad, and the other the pad."""
    plain = json.dumps(variables).encode()
    pad = secrets.token_bytes(len(plain))
    return bytes(map(xor, plain, pad)).hex(), pad.hex()


def unseal(sealed: str, pad: str) -> dict[str, str]:
    return json.loads(bytes(map(xor, bytes.fromhex(sealed), bytes.fromhex(pad))))


def copy_code(config: SweepConfig, folder: Path) -> Path:
    """Puts our packages, from a checkout or an installed wheel, and the config's plug-ins in `folder`."""
    for package in PACKAGES:
        shutil.copytree(ROOT / package, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    plugins = {plugin for settings in config.examples() for plugin in settings.plugins}
    for name, file in source_files(plugins, config.plugins).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)
    return folder


def copy_sweep(config: SweepConfig, folder: Path) -> None:
    """Puts the code, the config and any local data in `folder`. The config keeps its credentials."""
    copy_code(config, folder)
    data = _copy_data(config.data, folder)
    document = replace(config, plugins=()).document({**config.variants, **config.spaces})
    document["data"] = data.model_dump(mode="json")
    (folder / CONFIG).write_text(yaml.safe_dump(document, sort_keys=False), encoding="utf-8")


def _copy_data(data: DataConfig, folder: Path) -> DataConfig:
    """A path that is not here is left for the cluster to find. So is a named set that is too large."""
    named = [Path(file.path) for file in named_copy(data.source)] if data.source in NAMED else []
    for file in named if _size(named) <= MOST_DATA else ():
        _copy(file, folder / NAMED_DATA / file.relative_to(named_folder()))
    moved, size = {}, 0
    for key, location in data.locations().items():
        matches = local_matches(location) if is_path(location) else []
        if not matches:
            continue
        size += _size(matches)
        if size > MOST_DATA:
            raise UserError(
                f"data.{key} is {location}, which brings the data to {size / 2**20:,.0f} MB, and Ray takes "
                f"{MOST_DATA // 2**20} MB with a job. Put it on S3 and give its URL or, if the cluster's "
                f"head has that path too, give file://{location}."
            )
        # Paths below a glob's fixed part are kept, as their order is the order of the events.
        top = Path(os.path.commonpath([Path(location).parent, *(match.parent for match in matches)]))
        for match in matches:
            _copy(match, folder / DATA / key / match.relative_to(top))
        moved[key] = Path(DATA, key, Path(location).relative_to(top)).as_posix()
    return data.relocated(moved)


def _size(paths: list[Path]) -> int:
    return sum(file.stat().st_size for path in paths for file in (path, *path.rglob("*")) if file.is_file())


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)
