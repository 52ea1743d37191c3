"""Prepares data in a child process, while Ray starts. Dask's memory then also ends with that process."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from data_pipeline.config import DataConfig
from data_pipeline.errors import DataError
from data_pipeline.prepare import prepare
from orchestrator.packages import ROOT


@contextmanager
def preparing(config: DataConfig) -> Iterator[Callable[[], Path]]:
    """Starts the work, and gives a function that waits for the prepared folder."""
    start = f"import sys; sys.path.append({str(ROOT)!r}); import {__name__} as module; module.serve()"
    # The config goes through a pipe, since its URLs may hold passwords.
    with subprocess.Popen(
        [sys.executable, "-P", "-c", start], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        assert child.stdin and child.stdout
        answers = child.stdout

        def wait() -> Path:
            answer = json.loads(answers.read() or "{}")
            if "folder" in answer:
                return Path(answer["folder"])
            if "error" in answer:
                raise DataError(answer["error"])
            reason = "was killed, perhaps for lack of memory" if child.wait() < 0 else "failed as shown above"
            raise DataError(f"Preparing {config.public_source} {reason}. Nothing was trained.")

        try:
            child.stdin.write(config.model_dump_json().encode())
            child.stdin.close()
            yield wait
        finally:
            child.kill()


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The driver ends this process, without a traceback.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        answer = {"folder": str(prepare(DataConfig.model_validate_json(sys.stdin.buffer.read())))}
    except DataError as error:
        answer = {"error": str(error)}
    with answers:
        json.dump(answer, answers)
