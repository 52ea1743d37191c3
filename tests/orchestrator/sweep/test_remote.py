"""Remote outputs, through fsspec's file:// file system. scripts/cluster_drill.py does the same on S3."""

import hashlib
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

from orchestrator import run_sweep
from orchestrator.config import load_config
from orchestrator.errors import UserError
from orchestrator.report import write_report
from orchestrator.results import load_sweep
from orchestrator.storage import lease as leases
from orchestrator.storage import remote
from orchestrator.storage.merge import absorb
from orchestrator.storage.remote import local_copy, working_copy
from orchestrator.storage.store import Store
from orchestrator.sweep.plan import Plan
from orchestrator.sweep.signals import stoppable

LEASE, LEDGER = Path("remote/lease.json"), ".pinsweep-written.json"
TRIAL = "0123456789abcdef0123"


class Objects(LocalFileSystem):
    """As S3 is to keys for `bucket/mine/` alone, except that any write makes its bucket, as on SeaweedFS."""

    protocol, down = "objects", False

    @classmethod
    def _strip_protocol(cls, path):
        return str(path).removeprefix("objects://")

    def find(self, path, prefix="", **options):
        if not Path(path.partition("/")[0]).exists():
            raise FileNotFoundError("The specified bucket does not exist")
        found = {str(each): {"size": each.stat().st_size} for each in Path(path).rglob("*") if each.is_file()}
        if not found and not prefix:
            raise PermissionError("Forbidden")
        return found

    def cat_file(self, path):
        if Objects.down:
            raise ConnectionError("no route")
        if not Path(path).exists():
            raise PermissionError("Access Denied")
        return Path(path).read_bytes()

    def pipe_file(self, path, value):
        plant(path, content=value)

    def makedirs(self, path, exist_ok=False):
        raise PermissionError("Access Denied")


fsspec.register_implementation("objects", Objects)


