"""Lets our `models`, `sampling` and `data_pipeline` live beside a user's modules of the same names.

In a process of our own, ours win. In a user's process, theirs stay what they are, and only gain our
submodules. Either way a plug-in such as `models.my_layer:Layer` imports.
"""

import importlib
import pkgutil
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType

from orchestrator.errors import UserError

ROOT = Path(__file__).resolve().parent.parent
SIBLINGS = ("data_pipeline", "sampling", "models")
PACKAGES = (*SIBLINGS, "orchestrator")


class _Folders:
    """A package's `__path__`: our folder, then its namesakes on the import path as that is now."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __iter__(self) -> Iterator[str]:
        folders = (Path(entry, self.name).absolute() for entry in (str(ROOT), *sys.path))
        return iter(dict.fromkeys(str(folder) for folder in folders if folder.is_dir()))

    def __getitem__(self, index: int) -> str:
        return list(self)[index]


def prefer_own_packages() -> None:
    """For the command line and for workers. Python and Ray both put the working folder first on the path."""
    for name in SIBLINGS:
        if name not in sys.modules:
            _import_ours(name)
    share_names()


@cache
def share_names() -> None:
    """For a user's process, once it uses pinsweep. Raises UserError where one name would mean two modules."""
    for name in SIBLINGS:
        spec = None if name in sys.modules else find_spec(name)
        if name not in sys.modules and not (spec and spec.origin):
            _import_ours(name)
        module = importlib.import_module(name)
        file = getattr(module, "__file__", None)
        if not (file and Path(file).resolve().is_relative_to(ROOT / name)):
            _check_room(name, module)
        module.__path__ = _Folders(name)  # type: ignore[assignment]


def _import_ours(name: str) -> None:
    spec = PathFinder.find_spec(name, [str(ROOT)])
    assert spec and spec.loader
    sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def _check_room(name: str, theirs: ModuleType) -> None:
    ours = {each.name for each in pkgutil.iter_modules([str(ROOT / name)])}
    folders = [folder for folder in getattr(theirs, "__path__", ()) if Path(folder) != ROOT / name]
    if both := ours & {*vars(theirs), *(each.name for each in pkgutil.iter_modules(folders))}:
        raise UserError(
            f"This process needs both your `{name}` ({getattr(theirs, '__file__', None) or folders[0]}) and "
            f"pinsweep's package of that name, and each has `{name}.{min(both)}`. Rename yours, or keep "
            "pinsweep in a process of its own: its command line, or an export under `mlflow models serve`."
        )
