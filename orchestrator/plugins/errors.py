"""Words an exception as one line, with the place in the user's own code."""

import site
import sysconfig
import traceback
from functools import cache
from pathlib import Path

from data_pipeline.references import Unset, concealed
from models.base import ModelError
from orchestrator.packages import PACKAGES, ROOT


def cause_of(error: BaseException) -> str:
    text = " ".join(concealed(str(error.msg if isinstance(error, SyntaxError) else error)).split())[:500]
    if isinstance(error, ModelError | Unset):
        return text
    text = f"{type(error).__name__}: {text}".removesuffix(": ")
    if isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text:
        return f"out of memory ({text}). Lower train.batch_size or the model's width."
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    places += [(error.filename, error.lineno)] if isinstance(error, SyntaxError) and error.filename else []
    own = [(file, line) for file, line in places if not (file.startswith("<frozen") or is_installed(file))]
    return f"{own[-1][0]}, line {own[-1][1]}: {text}" if own else text


def is_installed(path: str) -> bool:
    """Whether a path belongs to Python, to an installed package or to pinsweep."""
    return any(Path(path).resolve().is_relative_to(folder) for folder in _installed_folders())


@cache
def _installed_folders() -> list[Path]:
    python = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
    folders = [*python, *site.getsitepackages(), site.getusersitepackages()]
    return [*(Path(folder).resolve() for folder in folders), *(ROOT / package for package in PACKAGES)]
