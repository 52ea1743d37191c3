"""Turns a YAML file and `--set` options into plain mappings."""

import re
from pathlib import Path
from typing import Any

import yaml

from orchestrator.config.messages import suggestion
from orchestrator.errors import UserError
from orchestrator.packages import ROOT

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000


class _Loader(yaml.SafeLoader):
    """YAML as people mean it: keys and dates are text, `5e-5` is a number, and no key stands twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                problem = f"'{key.value}' stands twice" if isinstance(key.value, str) else "a key is not text"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep=True) for key, value in node.value}

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        """YAML 1.1 would read 010 as 8 and 1:30 as 90."""
        try:
            return int(node.value)
        except ValueError:
            return node.value


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def studies() -> dict[str, Path]:
    """The shipped configs, from a wheel or a checkout."""
    packaged = ROOT / "orchestrator" / "studies"
    folder = packaged if packaged.is_dir() else ROOT / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_config(name: str | Path) -> Path:
    path, shipped = Path(name).expanduser(), studies()
    if path.exists() and not path.is_dir():
        return path
    if str(name) in shipped:
        return shipped[str(name)]
    nearby = [str(other) for other in path.parent.glob("*.y*ml")]
    hint = suggestion(str(name), [*shipped, *nearby])
    raise UserError(
        f"{name} is neither a config file nor a shipped study. {hint}"
        f"The studies are {', '.join(shipped)}; `pinsweep init` writes a config for your own data."
    )


def read_document(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is over 1 MB, too large for a config. Data goes under `data.source`.")
    document = parse(content, str(path))
    if not isinstance(document, dict):
        raise UserError(f"{path} is not a config. It needs the keys `name`, `data` and `variants`.")
    return document


def parse(text: bytes | str, place: str) -> Any:
    try:
        return _unshared(yaml.load(text, _Loader), [MAX_VALUES])
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise UserError(f"{place}{where}: {error.problem}. {_remedy(error, text)}") from None
    except yaml.reader.ReaderError as error:
        raise UserError(
            f"{place} is not readable text at position {error.position} ({error.reason}). Save it as UTF-8."
        ) from None
    except (ValueError, KeyError, AttributeError, IndexError) as error:
        raise UserError(f"{place} has a value that does not fit its YAML tag: {error}.") from None
    except (RecursionError, OverflowError):
        raise UserError(f"{place} nests too deeply or has over {MAX_VALUES:,} values. Simplify it.") from None


def _remedy(error: yaml.MarkedYAMLError, text: bytes | str) -> str:
    if "'\\t'" in str(error.problem):
        return "Use spaces, not tabs."
    if "'`'" in str(error.problem):
        return "Remove the ``` lines of the Markdown that this was copied from."
    if "\N{NO-BREAK SPACE}".encode() in (text.encode() if isinstance(text, str) else text):
        return "The text has non-breaking spaces, as pasted from a web page. Replace them with plain ones."
    return "Check the indentation, colons and quotes there."


def _unshared(value: Any, allowance: list[int]) -> Any:
    """Copies what aliases share, so that setting a key changes one place."""
    allowance[0] -= 1
    if allowance[0] < 0:
        raise OverflowError
    if isinstance(value, dict):
        return {key: _unshared(item, allowance) for key, item in value.items()}
    return [_unshared(item, allowance) for item in value] if isinstance(value, list) else value


def parse_override(override: str, variants: list[str]) -> tuple[tuple[str, ...], Any]:
    key, equals, text = override.partition("=")
    key = key.strip()
    if not equals or not all(key.split(".")):
        raise UserError(f"--set {override}: write KEY=VALUE, such as --set train.epochs=5.")
    path = tuple(key.split("."))
    if path[0] == "variants" and len(path) > 2:
        # A variant's name may itself have dots.
        rest = key.removeprefix("variants.")
        name = max((name for name in variants if f"{rest}.".startswith(f"{name}.")), key=len, default=None)
        if name is None:
            raise UserError(
                f"--set {key}: there is no variant '{path[1]}'. {suggestion(path[1], variants)}"
                f"To add one, write --set 'variants.{path[1]}={{...}}'."
            )
        path = ("variants", name, *filter(None, rest.removeprefix(name).split(".")))
    return path, parse(text, f"--set {key}")
