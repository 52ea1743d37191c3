"""Puts the report among a run's artifacts, around any that the user has added or changed."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from mlflow import MlflowClient

from data_pipeline.ownership import read_ledger
from orchestrator.tracking.edits import FILES, REPORT, digest

LATEST = "latest"
"""The folder for a file whose own place is taken by one that we cannot show to be ours."""


def report_files(page: Path) -> dict[str, Path]:
    """By their names as artifacts. What else the user keeps beside the figures is not ours to publish."""
    ledger = read_ledger(page.parent)
    paths = [page, *sorted(page.with_suffix("").glob("*"))]
    files = {path.relative_to(page.parent).as_posix(): path for path in paths}
    return {name: path for name, path in files.items() if name in ledger}


class Artifacts:
    def __init__(self, client: MlflowClient, run_id: str, tags: dict[str, str]) -> None:
        self._client, self._run_id = client, run_id
        self._names = set(self._walk(None))
        # The first release noted the digest of the page alone.
        self.ledger: dict[str, str] = (
            json.loads(tags[FILES]) if FILES in tags else {"report.html": tags.get(REPORT, "")}
        )

    def all_ours(self) -> bool:
        return all(
            name in self.ledger and digest(self._read(name)) == self.ledger[name] for name in self._names
        )

    def put(self, name: str, path: Path) -> None:
        content = path.read_bytes()
        for place in (name, f"{LATEST}/{name}"):
            there = self._read(place) if place in self._names else b""
            if there in (b"", content) or digest(there) == self.ledger.get(place):
                folder = "/".join(PurePosixPath(place).parent.parts) or None
                self._client.log_artifact(self._run_id, str(path), folder)
                self.ledger[place] = digest(content)
                return

    def _read(self, name: str) -> bytes:
        with tempfile.TemporaryDirectory(prefix="pinsweep-") as scratch:
            return Path(self._client.download_artifacts(self._run_id, name, scratch)).read_bytes()

    def _walk(self, folder: str | None) -> Iterator[str]:
        for each in self._client.list_artifacts(self._run_id, folder):
            yield from self._walk(each.path) if each.is_dir else [each.path]