def plant(*paths, content=b"mine"):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def contents(folder):
    paths = filter(Path.is_file, Path(folder).rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


@pytest.fixture
def stored(url):
    """A remote output of the first release."""
    shutil.unpack_archive(Path(__file__).parents[2] / "stored/format-1.zip", "remote")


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


def test_a_remote_that_is_in_use_is_refused_and_a_stale_claim_lapses(url):
    plant(LEASE, content=json.dumps({"owner": "elsewhere", "time": time.time()}).encode())
    with pytest.raises(UserError, match=r"Another sweep \(elsewhere\)"):
        sync(url)
    LEASE.write_text(json.dumps({"owner": "elsewhere", "time": time.time() - 100}))
    sync(url)
    assert not LEASE.exists()
    with pytest.raises(UserError, match="Cannot use the output nosuch://"):
        sync("nosuch://bucket/path")


def test_no_bucket_is_made_and_rights_to_a_prefix_are_enough():
    Path("bucket").mkdir()
    with pytest.raises(UserError, match="bucket does not exist"):
        sync("objects://bukcet/mine")
    with working_copy("objects://bucket/mine") as store:
        plant(store.folder / "results.csv")
    assert not Path("bukcet").exists() and contents("bucket/mine").keys() == {"results.csv", LEDGER}


@pytest.mark.parametrize("name", ["config.yaml", "report/table.tex", "lease.json", "sweep.json", LEDGER])
@pytest.mark.parametrize("content", [b"mine", b'{"owner": "Ada", "time": 12, "config": {}}'])
def test_a_users_object_in_the_way_stops_the_command(url, name, content):
    plant(f"remote/{name}", content=content)
    with pytest.raises(UserError, match=f"remote/{name}, which .* another --output"), working_copy(url):
        pytest.fail("work began")
    assert contents("remote") == {name: content} and not (local_copy(url) / name).exists()


def test_a_users_other_objects_are_neither_touched_nor_taken(tiny, train, url, stored):
    trial, data = (next(Path("remote").glob(f"{top}/*/")).relative_to("remote") for top in ("trials", "data"))
    theirs = ["notes.txt", "trials/notes.txt", "trials/old/record.json", "report/draft.tex", "earlier/todo"]
    theirs += [f"{trial}/notes.txt", f"{data}/train/more.parquet"]
    plant(*(f"remote/{name}" for name in theirs))
    sync(url)
    assert not contents(local_copy(url)).keys() & theirs
    plant(local_copy(url) / "notes.txt", content=b"other notes")
    train(tiny(), local_copy(url))
    sync(url)
    assert dict.fromkeys(theirs, b"mine").items() <= contents("remote").items()


def test_all_that_a_sweep_writes_is_sent_and_known_again(tiny, url):
    run_sweep(tiny(epochs=1), url, quiet=True, in_process=True)
    there = contents("remote")
    here = {name: content for name, content in contents(local_copy(url)).items() if name[0] != "."}
    ledger = json.loads(there.pop(LEDGER))
    assert there == here and hashlib.sha256(here["report.html"]).hexdigest() in ledger["report.html"]
    shutil.rmtree("runs")
    sync(url)
    assert json.loads((local_copy(url) / LEDGER).read_text())["results.csv"] == ledger["results.csv"]


def test_an_edited_summary_is_told_from_ours(url, stored):
    write_report(["remote"])
    Path("remote", LEDGER).unlink(missing_ok=True)
    for name in ("config.yaml", "report/table.tex"):
        path, ours = Path("remote", name), Path("remote", name).read_bytes()
        path.write_bytes(ours + b"# mine")
        with pytest.raises(UserError, match=f"remote/{name}, which"):
            sync(url)
        assert path.read_bytes() == ours + b"# mine"
        path.write_bytes(ours)
        sync(url)


def test_an_object_that_appears_during_the_sweep_is_spared(url):
    with pytest.raises(UserError, match=r"work is safe .*remote/report\.html"), working_copy(url) as store:
        plant("remote/report.html")
        plant(store.folder / "report.html", store.folder / "results.csv", content=b"ours")
    assert {"report.html": b"mine", "results.csv": b"ours"}.items() <= contents("remote").items()


def test_a_remote_failure_leaves_a_later_local_checkpoint(tiny, train, url):
    trial = train(tiny(seeds=[1]), local_copy(url), steps=2).sweep.trials[0].identity
    sync(url)
    Store(Path("remote")).fail(trial, "out of memory")
    train(tiny(seeds=[1]), local_copy(url), steps=3)
    sync(url)
    assert [Store(each).checkpoint_epoch(trial) for each in (local_copy(url), Path("remote"))] == [3, 3]


def test_a_trial_that_is_taken_in_leaves_the_users_files_in_its_folder(tiny, train):
    trial = train(tiny(seeds=[1]), "out", steps=2).sweep.trials[0]
    plant(trial.folder / "notes.txt", trial.folder / "plots/loss.png")
    done = contents(train(tiny(seeds=[1]), "copy").sweep.trials[0].folder)
    absorb(Store(Path("out")), Path("copy"))
    assert contents(trial.folder) == done | {"notes.txt": b"mine", "plots/loss.png": b"mine"}


@pytest.mark.parametrize("in_thread", [False, True])
@pytest.mark.parametrize("rival", ["running", "killed long ago", "finished"])
def test_a_sweep_that_lost_its_lease_stops_and_sends_nothing(monkeypatch, rival, in_thread):
    monkeypatch.setattr(remote, "SEND_SECONDS", 0.02)
    Path("bucket").mkdir()
    claim = json.dumps({"owner": "elsewhere", "time": time.time() if rival == "running" else 0}).encode()
    left, timed_out = {} if rival == "finished" else {"lease.json": claim}, []

    def sweep():
        with stoppable(), working_copy("objects://bucket/mine") as store:
            monkeypatch.setattr(Objects, "down", True)
            time.sleep(0.1)
            plant(store.trial(TRIAL) / "curve.jsonl")
            Path("bucket/mine/lease.json").unlink()
            plant(*(f"bucket/mine/{name}" for name in left), content=claim)
            Objects.down = False
            for _ in range(500):
                time.sleep(0.01)
            timed_out.append(True)

    with pytest.raises(UserError, match=r"no longer holds .* safe in runs"), ThreadPoolExecutor() as pool:
        pool.submit(sweep).result() if in_thread else sweep()
    assert contents("bucket/mine") == left and not timed_out


def test_an_outage_that_outlasts_the_lease_loses_nothing(monkeypatch):
    monkeypatch.setattr(remote, "SEND_SECONDS", 0.02)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.05)
    Path("bucket").mkdir()
    with working_copy("objects://bucket/mine") as store:
        monkeypatch.setattr(Objects, "down", True)
        time.sleep(0.2)
        plant(store.trial(TRIAL) / "curve.jsonl")
        time.sleep(0.1)
        assert contents("bucket/mine").keys() == {"lease.json"}
        Objects.down = False
        wait_until(Path("bucket/mine/trials").exists)
    assert contents("bucket/mine") == {f"trials/{TRIAL}/curve.jsonl": b"mine"}
