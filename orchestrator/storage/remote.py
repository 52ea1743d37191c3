"""Keeps an output on S3 or other remote storage, by working on a local copy and sending what changes."""

import json
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import fsspec

from data_pipeline.atomic import PARTIAL
from orchestrator.credentials import redact
from orchestrator.errors import UserError
from orchestrator.results import PLAN, RECORD, RUNNING
from orchestrator.storage.merge import absorb, is_settled
from orchestrator.storage.store import Store, open_store

SEND_SECONDS = 5.0
LEASE_SECONDS = 60.0
LEASE = "lease.json"


def local_copy(output: str) -> Path:
    if "://" not in output:
        return Path(output).expanduser()
    url = urlsplit(output)
    parts = [part for part in url.path.split("/") if part not in ("", ".", "..")]
    return Path("runs", url.scheme, url.hostname or "", *parts)


@contextmanager
def working_copy(output: str) -> Iterator[Store]:
    with open_store(local_copy(output)) as store:
        if "://" not in output:
            yield store
            return
        with _explained(
            output, "Check the address, the bucket and the credentials (s3:// needs pinsweep[s3])."
        ):
            remote = _Remote(output, store)
            remote.take_lease()
            remote.fetch()
        stop = threading.Event()
        thread = threading.Thread(target=remote.keep_sending, args=[stop], daemon=True)
        thread.start()
        try:
            yield store
        finally:
            stop.set()
            thread.join()
            with _explained(output, f"All work is safe in {store.folder}; run the command again to send it."):
                remote.take_lease()
                remote.send()
                remote.release()


@contextmanager
def _explained(url: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Each storage client has exceptions of its own.
        raise UserError(redact(f"Cannot use the output {url}: {error}. {remedy}")) from None


class _Remote:
    def __init__(self, url: str, store: Store) -> None:
        self._url, self._store = url, store
        self._fs, root = fsspec.url_to_fs(url, use_listings_cache=False, skip_instance_cache=True)
        self._root = root.rstrip("/")
        self._owner = f"{socket.gethostname()}:{store.folder.resolve()}"
        self._sent: dict[str, tuple[int, int] | None] = {}
        """The files over there, with the size and time that each had here when it was last the same."""

    def take_lease(self) -> None:
        """Object stores have no locks. Our own lease is ours to take, as we hold the local copy's lock."""
        path = f"{self._root}/{LEASE}"
        with suppress(FileNotFoundError):
            lease = json.loads(self._fs.cat_file(path))
            if lease["owner"] != self._owner and time.time() - lease["time"] < LEASE_SECONDS:
                raise UserError(
                    f"Another sweep ({lease['owner']}) is running on {redact(self._url)}. Choose another "
                    f"--output, or wait: a killed sweep's claim lapses after {LEASE_SECONDS:.0f} seconds."
                )
        self._fs.makedirs(self._root, exist_ok=True)
        self._fs.pipe_file(path, json.dumps({"owner": self._owner, "time": time.time()}).encode())

    def release(self) -> None:
        self._fs.rm_file(f"{self._root}/{LEASE}")

    def fetch(self) -> None:
        folder = self._store.folder
        found = {
            path.removeprefix(f"{self._root}/"): info
            for path, info in self._fs.find(self._root, detail=True).items()
        }
        names = [name for name in found if name != LEASE and ".." not in name.split("/")]
        if names and not any(name == PLAN or name.startswith(("trials/", "data/")) for name in names):
            self.release()
            raise UserError(f"{redact(self._url)} holds other files than a sweep's. Choose another --output.")
        with tempfile.TemporaryDirectory(dir=folder, suffix=PARTIAL) as scratch:
            for name in names:
                if not is_settled(self._store, name):
                    Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                    self._fs.get_file(f"{self._root}/{name}", str(Path(scratch, name)))
            absorb(self._store, Path(scratch))
        here = self._files()
        for name in names:
            same = is_settled(self._store, name) and here.get(name, (-1,))[0] == found[name]["size"]
            self._sent[name] = here[name] if same else None

    def keep_sending(self, stop: threading.Event) -> None:
        while not stop.wait(SEND_SECONDS):
            # An outage must not stop the training. The last sending reports one that lasts.
            with suppress(Exception):
                self.take_lease()
                self.send()

    def send(self) -> None:
        here = self._files()
        leased = time.monotonic()
        for name in sorted(here, key=_turn):
            if self._sent.get(name) != here[name]:
                with suppress(FileNotFoundError):
                    content = (self._store.folder / name).read_bytes()
                    self._fs.makedirs(f"{self._root}/{name}".rpartition("/")[0], exist_ok=True)
                    self._fs.pipe_file(f"{self._root}/{name}", content)
                    self._sent[name] = here[name]
            if time.monotonic() - leased > SEND_SECONDS:
                self.take_lease()
                leased = time.monotonic()
        for name in self._sent.keys() - here.keys():
            if name.startswith("trials/"):
                self._fs.rm_file(f"{self._root}/{name}")
            del self._sent[name]

    def _files(self) -> dict[str, tuple[int, int]]:
        files = {}
        for path in self._store.folder.rglob("*"):
            name = path.relative_to(self._store.folder).as_posix()
            if path.name != RUNNING and not name.startswith(".") and PARTIAL not in name and path.is_file():
                with suppress(FileNotFoundError):
                    files[name] = (path.stat().st_size, path.stat().st_mtime_ns)
        return files


def _turn(name: str) -> tuple[bool, ...]:
    """What vouches for other files goes after them, so that the copy is sound at every moment."""
    return name == PLAN, "/" not in name, name.endswith(RECORD), "/checkpoint-" in name
