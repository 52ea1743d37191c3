"""Turn a location into files: list, download, unpack, decompress."""

import hashlib
import io
import lzma
import re
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from data_pipeline.atomic import replacing
from data_pipeline.errors import DataError
from data_pipeline.references import concealed
from data_pipeline.sources import locations
from data_pipeline.sources.archives import extract_tar, extract_zip
from data_pipeline.sources.locations import without_logins

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class File:
    fs: fsspec.AbstractFileSystem
    path: str
    label: str
    """What messages call the file."""
    size: int
    stamp: str
    """Changes when the content may have."""
    hidden: bool = False
    archived: bool = False

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(PurePosixPath(self.path).suffix.lower())

    @property
    def name(self) -> str:
        """The lower-case name, without the suffix of its compression."""
        path = PurePosixPath(self.path.lower())
        return path.stem if self.compression else path.name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes."""
        try:
            with self.fs.open(self.path, "rb") as raw:
                if self.compression == "zstd":
                    import pyarrow as pa

                    yield io.BufferedReader(pa.CompressedInputStream(raw, "zstd"))
                elif self.compression:
                    yield fsspec.compression.compr[self.compression](raw, mode="rb")
                else:  # A remote file's own readline takes no limit.
                    yield io.BufferedReader(raw) if isinstance(raw, fsspec.spec.AbstractBufferedFile) else raw
        except DAMAGE as error:
            raise DataError(f"{self.label} cannot be read: {_cause(error)}. Is it complete?") from None


def local_file(path: Path, label: str | None = None) -> File:
    stat = path.stat()
    stamp = f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    return File(LocalFileSystem(), path.as_posix(), concealed(label or str(path)), stat.st_size, stamp)


def find(key: str, location: str) -> list[File]:
    """The files at a location, in natural order (part-2 before part-10)."""
    locations.check_exists(key, location)
    location = locations.actual(key, location)
    if location.startswith(("http://", "https://")):
        return [_fetch(key, location)]
    files = [file for file in _list(key, location) if not file.hidden]
    if not files:
        raise DataError(f"data.{key} is {without_logins(location)!r}, which holds no files.")
    return _in_order(files)


def find_hidden(key: str, location: str) -> list[File]:
    """What `find` passes over. It is kept apart, so that a change to it prepares nothing anew."""
    location = locations.actual(key, location)
    if location.startswith(("http://", "https://")):
        return []
    return _in_order([file for file in _list(key, location) if file.hidden])


def named_copy(name: str) -> list[File]:
    """The files of a named data set's folder, or its archive. Empty if there is neither."""
    for entry in (name, *(["ml-10M100K"] if name == "ml-10m" else []), f"{name}.zip"):
        path = locations.named_folder() / entry
        if files := [file for file in _list_local(path, str(path)) if not file.hidden]:
            return _in_order(files)
    return []


def find_named(name: str) -> list[File]:
    if not named_copy(name):
        url, folder = f"{locations.MOVIELENS_URL}/{name}.zip", locations.named_folder()
        try:
            _download(url, folder / f"{name}.zip", locations.NAMED[name])
        except (OSError, ValueError) as error:
            raise DataError(
                f"Could not download {name} from {url}: {_cause(error)}. Put {name}.zip or the unpacked "
                f"folder in {folder}, point PINSWEEP_DATA at the folder that has it, or give its path as "
                "data.source."
            ) from None
    return named_copy(name)


def unpacked(files: list[File], scratch: Path) -> list[File]:
    """The same files, with each archive replaced by its content."""
    result = []
    for file in files:
        if not file.path.lower().endswith(ARCHIVES):
            result.append(file)
            continue
        folder = Path(tempfile.mkdtemp(dir=scratch))
        try:
            with file.fs.open(file.path, "rb") as raw:
                (extract_zip if file.suffix == ".zip" else extract_tar)(raw, folder, file.label)
        except (*DAMAGE, zipfile.BadZipFile, tarfile.TarError, RuntimeError) as error:
            raise DataError(f"{file.label} cannot be unpacked: {_cause(error)}. Is it complete?") from None
        members = _in_order(_list_local(folder, str(folder)))
        if all(member.hidden for member in members):
            raise DataError(f"{file.label} holds no files. Pack it again.")
        for member in members:
            label = file.label + member.path.removeprefix(folder.as_posix())
            result.append(replace(member, label=label, archived=True))
    return result


