"""Connects to Ray: a private one on loopback, the cluster that RAY_ADDRESS names, or the caller's own."""

import json
import logging
import os
import secrets
import site
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray

from orchestrator.cluster import compat
from orchestrator.cluster.submit.bundle import copy_code
from orchestrator.cluster.variables import variables
from orchestrator.config import SweepConfig
from orchestrator.credentials import redact
from orchestrator.errors import UserError
from orchestrator.sweep.signals import deferred, shielding_children

# Ray remembers the first token that a process uses.
_TOKEN = secrets.token_hex(32)


@dataclass(frozen=True)
class Session:
    private: bool
    home: str | None = None
    """The real home folder, for workers that were started with another."""


@contextmanager
def connect(config: SweepConfig) -> Iterator[Session]:
    address = os.environ.get("RAY_ADDRESS", "")
    if ray.is_initialized():
        yield Session(private=False)
    elif address in ("", "local"):
        with private_ray():
            yield Session(private=True, home=str(Path.home()))
    else:
        with _joined(address, config):
            yield Session(private=False)


@contextmanager
def private_ray(**resources: Any) -> Iterator[None]:
    """A Ray for this process alone. It listens on loopback, behind a token, and contacts nobody."""
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_TOKEN": _TOKEN,
        "PYTHONUSERBASE": site.getuserbase(),
        # These two keep Ray's agents from polling.
        "RAY_enable_pipe_based_agent_to_parent_health_check": "1",
        "REPORTER_UPDATE_INTERVAL_MS": "3600000",
    }
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(_scratch_folder()))
        stack.enter_context(variables(**environment))
        stack.enter_context(compat.replaced(compat.LOOPBACK))
        # Without this file in its home folder, Ray asks cloud metadata services where it is running.
        (scratch / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        services: set[psutil.Process] = set()
        stack.callback(_shut_down, services)
        others = set(psutil.Process().children())
        with (
            deferred(),
            shielding_children(),
            variables(HOME=str(scratch)),
            compat.replaced(compat.UNUSED_SERVICES),
        ):
            try:
                _init("local", include_dashboard=False, **compat.local_options(scratch), **resources)
            finally:
                services |= set(psutil.Process().children()) - others
        with _janitor(services, scratch):
            yield


def _init(address: str, **options: Any) -> None:
    with compat.replaced(compat.QUIET):
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)


@contextmanager
def _janitor(services: set[psutil.Process], scratch: Path) -> Iterator[None]:
    """Tidies up if this process is killed outright. Ray's agents would linger, and its folder stay."""
    if os.name != "posix":
        yield
        return
    script = 'read end; folder=$1; shift; kill -9 "$@"; sleep 1; rm -rf "$folder"'
    command = ["sh", "-c", script, "janitor", str(scratch), *(str(each.pid) for each in _family(services))]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as janitor:
        try:
            yield
        finally:
            janitor.kill()


def _family(parents: set[psutil.Process]) -> set[psutil.Process]:
    processes = set(parents)
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            processes.update(parent.children(recursive=True))
    return processes


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Ray's sockets lie within, and a socket's path may have about 100 bytes."""
    usual = tempfile.gettempdir()
    awkward = os.name == "posix" and (len(usual.encode()) > 20 or " " in usual)
    return tempfile.TemporaryDirectory(
        prefix="ray", dir="/tmp" if awkward else usual, ignore_cleanup_errors=True
    )


def _shut_down(services: set[psutil.Process]) -> None:
    with deferred():
        processes = _family(services)
        # Ray would ask its shielded services to end, and wait for each in vain.
        with patch.object(subprocess.Popen, "terminate", subprocess.Popen.kill):
            ray.shutdown()
        # Ray leaves its workers and agents to notice by themselves, which a busy one does late.
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def _joined(address: str, config: SweepConfig) -> Iterator[None]:
    shown = redact(address)
    if "://" in address:
        raise UserError(
            f"RAY_ADDRESS is {shown}, but a sweep's driver has to run on the cluster. Use `pinsweep submit "
            "CONFIG --address http://HEAD:8265`, or on a node of the cluster set RAY_ADDRESS=HEAD:6379."
        )
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env", {})
    with tempfile.TemporaryDirectory() as code:
        # A job's working folder is on every node already, and Ray allows only one.
        runtime_env = None if job.get("working_dir") else {"working_dir": str(copy_code(config, Path(code)))}
        try:
            try:
                with deferred():
                    _init(address, runtime_env=runtime_env)
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                raise UserError(
                    f"Cannot join the Ray cluster at {shown}: {redact(str(error)).splitlines()[0]} Run this "
                    "on one of its nodes, with its RAY_AUTH_TOKEN, or unset RAY_ADDRESS to run locally."
                ) from None
            yield
        finally:
            with deferred():
                ray.shutdown()
