import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from distributed import LocalCluster

from data_pipeline.config import DataConfig
from data_pipeline.errors import DataError
from data_pipeline.load import load, load_labels
from data_pipeline.prepare import cached, prepare
from data_pipeline.stages import executor
from data_pipeline.stages.pipeline import Sizes

LOG = "user,item,time\n1,1,10\n1,2,20\n1,3,30\n"


def test_a_prepared_set_is_reused_until_its_file_or_settings_change(write):
    source = write(LOG)
    config = DataConfig(source=source)
    assert cached(config) is None
    first = prepare(config)
    written = (first / "manifest.json").stat().st_mtime_ns
    assert prepare(config) == cached(config) == first
    assert (first / "manifest.json").stat().st_mtime_ns == written
    assert prepare(DataConfig(source=source, ties="random")) != first
    before = source.stat()
    source.write_text(LOG.replace("10", "40"))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` would leave it
    assert load(prepare(config)).test.item.tolist() == [0]


def test_the_fingerprint_is_that_of_the_content(write, prepared):
    texts = LOG, LOG.replace(",", ";"), LOG.replace("10", "40"), LOG.replace("1,3", "1,4")
    clean, alike, *others = (prepared(write(text)).manifest["fingerprint"] for text in texts)
    assert clean == alike
    assert clean not in others


def test_a_failure_leaves_the_earlier_output_and_nothing_else(write, tmp_path):
    output = prepare(DataConfig(source=write(LOG)), tmp_path / "out")
    with pytest.raises(DataError):
        prepare(DataConfig(source=write(LOG + "1,4,soon\n")), output)
    assert load(output).n_items == 3
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert load(prepare(DataConfig(source=write(LOG + "1,4,40\n")), output)).n_items == 4


def test_other_files_are_never_replaced(write, tmp_path):
    source = write(LOG)
    output = prepare(DataConfig(source=source), tmp_path / "out")
    (output / "notes.txt").write_text("mine")
    for folder in (output, source.parent):
        assert load(prepare(DataConfig(source="synthetic"), folder)).n_users == 600
    with pytest.raises(DataError, match="is a file, where a folder is needed"):
        prepare(DataConfig(source="synthetic"), source)
    assert (output / "notes.txt").read_text() == "mine"
    assert source.read_text() == LOG


def test_simultaneous_runs_share_one_result():
    with ThreadPoolExecutor(3) as pool:
        [folder] = set(pool.map(prepare, [DataConfig(source="synthetic")] * 3))
    assert load(folder).n_users == 600


def test_damaged_and_newer_sets_are_refused(prepared):
    result = prepared("synthetic")
    next((result.path / "val").iterdir()).unlink()
    with pytest.raises(DataError, match=r"is damaged.*val has 0 rows instead of 600"):
        load(result.path)
    (result.path / "manifest.json").write_text(json.dumps(result.manifest | {"format_version": 99}))
    with pytest.raises(DataError, match="newer pinsweep"):
        load(result.path)


def test_reuse_and_loading_need_neither_dask_nor_pandas():
    prepare(DataConfig(source="synthetic"))
    script = """
import sys
from data_pipeline import config, load, prepare
folder = prepare.prepare(config.DataConfig(source="synthetic"))
print(load.load(folder).n_users, len(load.load_labels(folder).items), {"dask", "pandas"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "600 300 set()"


def test_the_synthetic_log_is_seeded_and_has_its_pattern(prepared):
    first, again, other = (prepared("synthetic", synthetic={"seed": seed}) for seed in (1, 1, 2))
    assert first.events == again.events != other.events
    data = first.data
    user, item = data.train.user, data.train.item
    follows = np.zeros((data.n_items, data.n_items))
    np.add.at(follows, (item[:-1], item[1:]), user[:-1] == user[1:])
    last = item[np.r_[user[:-1] != user[1:], True]]
    assert (follows.argmax(axis=1)[last] == data.val.item).mean() > 0.25
    nouns = np.array([title.split()[-1] for title in load_labels(first.path).titles])
    assert (nouns[last] == nouns[data.val.item]).mean() > 0.8


def test_a_cluster_gives_the_same_result_and_the_same_errors(write, prepared, tmp_path):
    sizes, options = Sizes(20_000, 2_000), {"ties": "random", "filters": {"min_item_events": 20}}
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, local_directory=tmp_path, **loopback) as cluster:
        result = prepared("synthetic", sizes, scheduler=cluster.scheduler_address, **options)
        assert {"scan_piece", "order_bucket", "write_bucket"} <= set(cluster.scheduler.task_prefixes)
        with pytest.raises(DataError, match="line 5: 'time' is 'soon'"):
            prepared(write(LOG + "1,4,soon\n"), scheduler=cluster.scheduler_address)
    assert result.events == prepared("synthetic", **options).events


def test_a_task_that_runs_twice_touches_no_file_that_exists(prepared, monkeypatch):
    sizes, run, files = Sizes(20_000, 2_000), executor._Call.__call__, {}
    expected = prepared("synthetic", sizes).events

    def twice(call):
        result = run(call)
        stats = {path: path.stat() for path in root.rglob(".*.partial/**/*") if path.is_file()}
        files.update({path: stat.st_mtime_ns for path, stat in stats.items()})
        run(call)
        assert all(path.stat().st_mtime_ns == stat.st_mtime_ns for path, stat in stats.items())
        return result

    root = prepared("synthetic").path.parent
    monkeypatch.setattr(executor._Call, "__call__", twice)
    with dask.config.set(num_workers=1):
        assert prepared("synthetic", sizes).events == expected
    assert len(files) > 20


def test_a_scheduler_that_does_not_answer_is_named(prepared):
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(DataError, match="no Dask scheduler answers"):
            prepared("synthetic", scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
