"""Fetches and sends the files of a remote output. The user's objects there are neither taken nor touched."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

from data_pipeline.atomic import PARTIAL
from data_pipeline.ownership import LEDGER, Ledger, digest, parse_ledger, read_ledger
from orchestrator.results import PLAN, RECORD
from orchestrator.storage.bucket import Bucket
from orchestrator.storage.layout import CONFIG, config_text, is_summary, is_work, joined
from orchestrator.storage.lease import Lease
from orchestrator.storage.merge import absorb, is_settled
from orchestrator.storage.store import Store


class Transfer:
    def __init__(self, bucket: Bucket, lease: Lease, store: Store) -> None:
        self._bucket, self._lease, self._store = bucket, lease, store
        self._sent: dict[str, tuple[int, int] | None] = {}
        """Our files over there, with the size and time that each had here when it was last the same."""
        self._ledger: Ledger = {}
        """The contents that a summary over there may have, if it is to be ours."""
        self.withheld: set[str] = set()
        """Summaries that were not sent, as the user has put something in their place meanwhile."""

    def fetch(self) -> None:
        sizes = self._bucket.sizes()
        recorded = self._remote_ledger() if LEDGER in sizes else {}
        self._ledger = joined(read_ledger(self._store.folder), recorded)
        work = list(filter(is_work, sizes))
        summaries = [name for name in sizes if is_summary(name, self._ledger)]
        with tempfile.TemporaryDirectory(dir=self._store.folder, suffix=PARTIAL) as scratch:
            copy = Path(scratch)
            self._download([*summaries, *sizes.keys() & {PLAN}], copy)
            self._check(copy, summaries, unrecorded=PLAN in sizes and LEDGER not in sizes)
            self._download(
                [name for name in work if name != PLAN and not is_settled(self._store, name)], copy
            )
            absorb(self._store, copy)
        here = self._files()
        for name in work:
            same = is_settled(self._store, name) and here.get(name, (-1,))[0] == sizes[name]
            self._sent[name] = here[name] if same else None

    def send(self) -> None:
        here = self._files()
        for name in sorted(here, key=_turn):
            # What was moved to earlier/ is final, so a difference there is the user's doing.
            if self._sent.get(name) == here[name] or (name.startswith("earlier/") and name in self._sent):
                continue
            try:
                content = (self._store.folder / name).read_bytes()
            except FileNotFoundError:
                continue
            if is_work(name) or self._may_replace(name, content):
                self._write(name, content)
            self._sent[name] = here[name]
        for name in self._sent.keys() - here.keys():
            if name.startswith("trials/"):
                self._lease.hold()
                with suppress(FileNotFoundError):
                    self._bucket.delete(name)
                del self._sent[name]

    def _remote_ledger(self) -> Ledger:
        if (ledger := parse_ledger(self._bucket.read(LEDGER) or b"{}")) is None:
            raise self._bucket.in_the_way(LEDGER)
        return ledger

    def _check(self, copy: Path, summaries: list[str], unrecorded: bool) -> None:
        """The first release kept no ledger. Of its summaries only the config can be verified."""
        found = {name: digest((copy / name).read_bytes()) for name in summaries}
        ours = {name: [found[name]] for name in summaries if unrecorded and is_summary(name, ())}
        if (copy / PLAN).exists():
            try:
                plan = json.loads((copy / PLAN).read_bytes())
                config, _ = plan["config"], plan["format_version"]
            except (ValueError, KeyError, TypeError):
                raise self._bucket.in_the_way(PLAN) from None
            ours[CONFIG] = [digest(config_text(config).encode())]
        self._ledger = joined(self._ledger, ours)
        if foreign := [name for name in summaries if found[name] not in self._ledger.get(name, [])]:
            raise self._bucket.in_the_way(*foreign)

    def _may_replace(self, name: str, content: bytes) -> bool:
        """If so, the ledger goes first and lists both contents, so that a kill leaves no summary in doubt."""
        there = self._bucket.read(name)
        digests = [digest(each) for each in (there, content) if each is not None]
        if there not in (None, content) and digests[0] not in self._ledger.get(name, []):
            self.withheld.add(name)
            return False
        self.withheld.discard(name)
        self._ledger = joined(read_ledger(self._store.folder), self._ledger | {name: digests})
        self._write(LEDGER, json.dumps(self._ledger).encode())
        return True

    def _download(self, names: list[str], folder: Path) -> None:
        for name in names:
            self._lease.hold()
            self._bucket.download(name, folder)

    def _write(self, name: str, content: bytes) -> None:
        self._lease.hold()
        self._bucket.write(name, content)

    def _files(self) -> dict[str, tuple[int, int]]:
        files, ledger = {}, read_ledger(self._store.folder)
        for path in self._store.folder.rglob("*"):
            name = path.relative_to(self._store.folder).as_posix()
            if (is_work(name) or is_summary(name, ledger)) and path.is_file():
                with suppress(FileNotFoundError):
                    files[name] = (path.stat().st_size, path.stat().st_mtime_ns)
        return files


def _turn(name: str) -> tuple[bool, ...]:
    """What vouches for other files goes after them, so that the copy is sound at every moment."""
    return name == PLAN, "/" not in name, name.endswith(RECORD), "/checkpoint-" in name
