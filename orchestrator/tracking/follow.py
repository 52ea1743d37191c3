"""The mirror's process. It follows an output folder until a word, or the end, comes on standard input.

It answers with one line of JSON. After any error it starts again from what MLflow really holds, which is
what makes outages and kills harmless.
"""

import gc
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from filelock import FileLock, Timeout

from orchestrator.tracking.backend.checks import explain
from orchestrator.tracking.backend.location import tracking_uri
from orchestrator.tracking.mirror import FINISH

if TYPE_CHECKING:
    from orchestrator.tracking.writer import Writer

LOCK = ".mlflow.lock"
_LAST_TRIES = 3
# Seconds without progress after which we give up at the end of a sweep, and after an interruption.
_PATIENCE, _HURRIED_PATIENCE = 30, 3
# After an interruption, a backlog is delivered for this many seconds. The next run brings the rest.
_HURRIED_WORK = 2


class Follower:
    def __init__(self, folder: Path, interval: float) -> None:
        self.folder, self.interval = folder, interval
        self.lock = FileLock(folder / LOCK)
        self.writer: Writer | None = None
        self.stopping = threading.Event()
        self.hurried_at: float | None = None
        self.answering = threading.Lock()

    def run(self) -> NoReturn:
        threading.Thread(target=self.watch, daemon=True).start()
        load_libraries()
        while not self.stopping.is_set():
            started = time.process_time()
            self.attempt(last=False)
            # However large the sweep, looking for news takes a small share of a core.
            self.stopping.wait(
                max(self.interval, min(10 * (time.process_time() - started), 6 * self.interval))
            )
        for pause in range(1 if self.hurried_at else _LAST_TRIES):
            time.sleep(pause / 2)
            if (problem := self.attempt(last=True)) is None:
                break
        self.answer(problem)

    def attempt(self, last: bool) -> str | None:
        """One pass over the folder. Gives what went wrong, if anything did."""
        try:
            # A killed sweep's mirror may still be closing its runs.
            self.lock.acquire(timeout=3 if last else 0)
            return self.deliver(last)
        except Timeout:
            return "another process is writing this sweep to it"
        except Exception as error:  # Every store and server fails in its own way, and none may end the sweep.
            self.writer = None
            return explain(error)

    def deliver(self, last: bool) -> str | None:
        from orchestrator.results import load_sweep
        from orchestrator.tracking.runs import WAITING, plan_runs
        from orchestrator.tracking.writer import Writer

        sweep = load_sweep(self.folder)
        if self.writer is None or self.writer.name != sweep.name:
            self.writer = Writer(tracking_uri(), sweep)
        planned = plan_runs(sweep, last=last, with_report=last and not self.hurried_at)
        runs = [run for run in planned if run.status != WAITING]
        started = time.monotonic()
        try:
            for run in runs:
                if self.hurried_at and time.monotonic() > max(self.hurried_at, started) + _HURRIED_WORK:
                    return "the sweep was stopped"
                self.writer.update(run)
        finally:
            if last:
                self.writer.close({run.key for run in planned})
        # Artifacts go last. They often live in another store, whose failure must cost no metric.
        for run in runs:
            self.writer.attach_report(run)
        return None

    def watch(self) -> None:
        """Wait for the sweep to end, and from then on see to it that this process ends too."""
        if sys.stdin.readline().strip() != FINISH:
            self.hurried_at = time.monotonic()
        self.stopping.set()
        # Using the processor is the sign of progress. A call that waits for a dead server uses none.
        used, since = time.process_time(), time.monotonic()
        while time.monotonic() < since + (_HURRIED_PATIENCE if self.hurried_at else _PATIENCE):
            time.sleep(0.2)
            if time.process_time() > used + 0.1:
                used, since = time.process_time(), time.monotonic()
        self.answer("it did not answer in time")

    def hurry(self, *_: object) -> None:
        """Until the sweep has stopped and says so, a signal only shortens our patience."""
        if self.stopping.is_set():
            self.hurried_at = self.hurried_at or time.monotonic()

    def answer(self, problem: str | None) -> NoReturn:
        outcome = {"experiment_id": self.writer and self.writer.experiment_id, "problem": problem}
        try:
            self.answering.acquire()
            os.write(1, json.dumps(outcome).encode())
        finally:
            # Also ends a call that hangs, and skips the slow teardown of MLflow's modules.
            os._exit(0)


def load_libraries() -> None:
    """Importing MLflow makes millions of objects that all stay, so collecting meanwhile is wasted time."""
    gc.disable()
    import orchestrator.tracking.runs
    import orchestrator.tracking.writer  # noqa: F401

    gc.freeze()
    gc.enable()


if __name__ == "__main__":
    follower = Follower(Path(sys.argv[1]), float(sys.argv[2]))
    # A terminal signals the whole group, and the runs can be closed only after the sweep has stopped.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), follower.hurry)
    sys.stdout = sys.stderr
    follower.run()
