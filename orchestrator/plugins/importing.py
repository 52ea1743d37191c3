"""Makes users' classes importable, as their files are now."""

import importlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import cache_from_source, find_spec
from pathlib import Path

from orchestrator.plugins.errors import cause_of, is_installed
from orchestrator.plugins.source import digest, in_main, is_ours, named_files
from orchestrator.training.settings import TrialSettings
from sampling.config import Plugin, UserClass

_added: set[str] = set()
"""The folders that we have put on the import path."""
_imported: dict[str, tuple[Path, str]] = {}
"""For each of the users' modules, the file and the content that it was last imported from."""


def allow_imports_from(folders: Iterable[str | Path]) -> None:
    """Last on the path, so that a stray `random.py` hides nothing. They replace those of an earlier call."""
    sys.path[:] = [folder for folder in sys.path if folder not in _added]
    _added.clear()
    _added.update(new := [folder for folder in dict.fromkeys(map(str, folders)) if folder not in sys.path])
    sys.path.extend(new)
    importlib.invalidate_caches()


def make_ready(settings: TrialSettings, folders: Sequence[Path]) -> list[Path]:
    """Gives the folders that hold the variant's source. Raises ValueError if it cannot be imported."""
    if settings.needs_dgl and find_spec("dgl") is None:
        raise ValueError(
            "this variant needs DGL, which is not installed. Run `pip install dgl==1.1.3` on Python 3.11 "
            "(Linux or Apple silicon), or use a built-in layer and sampler."
        )
    if not settings.plugins:
        return []
    allow_imports_from(folders)
    if isinstance(settings.model, UserClass) and not isinstance(settings.model, Plugin):
        # A whole model may also come from the script's folder, or from a checkout on PYTHONPATH.
        folders = [*folders, *(Path(entry).resolve() for entry in sys.path if not is_installed(entry))]
    files = named_files(settings.plugins, folders)
    _forget_edited({name: file for name, file in files.items() if not is_ours(name)})
    for plugin in (plugin for plugin in settings.plugins if not in_main(plugin)):
        _check_found(plugin.partition(":")[0], files)
    try:
        _ = settings.traits
    except (Exception, SystemExit) as error:
        raise ValueError(cause_of(error)) from error
    used = [(name, file) for name, file in files.items() if not is_ours(name)]
    return [folder for folder in dict.fromkeys(folders) if any(folder / name == file for name, file in used)]


def make_ready_from(settings: TrialSettings, folder: Path) -> None:
    """An export's own copy of the source goes before any namesake."""
    sys.path.insert(0, str(folder))
    try:
        make_ready(settings, [folder])
    finally:
        sys.path.remove(str(folder))
    allow_imports_from([folder])


def check_unchanged(code: Mapping[str, str], folders: Sequence[str]) -> None:
    """Raises ValueError unless the modules that this process has, or would import now, have these digests."""
    for name, expected in code.items():
        if in_main(name):
            continue
        module = _module_of(name)
        if module not in sys.modules or module not in _imported:
            files = (Path(entry, name) for entry in [*folders, *sys.path])
            file = next((file for file in files if file.is_file()), None)
            _imported[module] = (file, digest(file)) if file else (Path(name), "")
        if _imported[module][1] != expected:
            raise ValueError(
                f"{name} has changed since the sweep began. Run it again, to train the new code."
            )


def _module_of(name: str) -> str:
    return name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _check_found(module: str, files: dict[str, Path]) -> None:
    stem = module.replace(".", "/")
    own = files.get(f"{stem}.py") or files.get(f"{stem}/__init__.py")
    for name, file in files.items():
        # What stands in the `__init__.py` of a folder that has the name of one of our packages is not run.
        if is_ours(name) and (file == own or name.removesuffix("/__init__.py").count("/")):
            raise ValueError(
                f"{file} is hidden by pinsweep's own module of that name. Rename it or its folder."
            )
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        raise ValueError(
            f"the plug-in module '{module}' was not found. Put it beside the config, or install it."
        )
    if own and spec.origin and Path(spec.origin).resolve() != own.resolve():
        raise ValueError(f"'{module}' names both {own} and {spec.origin}. Rename one.")


def _forget_edited(files: dict[str, Path]) -> None:
    """In a notebook, the code from before an edit would otherwise run under the new code's name."""
    now = {_module_of(name): (file, digest(file)) for name, file in files.items()}
    if any(_imported.get(module) != state for module, state in now.items()):
        for module, (file, _) in now.items():
            loaded = getattr(sys.modules.get(module), "__file__", None)
            if loaded and not is_installed(loaded):
                del sys.modules[module]
                package, _, name = module.rpartition(".")
                getattr(sys.modules.get(package), "__dict__", {}).pop(name, None)
            if module in _imported:  # Python takes an edit within the same second for none.
                Path(cache_from_source(str(file))).unlink(missing_ok=True)
    _imported.update(now)
