"""Which of a source's files are its data, and which sets of files are not one log."""

import re
from contextlib import suppress
from os.path import commonprefix
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from data_pipeline.errors import DataError, listed
from data_pipeline.sources.files import File

NOTES = r"(readme|licen[cs]e|changelog|notice)(\.txt|\.rst)?|.*\.(md|pdf|html|ya?ml|py|ipynb|crc|png)"
VERSIONED = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
PART_NAMES = {"train": "train|training", "val": "val|valid|validation|dev", "test": "test|testing"}


def data_files(files: list[File], key: str) -> list[File]:
    """Leaves out the notes that lie beside data, and empty files, such as that of a day without events."""
    _refuse_versioned(files, key)
    if len(files) == 1:
        return files
    found = [file for file in files if not re.fullmatch(NOTES, file.name) and not _is_empty(file)]
    if not found:
        raise DataError(f"data.{key} holds only notes and empty files: {listed(short_names(files))}.")
    return found


def short_names(files: list[File]) -> list[str]:
    """Without the folders that all of them share."""
    shared = _start([file.label for file in files]).rfind("/") + 1
    return [file.label[shared:] for file in files]


def _start(texts: list[str]) -> str:
    return commonprefix(texts)  # noqa: RUF071 (characters are meant)


def _is_empty(file: File) -> bool:
    if file.size > 2_000 or not file.size:
        return not file.size
    with file.open() as raw:
        start = raw.read(2_000)
    if start.startswith(b"PAR1"):  # pandas writes an empty frame without its columns.
        with suppress(pa.ArrowException, OSError):
            return not pq.ParquetFile(pa.BufferReader(start)).metadata.num_columns
    return not start.strip(b'\xef\xbb\xbf" \t\r\n')


def _refuse_versioned(files: list[File], key: str) -> None:
    """Such a table's folder keeps the files of earlier versions, and only its log tells which are live."""
    roots = {
        re.sub(r"(/[^/]+=[^/]*)+$", "", str(PurePosixPath(file.path).parent)): file
        for file in files
        if file.suffix == ".parquet"
    }
    for root, file in roots.items():
        kinds = []
        with suppress(PermissionError):  # The keys to a bucket may open the named files only.
            kinds += [kind for name, kind in VERSIONED.items() if file.fs.exists(f"{root}/{name}")]
            if root.endswith("/data") and file.fs.glob(
                f"{root.removesuffix('data')}metadata/*.metadata.json"
            ):
                kinds.append("an Iceberg")
        if kinds:
            raise DataError(
                f"{file.label} is part of {kinds[0]} table, whose files also hold deleted and outdated rows. "
                f"Export the table's current rows as plain Parquet, and name that in data.{key}."
            )


def ready_split(files: list[File]) -> dict[str, list[File]]:
    """The files of each part, if their names or folders say that they are a split. Otherwise empty."""
    parts: dict[str, list[File]] = {}
    for file, name in zip(files, short_names(files), strict=True):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z]+", " ", name).lower()
        # The last word counts, as in train_test_split/test.csv.
        named = re.findall(rf"\b({'|'.join(PART_NAMES.values())})(?:set|data)?\b", words)
        part = next((part for part, own in PART_NAMES.items() if named and named[-1] in own.split("|")), "")
        parts.setdefault(part, []).append(file)
    held_out = parts.get("val", []) + parts.get("test", [])
    if "train" not in parts:  # Beside the log, test.csv is a split, and ab_test_may.csv is not.
        if "" in parts and any(re.fullmatch(r"[a-z]+\.\w+", file.name) for file in held_out):
            parts["train"] = parts.pop("")
        elif not {"val", "test"} <= parts.keys():
            return {}
    return parts if held_out else {}


def split_settings(parts: dict[str, list[File]]) -> dict[str, Any]:
    """The keys that read a ready split. Empty if no path or glob tells its parts apart."""
    everything = [file for files in parts.values() for file in files]
    places = {}
    for part in parts.keys() - {""}:
        files = parts[part]
        labels = [file.label for file in files]
        start, end = _start(labels), _start([each[::-1] for each in labels])[::-1]
        if start.endswith("/") or len({PurePosixPath(label).parent for label in labels}) > 1:
            start, end = start[: start.rfind("/") + 1], ""
        if sum(file.label.startswith(start) and file.label.endswith(end) for file in everything) > len(files):
            return {}
        places[part] = start if len(files) == 1 or start.endswith("/") else f"{start}*{end}"
    if "train" not in places or any(file.archived for file in everything):
        return {}
    test = places.get("test") or places.pop("val")
    return {
        "source": places["train"],
        "split": {"name": "files", "val": places.get("val", 0.1), "test": test},
    }
