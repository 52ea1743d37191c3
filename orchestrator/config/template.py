"""Write a first config for a user's own data."""

import os
import re
import shlex
from pathlib import Path, PurePath
from typing import Any

import yaml

from data_pipeline.config import DataConfig
from data_pipeline.errors import DataError, Unsettled, assignments
from data_pipeline.load import load_manifest
from data_pipeline.ownership import Owned, set_aside
from data_pipeline.prepare import prepare
from data_pipeline.proposals import Proposal, propose
from data_pipeline.sources.locations import is_path, is_url, without_logins
from data_pipeline.summary import describe
from orchestrator.config import load_config
from orchestrator.config.document import read_document, studies
from orchestrator.errors import UserError

STUDY = "best"
SPLITS = {
    "last": "each user's last basket (or event) is for testing, and the one before for validation",
    "time": "the same cut-offs for all users, as shares of the events or as dates",
    "random": "shares of each user's baskets, drawn at random",
    "files": "the source is for training; `val` is a file, or a share to take from it",
}
TABLE_NAMES = {
    "items": ("items", "products", "movies", "articles", "books", "tracks", "songs", "catalog", "catalogue"),
    "users": ("users", "customers", "members"),
}


def write_starter(
    source: str, items: str | None, users: str | None, overrides: list[str], output: Path | None, force: bool
) -> list[str]:
    """Prepare the data, so that the config is known to work, and write it. Returns the lines to show."""
    name = _name(source)
    path = output or Path(f"{name}.yaml")
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"--output is {path}, but a config's name ends in .yaml.")
    owned = Owned(path.parent, error=UserError)
    if not (force and path.is_file()):
        owned.check([path.name])
    if stray := [option for option in overrides if not option.startswith("data.")]:
        raise UserError(f"--set {stray[0]}: init takes keys under `data`. Edit the config for the others.")
    tables = {key: {"source": table} for key, table in {"items": items, "users": users}.items() if table}
    study = read_document(studies()[STUDY])
    recipe: dict[str, Any] = {key: study[key] for key in ("defaults", "variants") if key in study}
    config = load_config({"name": name, "data": {"source": source, **tables}, **recipe}, overrides)
    try:
        data, proposals = _with_proposals(config.data, overrides)
        manifest = load_manifest(prepare(data))
    except DataError as error:
        if key := re.findall(r"(?:[Ss]et|in|Check) (data\.[\w.]*\w)", str(error)):
            raise UserError(
                f"{error}\nTo give a key to init, add for example: --set {key[0]}=VALUE"
            ) from None
        raise

    nearby = _tables_nearby(data, manifest)
    lines = [
        f"# Run it with: pinsweep sweep {shlex.quote(path.name)}",
        _entry("name", name),
        "",
        "data:",
        *(f"  {line}" for line in _data_section(data, manifest, nearby, path.resolve().parent)),
        "",
        f"# The recipe of the shipped study `{STUDY}`. Each variant is merged over the defaults.",
        "# The first variant is the reference, with which the others are compared.",
    ]
    for section, entries in recipe.items():
        lines += [f"{section}:", *(f"  {_entry(key, value)}" for key, value in entries.items())]
    lines += [
        "",
        _entry("seeds", study["seeds"], "each variant is trained once per seed, which shows the noise"),
        "",
    ]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if force and path.is_file():
            set_aside(path.parent, path.name)
        owned.write({path.name: "\n".join(lines)})
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}. Name another with --output.") from None
    return [
        *(f"{each.reason} So the config sets {assignments(each.settings)}." for each in proposals),
        *describe(manifest, config.columns_read(manifest)),
        *(f"To use {table.name} too, uncomment `{key}` in the config." for key, table in nearby.items()),
        f"Wrote {path}. Next: pinsweep sweep {shlex.quote(str(path))}",
    ]


def _with_proposals(data: DataConfig, overrides: list[str]) -> tuple[DataConfig, list[Proposal]]:
    """Adds the settings that the log calls for, except where `--set` has spoken."""
    given = {option.partition("=")[0].strip().removeprefix("data.") for option in overrides}
    taken: list[Proposal] = []
    while True:
        try:
            found = [each for each in propose(data) if not given & each.settings.keys()]
            break
        except Unsettled as error:
            proposal = Proposal(error.problem, error.settings)
            if proposal in taken or any(key.partition(".")[0] in given for key in error.settings):
                raise
            data = data.relocated(proposal.settings)
            taken.append(proposal)
    return data.relocated({key: to for each in found for key, to in each.settings.items()}), taken + found


