"""Runs the process that copies a sweep into MLflow.

It is a process, not a thread, so that a slow or dead server can never hold up training, and so that it
outlives a killed sweep for long enough to close the runs.
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import TracebackType
from typing import Self

from orchestrator.credentials import redact
from orchestrator.tracking.backend.location import environment, is_server, page_address, tracking_uri

FINISH, HURRY = "finish", "hurry"


class Mirror:
    """Keeps MLflow up to date with an output folder, from entry until a last pass on exit."""

    def __init__(self, folder: str | Path, interval: float = 5.0) -> None:
        self.folder, self.interval = Path(folder), interval
        self.uri = tracking_uri()
        self.experiment_id: str | None = None
        self.problem: str | None = None
        """After exit: why MLflow is not up to date, if it is not."""

    def __enter__(self) -> Self:
        self._process = self._start()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        if self._process.poll() is not None:
            self._process.communicate()
            self._process = self._start()
        answer, _ = self._process.communicate((FINISH if kind is None else HURRY) + "\n")
        try:
            outcome = json.loads(answer)
            self.experiment_id, self.problem = outcome["experiment_id"], outcome["problem"]
        except ValueError:
            self.problem = f"the process that writes to it ended with status {self._process.returncode}"

    def describe(self) -> list[str]:
        """What to tell the user."""
        if self.problem:
            folder = shlex.quote(str(self.folder))
            return [
                f"MLflow at {redact(self.uri)} is not up to date: {self.problem.rstrip('.')}.",
                f"Nothing is lost. Deliver the rest with: pinsweep report {folder} --mlflow",
            ]
        if is_server(self.uri):
            return [f"MLflow: {page_address(redact(self.uri).replace('***@', ''), self.experiment_id)}"]
        return [f"MLflow: {redact(self.uri)} (open it with `pinsweep ui`)"]

    def _start(self) -> subprocess.Popen[str]:
        # With -P and our own path, the child imports the packages that we did, whatever the working
        # folder holds.
        paths = dict.fromkeys([str(Path(__file__).parents[2]), *filter(None, sys.path)])
        patience = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "orchestrator.tracking.follow", self.folder, str(self.interval)],
            env=environment() | patience | {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # MLflow's own log lines can quote the address with its password.
            stderr=subprocess.DEVNULL,
            text=True,
        )
