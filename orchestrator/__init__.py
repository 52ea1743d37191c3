"""Runs sweeps. `run_sweep` is the way in from Python."""

from typing import Any

from orchestrator.siblings import prefer_own_packages

prefer_own_packages()


def __getattr__(name: str) -> Any:
    if name == "run_sweep":
        from orchestrator.driver import run_sweep

        return run_sweep
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
