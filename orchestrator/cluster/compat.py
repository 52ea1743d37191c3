"""Every private name of Ray that we use. A test looks each one up, so run it before raising Ray's pin."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch


def _nothing(*_: Any, **__: Any) -> None:
    pass


LOOPBACK = {"ray._private.ray_constants.ENABLE_RAY_CLUSTER": False}
UNUSED_SERVICES = {
    "ray._private.node.Node.start_api_server": _nothing,
    "ray._private.node.Node.start_monitor": _nothing,
    "ray._private.node.Node.start_log_monitor": _nothing,
    "ray._private.utils.get_dashboard_dependency_error": ImportError,
}
"""`ray.init` has no option to leave out these services, or the web server of its agent."""
QUIET = {
    # That thread prints pages of Ray's logs when a worker dies, which the sweep reports in a line.
    "ray._private.worker.listen_error_messages": _nothing,
    # Ray's handlers would end this process on SIGTERM, before it has cleaned up.
    "ray._private.utils.set_sigterm_handler": _nothing,
    "ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER": True,
}
FRUGAL = {
    "enable_metrics_collection": False,
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    "event_stats": False,
    "task_events_report_interval_ms": 0,
    "debug_dump_period_milliseconds": 0,
    "raylet_report_resources_period_milliseconds": 500,
    "raylet_check_gc_period_milliseconds": 5000,
    "object_manager_timer_freq_ms": 1000,
}
"""On one node these timers and reports only take CPU from the trials."""

_CLUSTER_CONFIG = "ray._private.state.state.get_cluster_config"
_AUTH_HEADERS = "ray._private.authentication.http_token_authentication.get_auth_headers_if_auth_enabled"
_NODE = "ray._private.worker.global_worker.node"
_LOGS_FOLDER = "ray._private.node.Node.get_logs_dir_path"

NAMES = (*LOOPBACK, *UNUSED_SERVICES, *QUIET, _CLUSTER_CONFIG, _AUTH_HEADERS, _NODE, _LOGS_FOLDER)


@contextmanager
def replaced(names: dict[str, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in names.items():
            stack.enter_context(patch(name, value))
        yield


def local_options(scratch: Path) -> dict[str, Any]:
    """For `ray.init`."""
    return {"_temp_dir": str(scratch), "_system_config": dict(FRUGAL)}


def cluster_config() -> Any:
    """The node groups that an autoscaler may start, or None."""
    return resolve_name(_CLUSTER_CONFIG)()


def auth_headers() -> dict[str, str]:
    return resolve_name(_AUTH_HEADERS)({})


def logs_folder() -> str:
    """Of this node."""
    return resolve_name(_LOGS_FOLDER)(resolve_name(_NODE))
