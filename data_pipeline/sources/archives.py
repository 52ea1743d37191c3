"""Unpack zip and tar archives: only plain files, only into their folder, and only within the limits."""

import os
import shutil
import tarfile
import zipfile
from pathlib import Path, PureWindowsPath
from typing import IO

from data_pipeline import limits
from data_pipeline.errors import DataError, shown


def extract_zip(raw: IO[bytes], folder: Path, label: str) -> None:
    with zipfile.ZipFile(raw) as archive:
        members = archive.infolist()
        _check_size(label, len(members), sum(member.file_size for member in members))
        for member in members:
            _check_name(label, member.filename)
        archive.extractall(folder)


def extract_tar(raw: IO[bytes], folder: Path, label: str) -> None:
    """`label` is what messages call the archive."""
    size = 0
    with tarfile.open(fileobj=raw, mode="r|*") as archive:
        for count, member in enumerate(archive, 1):
            size += member.size
            _check_size(label, count, size)
            _check_name(label, member.name)
            path = folder / member.name
            if member.isdir():
                path.mkdir(parents=True, exist_ok=True)
            elif member.isfile() and (content := archive.extractfile(member)):
                # `extract` would apply the archive's owners and modes, and has no filter before 3.11.4.
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                os.utime(path, (member.mtime, member.mtime))
            else:
                raise DataError(f"{label} has a link or device, {shown(member.name)}. Pack plain files only.")


def _check_size(label: str, count: int, size: int) -> None:
    if count > limits.ARCHIVE_FILES or size > limits.UNPACKED_BYTES:
        raise DataError(
            f"{label} unpacks to more than the limit of {limits.UNPACKED_BYTES // 10**9} GB or "
            f"{limits.ARCHIVE_FILES:,} files. Unpack it yourself and name the folder."
        )


def _check_name(label: str, name: str) -> None:
    path = PureWindowsPath(name)  # knows both kinds of slash, and drives
    if path.anchor or ".." in path.parts:
        raise DataError(f"{label} has a file outside its own folder, {shown(name)}. Pack it again without.")
