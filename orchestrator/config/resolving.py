"""Merges each variant over the defaults and checks the whole config."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data_pipeline.errors import DataError
from data_pipeline.references import Unset
from orchestrator.config.document import find_config, parse_override, read_document
from orchestrator.config.messages import Invalid, Problem, kind_named, suggestion, validate
from orchestrator.config.nested import MISSING, Key, assign, lookup, merge
from orchestrator.config.schema import SweepConfig, SweepFile
from orchestrator.config.space import Space, find_space
from orchestrator.errors import UserError
from orchestrator.plugins.importing import allow_imports_from, make_ready
from orchestrator.training.settings import TrialSettings

SECTIONS = tuple(TrialSettings.model_fields)
MAX_PROBLEMS = 10

ConfigSource = str | Path | Mapping[str, Any]


@dataclass
class Document:
    """A config as the user wrote it, with the `--set` options applied."""

    place: str
    folder: Path
    content: dict[str, Any]
    file: Path | None = None
    everywhere: dict[str, Any] = field(default_factory=dict)
    """Settings such as `--set train.epochs=2`, which are laid over every variant."""
    overridden: list[Key] = field(default_factory=list)

    def override(self, option: str) -> None:
        variants = self.content.get("variants")
        key, value = parse_override(option, list(variants) if isinstance(variants, dict) else [])
        self.overridden.append(key)
        if key[0] in SECTIONS:
            self.everywhere = assign(self.everywhere, key, value)
        else:
            self.content = assign(self.content, key, value)

    def refusal(self, problems: Iterable[Problem]) -> UserError:
        lines = list(dict.fromkeys(map(self._line, problems)))
        more = [f"There are {len(lines) - MAX_PROBLEMS} more."] if len(lines) > MAX_PROBLEMS else []
        return UserError("\n".join(lines[:MAX_PROBLEMS] + more))

    def _line(self, problem: Problem) -> str:
        key, text = problem.key, problem.text
        is_set = any(
            key[: len(each)] == each or (problem.unknown and each[: len(key)] == key)
            for each in self.overridden
        )
        if problem.unknown and len(key) == 1 and key[0] in SECTIONS:
            text = " belongs under `defaults` or under a variant. Move it there."
        return f"{'--set' if is_set else self.place + ':'} {'.'.join(key)}{text}"


def load_config(source: ConfigSource, overrides: Iterable[str] = ()) -> SweepConfig:
    """Reads a config from a file, a shipped study's name or a mapping. Raises UserError if it is wrong.

    It does not look at the data: `config.data.check()` does.
    """
    if isinstance(source, Mapping):
        document = Document("config", Path.cwd(), dict(source))
    else:
        path = find_config(source)
        document = Document(str(path), path.parent.resolve(), read_document(path), path.resolve())
    for option in overrides:
        document.override(option)
    try:
        return _resolve(document)
    except Invalid as invalid:
        raise document.refusal(invalid.problems) from None


def check_sweep(
    source: ConfigSource, overrides: Iterable[str], only: Sequence[str], data: bool = True
) -> SweepConfig:
    config = load_config(source, overrides)
    for name in only:
        if name not in config.variants:
            hint = suggestion(name, config.variants)
            raise UserError(
                f"--only {name}: no such variant. {hint}The variants are {', '.join(config.variants)}."
            )
    unset = sorted(config.secrets() - os.environ.keys())
    if data:  # Otherwise a cluster may have them.
        for name in unset:
            raise UserError(f"{source if isinstance(source, str | Path) else 'config'}: {Unset(name)}")
        try:
            config.data.check()
        except DataError as error:
            raise DataError(f"{source}: {error}" if isinstance(source, str | Path) else str(error)) from None
    return config


def _resolve(document: Document) -> SweepConfig:
    file: SweepFile = validate(SweepFile, document.content)
    spaces = _merge_variants(file, document.everywhere)
    folders = [(document.folder / Path(each).expanduser()).resolve() for each in file.plugins]
    plugins = _find_plugins(spaces, [*folders, document.folder, Path.cwd()])
    spaces = {name: _without_unread(space) for name, space in spaces.items()}
    typed_here = any(key[0] == "data" for key in document.overridden if key[1:2] in ((), ("source",)))
    return SweepConfig(
        name=file.name,
        data=file.data.anchored(Path.cwd() if typed_here else document.folder),
        variants={name: space.example({}) for name, space in spaces.items()},
        spaces={name: space for name, space in spaces.items() if space.dimensions},
        seeds=file.seeds,
        resources=file.resources,
        search=file.search,
        plugins=plugins,
        file=document.file,
    )


def _merge_variants(file: SweepFile, everywhere: dict[str, Any]) -> dict[str, Space]:
    defaults = _without_blanks(file.defaults)
    spaces: dict[str, Space] = {}
    problems: list[Problem] = []
    passed_over: dict[Key, Problem] = {}
    for name, own in file.variants.items():
        layers = {("defaults",): defaults, ("variants", name): _without_blanks(own), (): everywhere}
        raw = _laid_over(_laid_over(defaults, layers["variants", name]), everywhere)
        if not file.data.split.ordered:
            raw = _asking_for_sets(raw, layers)
        while name not in spaces:
            try:
                spaces[name] = find_space(raw)
            except Invalid as invalid:
                placed = {
                    each: Problem(_origin(each.key, layers) + each.key, each.text)
                    for each in invalid.problems
                }
                # A key that is meant for all variants, such as a width, goes to those that have it.
                foreign = [each for each in placed if each.unknown and _is_shared(each.key, layers)]
                if not foreign:
                    problems += placed.values()
                    break
                for problem in foreign:
                    raw = assign(raw, problem.key, MISSING)
                    passed_over.setdefault(problem.key, placed[problem])
    if not problems:
        used = [settings.model_dump() for space in spaces.values() for settings in space.examples()]
        problems = [
            problem
            for key, problem in passed_over.items()
            if all(lookup(each, key) is MISSING for each in used)
        ]
    if problems:
        raise Invalid(*problems)
    return spaces


def _laid_over(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Where a section gets another `name`, or a plug-in another `path`, only the keys of both carry over."""
    kept = dict(base)
    for section in base.keys() & over.keys() & set(SECTIONS):
        old, new = base[section], over[section]
        tags = (
            {"name", "path"} & old.keys() & new.keys()
            if isinstance(old, dict) and isinstance(new, dict)
            else ()
        )
        if any(old[tag] != new[tag] for tag in tags):
            before, after = (_inheritable(section, each.get("name", old.get("name"))) for each in (old, new))
            kept[section] = {key: old[key] for key in old if key == "name" or key in before & after}
    return merge(kept, over)


