"""Preparation against a plain pandas script: `python -m benchmarks.preparation SIZE... [--alone]`.

SIZE is small, ml-1m, large, or a number of rows such as 25e6. Each round runs in a fresh process, so that
its peak memory is its own. Imports are not timed.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Comparison, Timing, show
from benchmarks.logs import write_log

Script = Callable[[Path, Path], None]

ROWS = {"small": 100_000, "ml-1m": 1_000_209, "large": 10_000_000}
NAMES = ["user", "item", "rating", "time"]


def with_pinsweep(source: Path, output: Path) -> None:
    from data_pipeline.config import DataConfig
    from data_pipeline.prepare import prepare

    header = tuple(NAMES) if source.suffix == ".dat" else None
    prepare(DataConfig(source=str(source), header=header), output)


def with_pandas(source: Path, output: Path, tuned: bool = False) -> None:
    """The same split as a plain script. It checks nothing and takes ids for integers."""
    import pandas as pd

    if tuned:  # Single colons avoid the slow Python parser.
        events = pd.read_csv(source, sep=":", usecols=[0, 2, 6], header=None)
    elif source.suffix == ".dat":
        events = pd.read_csv(source, sep="::", engine="python", usecols=[0, 1, 3], header=None)
    else:
        events = pd.read_csv(source, usecols=[0, 1, 3])
    events.columns = ["user", "item", "time"]
    events = events.sort_values(["user", "time"], kind="stable").drop_duplicates(["user", "item"])
    output.mkdir()
    for role in ("user", "item"):
        codes, ids = pd.factorize(events[role], sort=True)
        events[role] = codes.astype("int32")
        pd.DataFrame({"id": ids.astype(str)}).to_parquet(output / f"{role}s.parquet")
    users = events.groupby("user", sort=False)
    from_end, size = users.cumcount(ascending=False), users["item"].transform("size")
    test, val = (from_end == 0) & (size >= 2), (from_end == 1) & (size >= 3)
    for name, rows in {"train": ~(test | val), "val": val, "test": test}.items():
        events[rows].to_parquet(output / f"{name}.parquet", index=False)


PEERS: dict[str, Script] = {"pandas": with_pandas, "pandas ':'": partial(with_pandas, tuned=True)}


def measure(script: Script, source: Path, output: Path) -> tuple[float, int]:
    for module in (
        "pandas",
        "pyarrow.parquet",
        "data_pipeline.stages.pipeline",
        "data_pipeline.prepare",
        "clevercsv",
    ):
        import_module(module)
    began = time.perf_counter()
    script(source, output)
    seconds = time.perf_counter() - began
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def compare_on(source: Path, name: str, rounds: int, alone: bool) -> list[Comparison]:
    peers = {peer: Timing() for peer in ([] if alone else PEERS if source.suffix == ".dat" else ["pandas"])}
    ours = Timing()
    # A fork server starts small. A process's peak would otherwise include that of its parent.
    fresh = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "prepared"
        for _ in range(rounds):
            for script, timing in [(with_pinsweep, ours), *((PEERS[peer], peers[peer]) for peer in peers)]:
                with ProcessPoolExecutor(1, fresh) as process:
                    seconds, peak = process.submit(measure, script, source, output).result()
                timing.seconds.append(seconds)
                timing.peak_bytes = max(timing.peak_bytes, peak)
                shutil.rmtree(output)
    name = f"prepare {name}"
    return [Comparison(name, ours, timing, peer) for peer, timing in peers.items()] or [
        Comparison(name, ours)
    ]


def run(size: str, alone: bool = False) -> list[Comparison]:
    """`ml-1m` is the real file if PINSWEEP_DATA has it, and else a generated one of its size and form."""
    rows = ROWS.get(size) or int(float(size))
    real = Path(os.environ.get("PINSWEEP_DATA", ""), "ml-1m", "ratings.dat")
    rounds = 5 if rows < 2e6 else 3 if rows < 2e7 else 1
    if size == "ml-1m" and real.exists():
        return compare_on(real, "MovieLens-1M", rounds, alone)
    with tempfile.TemporaryDirectory() as scratch:
        source = write_log(Path(scratch, "log.dat" if size == "ml-1m" else "log.csv"), rows)
        return compare_on(source, f"{rows:,} generated rows", rounds, alone)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="+")
    parser.add_argument(
        "--alone", action="store_true", help="leave out pandas, whose memory grows with the rows"
    )
    arguments = parser.parse_args()
    for each in arguments.sizes:
        for comparison in run(each, arguments.alone):
            show(comparison)
