"""Open a prepared data set. Needs only NumPy and pyarrow, and executes nothing that it reads."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_pipeline.dataset import Dataset, Events, Feature, Numbers, Tokens
from data_pipeline.errors import DataError

if TYPE_CHECKING:
    from data_pipeline.features.encoding import FeatureEncoder

FORMAT_VERSION = 1
PARTS = ("train", "val", "test")
MANIFEST = "manifest.json"
CONTENT = {*PARTS, "users.parquet", "items.parquet", "features.npz", "encoders.json", MANIFEST}
DAMAGE = OSError, ValueError, KeyError, TypeError, BadZipFile, pa.ArrowException


class Labels(NamedTuple):
    """What the dense indices stand for."""

    users: list[str]
    items: list[str]
    titles: list[str]
    """Empty where an item has none."""


def load(path: Path | str, times: bool = True) -> Dataset:
    """Leaving out the `times` halves the memory."""
    path = Path(path)
    with _opened(path) as manifest:
        train, val, test = (
            _events(path / part, manifest["rows"][part], times, manifest.get("baskets", False))
            for part in PARTS
        )
        items, users = (_features(path, role, manifest["features"][role]) for role in ("item", "user"))
        repeats = manifest["repeats"] == "keep"
        return Dataset(
            manifest["users"], manifest["items"], train, val, test, items, users, repeats, manifest
        )


def load_labels(path: Path | str) -> Labels:
    path = Path(path)
    with _opened(path):
        users = pq.ParquetFile(path / "users.parquet").read(["id"])
        items = pq.ParquetFile(path / "items.parquet").read(["id", "label"])
    return Labels(users["id"].to_pylist(), items["id"].to_pylist(), items["label"].to_pylist())


def load_encoders(path: Path | str, role: Literal["item", "user"] = "item") -> tuple["FeatureEncoder", ...]:
    """For `features.encode_rows`: the vocabularies and scales, in the order of the data set's features."""
    from data_pipeline.features.encoding import FeatureEncoder

    path = Path(path)
    with _opened(path):
        return tuple(
            FeatureEncoder(**fields) for fields in json.loads((path / "encoders.json").read_bytes())[role]
        )


def load_manifest(path: Path | str) -> dict[str, Any]:
    with _opened(Path(path)) as manifest:
        return manifest


def damaged_file(path: Path) -> Path | None:
    """The first file of a prepared set that is missing or cut short. It reads only their ends."""
    at = path / MANIFEST
    try:
        rows = json.loads(at.read_bytes())["rows"]
        json.loads((at := path / "encoders.json").read_bytes())
        ZipFile(at := path / "features.npz").close()
        for role in "users", "items":
            pq.read_metadata(at := path / f"{role}.parquet")
        for part in PARTS:
            found = 0
            for at in (path / part).glob("part-*.parquet"):
                found += pq.read_metadata(at).num_rows
            if found != rows[part]:
                return path / part
    except DAMAGE:
        return at
    return None


def batches(folder: Path, names: list[str]) -> Iterator[list[np.ndarray]]:
    """The integer columns of one part, a file at a time."""
    for file in sorted(folder.glob("part-*.parquet")):
        with pq.ParquetFile(file) as parquet:
            for batch in parquet.iter_batches(1 << 20, columns=names, use_threads=False):
                # Array.to_numpy would import pandas.
                yield [
                    np.frombuffer(column.buffers()[1], f"i{column.type.byte_width}")[column.offset :][
                        : len(column)
                    ]
                    for column in batch.columns
                ]


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, Any]]:
    if not (path / MANIFEST).is_file():
        raise DataError(
            f"{path} is not a prepared data set: it has no manifest.json. Run `pinsweep prepare`."
        )
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise DataError(f"{path} was prepared by a newer pinsweep. Upgrade, or prepare it again.")
        yield manifest
    except DAMAGE as error:
        place = damaged_file(path) or path
        raise DataError(f"{place} is damaged ({error}). Run the sweep, or prepare the data, again.") from None


def _events(folder: Path, rows: int, times: bool, baskets: bool) -> Events:
    kinds = {"user": "i4", "item": "i4"} | ({"time": "i8"} if times or baskets else {})
    columns: dict[str, Any] = {name: np.empty(rows, kind) for name, kind in kinds.items()}
    filled = 0
    for batch in batches(folder, list(columns)):
        for column, values in zip(columns.values(), batch, strict=True):
            column[filled : filled + len(values)] = values
        filled += len(batch[0])
    if filled != rows:
        raise ValueError(f"{folder.name} has {filled:,} rows instead of {rows:,}")
    if baskets:  # All events of a basket are stored with one time.
        user, time = columns["user"], columns["time"] if times else columns.pop("time")
        columns["basket"] = np.zeros(rows, np.int32)
        np.cumsum((user[1:] != user[:-1]) | (time[1:] != time[:-1]), out=columns["basket"][1:])
    return Events(**columns)


def _features(path: Path, role: str, described: list[dict[str, Any]]) -> tuple[Feature, ...]:
    with np.load(path / "features.npz", allow_pickle=False) as arrays:
        return tuple(
            Numbers(feature["name"], arrays[f"{role}.{n}.values"])
            if feature["kind"] in ("number", "vector")
            else Tokens(
                feature["name"], arrays[f"{role}.{n}.start"], arrays[f"{role}.{n}.token"], feature["size"]
            )
            for n, feature in enumerate(described)
        )