def _inheritable(section: str, name: Any) -> set[str]:
    """A name that is searched has the keys that all its choices have."""
    names = name.get("grid") if isinstance(name, dict) else [name]
    kinds = [kind_named(TrialSettings, section, each) for each in (names if isinstance(names, list) else [])]
    if not kinds or None in kinds:
        return set()
    return set.intersection(*({*kind.model_fields} - {*kind.never_inherited} for kind in kinds if kind))


def _asking_for_sets(raw: dict[str, Any], layers: dict[Key, dict[str, Any]]) -> dict[str, Any]:
    key = ("evaluate", "protocol")
    if (given := lookup(raw, key)) not in (MISSING, "set"):
        text = f" is {given!r}, but this split has no order in time. Write 'set', or remove the key."
        raise Invalid(Problem(_origin(key, layers) + key, text))
    return merge({"evaluate": {"protocol": "set"}}, raw)


def _without_blanks(settings: dict[str, Any] | None) -> dict[str, Any]:
    """A heading with nothing under it says nothing."""
    return {key: value for key, value in (settings or {}).items() if value is not None or key not in SECTIONS}


def _is_shared(key: Key, layers: dict[Key, dict[str, Any]]) -> bool:
    """Whether a section's key comes from `--set`, or from a section of the defaults that has no `name`."""
    unnamed = lookup(layers["defaults",], (key[0], "name")) is MISSING
    return len(key) == 2 and _origin(key, layers) in ([(), ("defaults",)] if unnamed else [()])


def _origin(key: Key, layers: dict[Key, dict[str, Any]]) -> Key:
    """The layer in which the user wrote `key`; the variant itself for what only the merged whole has."""
    variant = list(layers)[1]
    written = (place for place in reversed(layers) if key and lookup(layers[place], key) is not MISSING)
    return next(written, variant)


def _find_plugins(spaces: dict[str, Space], folders: list[Path]) -> tuple[Path, ...]:
    used: list[Path] = []
    for name, space in spaces.items():
        for settings in space.examples():
            try:
                used += make_ready(settings, folders)
            except ValueError as error:
                raise Invalid(Problem(("variants", name), f": {error}")) from None
    plugins = tuple(folder for folder in dict.fromkeys([*folders, *used]) if folder in used)
    if plugins:
        allow_imports_from(plugins)
    return plugins


def _without_unread(space: Space) -> Space:
    """Only its class says what a user's model reads. The rest must not be searched, or name its trials."""
    traits, raw = [settings.traits for settings in space.examples()], space.raw
    if not all(each.user_code for each in traits):
        return space
    for key in [(name, key) for name, section in raw.items() if isinstance(section, dict) for key in section]:
        if not any(each.uses(".".join(key)) for each in traits):
            raw = assign(raw, key, MISSING)
    return find_space(raw)
