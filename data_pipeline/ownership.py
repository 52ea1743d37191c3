"""The one rule for all outputs: we replace or delete only what we wrote, and nobody has changed since.

A ledger in the output's folder has the digests of what we wrote there. It gains a digest before the file
gains its content, so a kill leaves no file in doubt.
"""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from data_pipeline.atomic import replacing, write_atomically
from data_pipeline.errors import DataError

LEDGER = ".pinsweep-written.json"
SET_ASIDE = ".pinsweep-replaced"
"""Holds what looked like ours and could not be shown to be: files of the first release, and damaged ones."""

Ledger = dict[str, list[str]]
"""For each file, by its path within the folder, the digests of contents that we wrote."""


def digest(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def parse_ledger(content: bytes) -> Ledger | None:
    """None if this is no ledger."""
    try:
        ledger = json.loads(content)
    except ValueError:
        return None
    return (
        ledger
        if isinstance(ledger, dict) and all(isinstance(each, list) for each in ledger.values())
        else None
    )


def read_ledger(folder: Path) -> Ledger:
    return (parse_ledger((folder / LEDGER).read_bytes()) or {}) if (folder / LEDGER).is_file() else {}


def set_aside(folder: Path, name: str) -> None:
    """Moves a file or folder out of the way, and keeps it."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    places = (folder / SET_ASIDE / f"{stamp}-{number}" / name for number in range(1, 10**6))
    target = next(place for place in places if not place.exists())
    target.parent.mkdir(parents=True, exist_ok=True)
    (folder / name).rename(target)


class Owned:
    """Our files in one folder, by their paths within it."""

    def __init__(
        self,
        folder: Path,
        looks_ours: Callable[[str], bool] = lambda name: False,
        error: type[Exception] = DataError,
    ) -> None:
        """`looks_ours` knows a file that the ledger lacks, such as one of the first release, by its form."""
        self.folder, self._looks_ours, self._error = folder, looks_ours, error

    def check(self, names: Iterable[str]) -> None:
        """Raises if any of these files is in the way."""
        self._unproven(names)

    def recorded(self, top: str) -> list[str]:
        """Our files at or under a path, whether or not they have been changed."""
        ledger = read_ledger(self.folder)
        return [
            name for name in self._files(self.folder / top, top) if name in ledger or self._looks_ours(name)
        ]

    def write(self, files: Mapping[str, bytes | str]) -> None:
        contents = {name: each.encode() if isinstance(each, str) else each for name, each in files.items()}
        self._make_room({name: digest(content) for name, content in contents.items()})
        for name, content in contents.items():
            write_atomically(self.folder / name, content)

    def remove(self, names: Iterable[str]) -> None:
        """Those that are ours. The others are in nobody's way."""
        ledger = read_ledger(self.folder)
        for name in (name for name in names if (self.folder / name).is_file()):
            if digest(self.folder / name) in ledger.get(name, ()):
                (self.folder / name).unlink()
            elif name not in ledger and self._looks_ours(name):
                set_aside(self.folder, name)

    @contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        """Gives a place at which to make the file."""
        self.check([name])
        with replacing(self.folder / name) as new:
            yield new
            self._make_room({name: digest(new)})

    def take_over(self, made: Path, last: str, tops: Iterable[str]) -> None:
        """Moves in the files of the folder `made`, in place of ours under `tops`.

        The file `last` vouches for the others, so it is absent while they change.
        """
        new = self._files(made, ".")
        earlier = {name for top in tops for name in self.recorded(top)}
        self._make_room({name: digest(path) for name, path in new.items()}, earlier)
        for name in last, *(earlier - new.keys()):
            (self.folder / name).unlink(missing_ok=True)
        for name in sorted(new, key=lambda name: name == last):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            new[name].replace(self.folder / name)

    def record(self, digests: Mapping[str, str]) -> None:
        """Each file keeps its last digest too, as it has yet to be replaced."""
        known = read_ledger(self.folder)
        now = {
            name: digest(self.folder / name)
            for name in digests.keys() & known
            if (self.folder / name).is_file()
        }
        # The lock lies elsewhere, so as to leave no second file in the user's folder.
        with FileLock(Path(tempfile.gettempdir(), f"pinsweep-{getattr(os, 'getuid', str)()}.lock")):
            ledger = read_ledger(self.folder)
            for name, new in digests.items():
                kept = (each for each in ledger.get(name, ()) if each == now.get(name))
                ledger[name] = list(dict.fromkeys([new, *kept]))
            write_atomically(self.folder / LEDGER, json.dumps(ledger, indent=1))

    def _make_room(self, digests: Mapping[str, str], going: Iterable[str] = ()) -> None:
        for name in self._unproven({*digests, *going}):
            if name == LEDGER or digests.get(name) != digest(self.folder / name):
                set_aside(self.folder, name)
        self.record(digests)

    def _unproven(self, names: Iterable[str]) -> list[str]:
        """Those that may be replaced once they are set aside."""
        ledger, found = read_ledger(self.folder), []
        if (self.folder / LEDGER).is_file() and parse_ledger((self.folder / LEDGER).read_bytes()) is None:
            found.append(LEDGER)
        for name in sorted(names):
            path = self.folder / name
            blocked = next((each for each in path.parents if each.exists()), path.parent)
            if not blocked.is_dir():
                raise self._refusal(blocked, "is a file, where a folder is needed")
            if path.is_symlink() or path.is_dir():
                raise self._refusal(path, "was not written by pinsweep, and would be replaced")
            if not path.exists() or (name in ledger and digest(path) in ledger[name]):
                continue
            if _is_cut_short(path) if name in ledger else self._looks_ours(name):
                found.append(name)
            elif name in ledger:
                raise self._refusal(
                    path, "has been changed or damaged since pinsweep wrote it, and would be replaced"
                )
            else:
                raise self._refusal(path, "was not written by pinsweep, and would be replaced")
        return found

    def _refusal(self, path: Path, problem: str) -> Exception:
        return self._error(f"{path} {problem}. Move or delete it, or choose another --output.")

    @staticmethod
    def _files(folder: Path, name: str) -> dict[str, Path]:
        inside = (path for path in (folder, *folder.rglob("*")) if path.is_file())
        return {Path(name, path.relative_to(folder)).as_posix(): path for path in inside}


def starts_with(path: Path, *beginnings: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(max(map(len, beginnings))).startswith(beginnings)


def parquet_columns(path: Path) -> list[str]:
    """Empty if it is no whole Parquet file."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return pq.read_schema(path).names
    except (pa.ArrowException, OSError):
        return []


def _is_cut_short(path: Path) -> bool:
    """No editor saves a file so."""
    return not path.stat().st_size or (starts_with(path, b"PAR1") and not parquet_columns(path))
