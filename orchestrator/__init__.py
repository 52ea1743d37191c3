"""pinsweep from Python. Each name is imported when it is first used, so importing this changes nothing."""

from importlib import import_module
from typing import Any

_HOMES = {
    "run_sweep": "sweep.driver",
    "load_sweep": "results",
    "load_model": "serving",
    "load_splits": "frames",
    "load_results": "frames",
    "load_curves": "frames",
    "load_user_scores": "frames",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_module(f"{__name__}.packages").share_names()
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
