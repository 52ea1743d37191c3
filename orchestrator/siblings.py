"""Keeps a user's own `models/` or `sampling/` folder from hiding our packages of the same names.

Python and Ray both put the working folder first on the import path. Here our package wins, and the user's
folder becomes part of it, so that a plug-in such as `models.my_layer:Layer` still imports.
"""

import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SIBLINGS = ("data_pipeline", "sampling", "models")


class _Folders:
    """A package's `__path__`: our folder, then its namesakes on the import path as that is now."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __iter__(self) -> Iterator[str]:
        folders = (Path(entry, self.name).absolute() for entry in (str(ROOT), *sys.path))
        return iter(dict.fromkeys(str(folder) for folder in folders if folder.is_dir()))

    def __getitem__(self, index: int) -> str:
        return list(self)[index]


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, [str(ROOT)]) if name in SIBLINGS else None
        if spec:
            spec.submodule_search_locations = _Folders(name)  # type: ignore[assignment]
        return spec


def prefer_own_packages() -> None:
    sys.meta_path.insert(0, _Finder)
    for name in SIBLINGS:
        # A script may have imported its own before us. That one stays, and gains our modules.
        if name in sys.modules:
            sys.modules[name].__path__ = _Folders(name)  # type: ignore[assignment]
