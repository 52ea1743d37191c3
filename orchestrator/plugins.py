"""Finds the source files of users' plug-ins, to ship them to a cluster and to notice when they change."""

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from orchestrator.siblings import ROOT, SIBLINGS

PACKAGES = (*SIBLINGS, "orchestrator")


def allow_imports_from(folders: Iterable[str | Path]) -> None:
    """Last on the path, so that a stray `random.py` hides nothing."""
    sys.path.extend(folder for folder in map(str, folders) if folder not in sys.path)


def source_files(plugins: Iterable[str], folders: Sequence[Path]) -> dict[str, Path]:
    """The modules of `plugins` that lie in `folders`, and those there that they import, by relative path."""
    found: dict[str, Path] = {}
    waiting = [plugin.partition(":")[0].split(".") for plugin in plugins]
    while waiting:
        for name, file in _files_of(waiting.pop(), folders):
            if name not in found:
                found[name] = file
                waiting.extend(_imports(file, package=name.split("/")[:-1]))
    return dict(sorted(found.items()))


def _files_of(module: list[str], folders: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    for depth in range(1, len(module) + 1):
        stem = "/".join(module[:depth])
        for name in (f"{stem}.py", f"{stem}/__init__.py"):
            ours = module[0] in PACKAGES and (ROOT / name).exists()
            file = next((folder / name for folder in folders if (folder / name).is_file()), None)
            if file and not ours:
                yield name, file


def _imports(file: Path, package: list[str]) -> Iterator[list[str]]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # The trial reports it, with the line.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) - node.level + 1] if node.level else []
            module = parent + (node.module.split(".") if node.module else [])
            yield from ([*module, alias.name] for alias in node.names)
