"""The one way to write a file or folder: a crash or a full disk leaves the old content or the new."""

import os
import re
import shutil
import socket
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL = ".partial"
_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_LEFTOVER = re.compile(rf"\..*\.{_HOST}-(\d+)-\w{{8}}{PARTIAL}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a place at which to make a file or a folder. It becomes `path` if the block ends well."""
    with scratch_beside(path) as new, scratch_beside(path) as old:
        yield new
        if new.is_file():
            with new.open("ab") as file:
                os.fsync(file.fileno())
        elif path.is_dir():
            path.rename(old)
        new.replace(path)


def write_atomically(path: Path, content: bytes | str) -> None:
    with replacing(path) as new:
        new.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A free name, which no other writer has. What is made under it is removed afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(path)
    scratch = path.with_name(f"{_prefix(path)}{_HOST}-{os.getpid()}-{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield scratch
    except OSError as error:
        if str(error.filename) == str(scratch):
            error.filename = str(path)
        raise
    finally:
        _remove(scratch)


def _prefix(path: Path) -> str:
    return f".{path.name[:50]}."


def _remove_leftovers(path: Path) -> None:
    """Of processes on this machine that were killed while they wrote `path`."""
    for name in os.listdir(path.parent):  # noqa: PTH208 (a Path for each entry would be slow)
        if name.startswith(_prefix(path)) and (match := _LEFTOVER.fullmatch(name)):
            import psutil

            if not psutil.pid_exists(int(match[1])):
                _remove(path.with_name(name))


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