def _hidden(path: str, location: str) -> bool:
    """As in Spark: _SUCCESS, _temporary/, .DS_Store and the like, unless the location spells them out."""
    spelled = [part for part in PurePosixPath(location).parts if part.startswith((".", "_"))]
    return any(
        re.match(r"\.|_[^=]*$", part) and not any(part == own or fnmatchcase(part, own) for own in spelled)
        for part in PurePosixPath(path).parts
    )


def _list(key: str, location: str) -> list[File]:
    if locations.is_url(location):
        return _list_remote(key, location)
    pattern = Path(location).expanduser().absolute().as_posix()
    return [file for match in locations.local_matches(location) for file in _list_local(match, pattern)]


def _list_local(path: Path, location: str) -> list[File]:
    # A hidden file may be another program's, and be gone in a moment: nothing is asked about it.
    return [
        File(LocalFileSystem(), found.as_posix(), str(found), 0, "", hidden=True)
        if _hidden(found.as_posix(), location)
        else local_file(found)
        for found in ([path] if path.is_file() else path.rglob("*"))
        if found.is_file()
    ]


def _list_remote(key: str, url: str) -> list[File]:
    try:
        fs, path = fsspec.url_to_fs(url)
        fs.invalidate_cache()
        found: dict[str, dict[str, Any]] = {}
        for match, info in fs.glob(path, detail=True).items():
            found |= fs.find(match, detail=True) if info["type"] == "directory" else {match: info}
    except Exception as error:  # each file system has errors of its own
        raise DataError(f"data.{key}: {without_logins(url)} cannot be listed: {_cause(error)}.") from None
    return [
        File(
            fs,
            name,
            without_logins(fs.unstrip_protocol(name)),
            info["size"],
            str(sorted(info.items())),
            _hidden(name, path),
        )
        for name, info in found.items()
        # Object stores have no folders, so tools leave empty objects in their place.
        if info["type"] != "directory" and not name.endswith(("/", "_$folder$"))
    ]


def _in_order(files: list[File]) -> list[File]:
    distinct = {file.path: file for file in files}
    padded = {path: re.sub(r"\d+", lambda digits: digits[0].zfill(30), path) for path in distinct}
    return [distinct[path] for path in sorted(distinct, key=lambda path: (padded[path], path))]


def _fetch(key: str, url: str) -> File:
    """Download a URL, unless the server vouches that our copy is current."""
    import requests

    public = without_logins(url)
    folder = locations.cache_folder() / "downloads" / hashlib.sha256(url.encode()).hexdigest()[:24]
    path, seen = folder / "file" / (PurePosixPath(url.partition("?")[0]).name or "data"), folder / "version"
    try:
        head = requests.head(url, allow_redirects=True, timeout=30)
        tag = head.headers.get("ETag") if head.ok else None
        if not (tag and path.exists() and seen.exists() and seen.read_text() == tag):
            with replacing(path) as fresh:
                _download(url, fresh, None)
            seen.write_text(tag or "")
    except (OSError, ValueError) as error:
        raise DataError(
            f"Could not download {public}: {_cause(error)}. Download it and give its path as data.{key}."
        ) from None
    with path.open("rb") as content:
        stamp = hashlib.file_digest(content, "sha256").hexdigest()
    return File(LocalFileSystem(), path.as_posix(), public, path.stat().st_size, stamp)


def _download(url: str, path: Path, sha256: str | None) -> None:
    import pooch

    pooch.get_logger().setLevel("WARNING")  # it would log the URL with its password
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 20, timeout=30)
    pooch.retrieve(url, sha256, fname=path.name, path=path.parent, downloader=downloader)


def _cause(error: BaseException) -> str:
    """The innermost cause says it best: "Connection refused", not three layers of pool and retry."""
    while inner := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = inner
    return without_logins(str(error) or type(error).__name__).splitlines()[0].rstrip(".")
