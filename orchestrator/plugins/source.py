"""Finds the source of users' classes, to ship it and to notice when it changes."""

import ast
import hashlib
import pickle
import types
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from orchestrator.packages import PACKAGES, ROOT

MAIN = "__main__"
"""The module of a class that was typed into a notebook, or stands in the running script."""


def digests(plugins: Sequence[str], folders: Sequence[Path]) -> dict[str, str]:
    """A hash of each piece of source behind `plugins`."""
    found = {name: digest(file) for name, file in source_files(plugins, folders).items()}
    for plugin in (plugin for plugin in plugins if in_main(plugin)):
        parts = _definition(resolve_name(plugin), set())
        found[plugin] = hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()
    return found


def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def distributions(plugins: Iterable[str], files: Iterable[Path]) -> set[str]:
    """The installed packages that `plugins` are from, or that their source `files` import."""
    from importlib.metadata import packages_distributions

    modules = [plugin.partition(":")[0].split(".") for plugin in plugins]
    modules += [module for file in files for module in _imports(file, package=[""])]
    known = packages_distributions()
    return {name for module in modules if module[0] not in PACKAGES for name in known.get(module[0], ())}


def in_main(plugin: str) -> bool:
    return plugin.partition(":")[0] == MAIN


def source_files(plugins: Iterable[str], folders: Sequence[Path]) -> dict[str, Path]:
    """The modules of `plugins` that lie in `folders`, and those there that they import, by relative path."""
    return {name: file for name, file in named_files(plugins, folders).items() if not is_ours(name)}


def named_files(plugins: Iterable[str], folders: Sequence[Path]) -> dict[str, Path]:
    """`source_files`, and the user's files that one of our modules hides."""
    found: dict[str, Path] = {}
    waiting = [plugin.partition(":")[0].split(".") for plugin in plugins if not in_main(plugin)]
    while waiting:
        for name, file in _files_of(waiting.pop(), folders):
            if name not in found:
                found[name] = file
                waiting.extend(() if is_ours(name) else _imports(file, package=name.split("/")[:-1]))
    return dict(sorted(found.items()))


def is_ours(name: str) -> bool:
    """Whether one of our modules has the name of the file at this relative path."""
    module = ROOT / name.removesuffix(".py").removesuffix("/__init__")
    ours = module.relative_to(ROOT).parts[0] in PACKAGES
    return ours and (module.with_suffix(".py").exists() or (module / "__init__.py").exists())


def _files_of(module: list[str], folders: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    for depth in range(1, len(module) + 1):
        stem = "/".join(module[:depth])
        for name in (f"{stem}.py", f"{stem}/__init__.py"):
            files = (folder / name for folder in folders if not (folder == ROOT and is_ours(name)))
            if file := next((file for file in files if file.is_file()), None):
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


def _definition(value: Any, seen: set[int]) -> Iterator[str]:
    """A notebook keeps no source, so this describes the code, and all that it reads of the notebook."""
    if isinstance(value, types.CodeType):
        yield f"{value.co_code.hex()} {value.co_names}"
        yield from _definition(value.co_consts, seen)
    elif isinstance(value, type | types.FunctionType):
        yield f"{value.__module__}.{value.__qualname__}"
        if value.__module__ == MAIN and id(value) not in seen:
            seen.add(id(value))
            yield from _definition(_parts(value), seen)
    elif hasattr(value, "__wrapped__") or isinstance(value, property):
        yield from _definition(value.fget if isinstance(value, property) else value.__wrapped__, seen)
    elif isinstance(value, dict | list | tuple):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _definition(part, seen)
    elif isinstance(value, set | frozenset):
        yield from sorted(map(repr, value))
    elif isinstance(value, types.ModuleType):
        yield value.__name__
    elif hasattr(value, "detach"):  # A tensor's pickle holds its address.
        yield from _definition(value.detach().to_dense().cpu().double().numpy(), seen)
    else:
        try:
            yield hashlib.sha256(pickle.dumps(value)).hexdigest()
        except Exception:  # What cannot be pickled says so in a way of its own.
            yield type(value).__qualname__


def _parts(value: Any) -> list[Any]:
    if isinstance(value, type):
        unread = ("__firstlineno__", "__slotnames__", "__doc__")
        return [value.__bases__, {name: part for name, part in vars(value).items() if name not in unread}]
    names, codes = [], [value.__code__]
    while codes:
        names += codes[-1].co_names
        codes.extend([each for each in codes.pop().co_consts if isinstance(each, types.CodeType)])
    read = {name: value.__globals__[name] for name in names if name in value.__globals__}
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    return [value.__code__, value.__defaults__, value.__kwdefaults__, read, cells]
