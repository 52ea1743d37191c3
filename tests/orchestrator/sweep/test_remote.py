"""Remote outputs, through fsspec's file:// file system. scripts/cluster_drill.py does the same on S3."""

import json
import shutil
import time
from pathlib import Path

import pytest

from orchestrator.config import load_config
from orchestrator.errors import UserError
from orchestrator.results import load_sweep
from orchestrator.storage.remote import local_copy, working_copy
from orchestrator.sweep.plan import Plan


@pytest.fixture
def url(tmp_path):
    return f"file://{tmp_path}/remote"


def sync(url):
    with working_copy(url):
        pass


def test_another_machine_goes_on_from_the_remote_checkpoints(tiny, train, figures, url):
    first = train(tiny(), local_copy(url), steps=3).sweep
    sync(url)
    shutil.rmtree("runs")
    sync(url)
    resumed = train(tiny(), local_copy(url))
    assert resumed.jobs[0].checkpoints and resumed.sweep.id == first.id
    sync(url)
    assert figures(load_sweep("remote")) == figures(train(tiny(), "other").sweep)
    assert not list(Path("remote").rglob("checkpoint*")) and not Path("remote/lease.json").exists()


def test_work_that_never_reached_the_remote_is_kept_and_sent(tiny, train, url):
    train(tiny(), local_copy(url), steps=2)
    sync(url)
    train(tiny(seeds=[1, 2, 3]), local_copy(url))
    sync(url)
    assert [trial.status for trial in load_sweep("remote").trials] == ["done"] * 3


def test_changed_settings_on_another_machine_overwrite_nothing(tiny, planted, url):
    for epochs in "123":
        with working_copy(url) as store:
            Plan(load_config(tiny(epochs=int(epochs))), (), store, planted.manifest).write()
            (store.folder / "results.csv").write_text(epochs)
        shutil.rmtree("runs")
    assert [
        Path("remote", each, "results.csv").read_text() for each in ("earlier/1", "earlier/2", ".")
    ] == list("123")


def test_a_remote_that_is_in_use_or_foreign_is_refused_and_a_stale_claim_lapses(url):
    lease = Path("remote/lease.json")
    lease.parent.mkdir()
    lease.write_text(json.dumps({"owner": "elsewhere", "time": time.time()}))
    with pytest.raises(UserError, match=r"Another sweep \(elsewhere\)"):
        sync(url)
    lease.write_text(json.dumps({"owner": "elsewhere", "time": time.time() - 100}))
    sync(url)
    Path("remote/report.html").write_text("mine")
    with pytest.raises(UserError, match="other files"):
        sync(url)
    with pytest.raises(UserError, match="Cannot use the output nosuch://"):
        sync("nosuch://bucket/path")
