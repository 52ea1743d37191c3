"""The client's side of `pinsweep submit`: sends a sweep to a cluster, follows it and brings it back."""

import json
import os
import re
import secrets
import shlex
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

from rich.console import Console

from data_pipeline.atomic import PARTIAL
from data_pipeline.sources.archives import extract_tar
from orchestrator.cluster.submit.bundle import KEY, copy_sweep, seal
from orchestrator.cluster.submit.jobs import JobDetails, Jobs
from orchestrator.config import SweepConfig
from orchestrator.credentials import redact
from orchestrator.errors import UserError
from orchestrator.storage.merge import absorb
from orchestrator.storage.remote import local_copy
from orchestrator.storage.store import open_store
from orchestrator.sweep.driver import check_output, write_summaries
from orchestrator.tracking import Mirror, check_store

REQUEST = "request.json"
ACCEPTED = "The cluster has accepted the sweep."
PACKED = "The sweep has ended. Its results are ready to fetch."
POLL_SECONDS = 1.0
OUTAGE_SECONDS = 60.0
_RAY_LINE = re.compile(r"^\d{4}-\d\d-\d\d .*\sINFO |^Running entrypoint for job")
_ADDRESSES = ("MLFLOW_TRACKING_URI", "AWS_ENDPOINT_URL")


def archive_name(job: str) -> str:
    return f"{job}.tar"


class Submissions:
    def __init__(self, address: str) -> None:
        self._jobs = Jobs(address)

    def send(
        self, config: SweepConfig, output: str | None, only: Sequence[str], variables: Sequence[str]
    ) -> str:
        remote = output if output and "://" in output else None
        output = output or str(config.output)
        check_output(config, local_copy(output))
        with open_store(local_copy(output)):
            pass  # An output that cannot take the results is refused now, not after the training.
        environment = _environment([*variables, *config.secrets() & os.environ.keys()])
        if "MLFLOW_TRACKING_URI" not in environment and (line := check_store()):
            print(line)
        job = f"{re.sub(r'[^A-Za-z0-9_]+', '-', config.name).strip('-') or 'sweep'}-{secrets.token_hex(3)}"
        with tempfile.TemporaryDirectory() as folder:
            copy_sweep(config, Path(folder))
            sealed, key = seal(environment)
            Path(folder, REQUEST).write_text(
                json.dumps({"output": remote, "only": list(only), "sealed": sealed})
            )
            mirrored = "yes" if "MLFLOW_TRACKING_URI" in environment else ""
            metadata = {"sweep": config.name, "output": redact(output), "mirrored": mirrored}
            self._jobs.submit(
                job, f"python -u -m {__package__}.entry {job}", Path(folder), metadata, {KEY: key}
            )
        print(f"Submitted job {job}.", flush=True)
        return job

    def follow(self, job: str, output: str | None, detach: bool) -> int:
        """Shows the job's log until it ends, brings back its results, and gives its exit status."""
        try:
            details, packed = self._stream(job, detach)
        except KeyboardInterrupt:
            print(self._how_to_return(job))
            return 130
        if not details.status.is_terminal():
            print(self._how_to_return(job))
            return 0
        if details.status == "STOPPED":
            print(f"Job {job} was stopped. Submit the same config again to resume.")
            return 1
        status = details.driver_exit_code
        if status == 2:
            return status
        if not packed:
            reason = (details.message or "").partition(", last available logs")[0].rstrip(".")
            raise UserError(
                f"Job {job} broke off: {reason}. Its nodes need Python with pinsweep's dependencies. "
                "Submit the same config again to resume."
            )
        metadata = details.metadata or {}
        self._bring_back(job, details, local_copy(output or metadata["output"]), bool(metadata["mirrored"]))
        return status or 0

    def stop(self, job: str) -> None:
        self._jobs.details(job)
        self._jobs.stop(job)
        while not (status := self._jobs.details(job).status).is_terminal():
            time.sleep(POLL_SECONDS / 4)
        stopped = status == "STOPPED"
        print(
            f"Stopped {job}. Submit the same config again to resume."
            if stopped
            else f"{job} had already ended."
        )

    def _stream(self, job: str, detach: bool) -> tuple[JobDetails, bool]:
        """Gives the job's last state, and whether it got as far as packing its results."""
        details = self._jobs.details(job)
        if "sweep" not in (details.metadata or {}):
            raise UserError(f"Job {job} was not started by `pinsweep submit`. Use `ray job logs` for it.")
        shown, heard = 0, time.monotonic()
        while True:
            try:
                details = self._jobs.details(job)
                log = self._jobs.log(job)
                heard = time.monotonic()
            except UserError as error:
                if time.monotonic() - heard > OUTAGE_SECONDS:
                    raise UserError(f"{error}\n{self._how_to_return(job)}") from None
            else:
                lines = log.split("\n")[:-1]
                for line in lines[shown:]:
                    if not _RAY_LINE.search(line):
                        print(redact(line), flush=True)
                shown = len(lines)
                if details.status.is_terminal() or (detach and ACCEPTED in lines):
                    return details, PACKED in lines
            time.sleep(POLL_SECONDS)

    def _bring_back(self, job: str, details: JobDetails, folder: Path, mirrored: bool) -> None:
        with open_store(folder) as store, ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder, suffix=PARTIAL)))
            self._jobs.download(details, archive_name(job), scratch / "archive")
            with (scratch / "archive").open("rb") as archive:
                extract_tar(archive, scratch / "copy", f"The output of {job}")
            absorb(store, scratch / "copy")
            mirror = None if mirrored else stack.enter_context(Mirror(folder))
            write_summaries(folder, Console())
        print(*(mirror.describe() if mirror else ()), sep="\n")

    def _how_to_return(self, job: str) -> str:
        command = f"pinsweep submit --address {shlex.quote(redact(self._jobs.address))}"
        return f"The job goes on.\nFollow it: {command} --attach {job}\nStop it:   {command} --stop {job}"


def _environment(variables: Sequence[str]) -> dict[str, str]:
    """The variables asked for, and the addresses of servers that the cluster can reach as we do."""
    for name in variables:
        if name not in os.environ:
            shown = name.partition("=")[0]
            raise UserError(f"--env {shown}: give just the name of a variable that is set in this shell.")
    urls = {name: urlsplit(os.environ.get(name, "")) for name in _ADDRESSES}
    shared = [
        name
        for name, url in urls.items()
        if url.scheme in ("http", "https") and url.hostname not in ("localhost", "127.0.0.1", "::1")
    ]
    return {name: os.environ[name] for name in (*shared, *variables)}