def _name(source: str) -> str:
    """The last part of the path that has a name in it: `logs` for `logs/*.csv.gz`."""
    path = PurePath(without_logins(source)) if is_url(source) else Path(source).resolve()
    for part in reversed(path.parts):
        if words := re.findall(r"\w[\w-]*", re.split(r"[.*?]", part)[0]):
            return "-".join(words)[:60].rstrip("-_") or "sweep"
    return "sweep"


def _tables_nearby(data: DataConfig, manifest: dict[str, Any]) -> dict[str, Path]:
    """These are only suggested: a column such as total sales would tell a model the future."""
    source = Path(data.source)
    siblings = sorted(source.parent.iterdir()) if "source" in data.locations() and source.is_file() else []
    return {
        key: sibling
        for key, names in TABLE_NAMES.items()
        for sibling in siblings
        if sibling.name.lower().partition(".")[0] in names
        and sibling != source
        and sibling.suffix != ".dat"  # no header
        and key.removesuffix("s") not in manifest["tables"]
    }


def _data_section(
    data: DataConfig, manifest: dict[str, Any], nearby: dict[str, Path], folder: Path
) -> list[str]:
    places = {key: _relative(location, folder) for key, location in data.locations().items()}
    given = data.relocated(places).model_dump(mode="json", exclude_defaults=True)
    given.pop("split", None)
    columns = manifest["columns"] | ({"time": False} if data.columns.time is False else {})
    lines = [_entry("source", given.pop("source")), _entry("columns", given.pop("columns", {}) | columns)]
    if format := given.pop("time_format", manifest["time_format"]):
        lines.append(_entry("time_format", format))
    for role in ("item", "user"):
        key = f"{role}s"
        if key in given:
            lines += [f"{key}:", *(f"  {line}" for line in _table_section(given.pop(key), role, manifest))]
        elif role not in manifest["tables"]:
            example = _relative(str(nearby[key]), folder) if key in nearby else f"{key}.csv"
            lines.append("# " + _entry(key, example, f"a table of {role} features"))
    repeats, tied = manifest["dropped"].get("repeat", 0), manifest["equal_time_share"]
    found = f" ({repeats:,} were dropped)" if repeats else ""
    split = data.relocated(places).split.model_dump(mode="json")
    lines += [
        _entry(
            "repeats",
            given.pop("repeats", data.repeats),
            f"first: drop a user's repeats of an item{found} | keep",
        ),
        _entry(
            "ties",
            given.pop("ties", data.ties),
            f"events at one time ({tied:.0%}): together, as a basket | file or random, in that order | auto",
        ),
        _entry("split", split, SPLITS[data.split.name]),
    ]
    if data.split.name == "last":
        if data.columns.time is not False:
            lines.append(f"#    or: {{name: time, val: 0.8, test: 0.9}}  # {SPLITS['time']}")
        lines.append(f"#    or: {{name: random, val: 0.1, test: 0.2}}  # {SPLITS['random']}")
    if "filters" not in given:
        lines.append(
            "# filters: {min_user_events: 5, min_item_events: 5}  # also keep, min_rating, since, until"
        )
    return lines + [_entry(key, value) for key, value in given.items()]


def _table_section(given: dict[str, Any], role: str, manifest: dict[str, Any]) -> list[str]:
    table = manifest["tables"][role]
    given |= {key: table[key] for key in ("id", "title") if table[key]}
    lines = [_entry(key, value) for key, value in given.items() if key != "features"]
    if not manifest["features"][role]:
        return [*lines, "features: {}"]
    lines.append("features:  # category | tags | text | number | vector. Remove any that tell the future.")
    for feature in manifest["features"][role]:
        kind = (
            {key: feature[key] for key in ("kind", "separator")} if feature["separator"] else feature["kind"]
        )
        lines.append(f"  {_entry(feature['name'], kind)}")
    return lines + [f"  # {_entry(name, 'category', 'not used')}" for name in table["unused"]]


def _relative(location: str, folder: Path) -> str:
    """Relative to the config where the two are close, so that they can move together."""
    if not is_path(location) or not Path(location).is_relative_to(folder.parent):
        return location
    relative = Path(os.path.relpath(location, folder)).as_posix()
    return relative if re.search(r"[./]", relative) else f"./{relative}"  # not to be taken for a named set


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        """Quotes whatever could be read as a number or break the line."""
        plain = text.isprintable() and not re.match(r"[-+.\d]", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def _entry(key: str, value: Any, comment: str = "") -> str:
    """One line of YAML."""
    style: dict[str, Any] = {
        "default_flow_style": True,
        "allow_unicode": True,
        "sort_keys": False,
        "width": 10**9,
    }
    text = yaml.dump({key: value}, Dumper=_Dumper, **style).strip()[1:-1]
    return f"{text}  # {comment}" if comment else text
