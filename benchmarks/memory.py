"""One epoch of Table 5.6 with full evaluation at 25 million events, in a process of its own."""

import multiprocessing
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import Comparison, Timing
from benchmarks.inputs import source
from data_pipeline.load import load
from data_pipeline.prepare import prepare
from orchestrator.training.settings import TrialSettings
from orchestrator.training.trainer import Trainer


def one_epoch(prepared: Path) -> Timing:
    began = time.perf_counter()
    Trainer(TrialSettings(), load(prepared, times=False), range(5)).train_epoch()
    return Timing(
        [(time.perf_counter() - began) / 5], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    )


def run(size: str) -> Iterator[Comparison]:
    if size == "large":
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
            timing = process.submit(one_epoch, prepare(source("25e6"))).result()
        yield Comparison("an epoch at 25 million events, 5 stacked, per seed", timing)
