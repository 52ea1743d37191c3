import functools
import http.server
import itertools
import threading
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from data_pipeline.config import DataConfig
from data_pipeline.load import PARTS, load, load_labels, load_manifest
from data_pipeline.prepare import prepare


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("PINSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PINSWEEP_DATA", str(tmp_path / "named"))


@dataclass
class Prepared:
    path: Path

    @property
    def manifest(self):
        return load_manifest(self.path)

    @property
    def data(self):
        return load(self.path)

    @property
    def items(self):
        return {row["id"]: row for row in pq.read_table(self.path / "items.parquet").to_pylist()}

    @property
    def events(self):
        """Each part's (user id, item id, nanoseconds), read without our loader."""
        labels, parts = load_labels(self.path), {}
        for part in PARTS:
            table = pq.read_table(self.path / part)
            columns = (
                table["user"].to_pylist(),
                table["item"].to_pylist(),
                table["time"].cast("int64").to_pylist(),
            )
            parts[part] = [(labels.users[u], labels.items[i], t) for u, i, t in zip(*columns, strict=True)]
        return parts


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    """Write text or bytes to a file of a given name, in a folder of its own."""
    root, numbers = tmp_path_factory.mktemp("files"), itertools.count()

    def write(content, name="log.csv"):
        path = root / str(next(numbers)) / name
        path.parent.mkdir()
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    root, numbers = tmp_path_factory.mktemp("prepared"), itertools.count()

    def prepared(source, sizes=None, **settings):
        return Prepared(prepare(DataConfig(source=source, **settings), root / str(next(numbers)), sizes))

    return prepared


@pytest.fixture
def server(tmp_path):
    """A web server on loopback: its address, the folder that it serves, and the paths that were fetched."""
    folder, fetched = tmp_path / "served", []
    folder.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def end_headers(self):
            if (tag := folder / "etag").exists():
                self.send_header("ETag", tag.read_text())
            super().end_headers()

        def log_message(self, *_):
            if self.command == "GET":
                fetched.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", folder, fetched
        running.shutdown()
