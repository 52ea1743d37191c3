"""Writes the config reference and the JSON Schema: `python -m orchestrator.config.reference docs`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from orchestrator.config.schema import SweepFile
from orchestrator.config.space import Grid, Range
from orchestrator.training.settings import TrialSettings

MARKER = "<!-- The rest is written by `python -m orchestrator.config.reference docs`. -->"

Schema = dict[str, Any]


def generated_files(docs: Path) -> dict[Path, str]:
    page = docs / "config.md"
    introduction = page.read_text(encoding="utf-8").partition(MARKER)[0]
    return {
        page: f"{introduction}{MARKER}\n\n{reference()}",
        docs / "config.schema.json": json.dumps(editor_schema(), ensure_ascii=False) + "\n",
    }


def editor_schema() -> Schema:
    """The schema of a file as it is written: a variant's sections are partial, and may be searched."""
    file = _definitions(SweepFile)
    searched = _definitions(Grid, Range)
    settings = _definitions(TrialSettings)
    for section in settings.values():
        section.pop("required", None)
        section["properties"] = {key: _searchable(field) for key, field in section["properties"].items()}
    root = file.pop("SweepFile")
    variant = {"anyOf": [{"$ref": "#/$defs/TrialSettings"}, {"type": "null"}]}
    root["properties"]["defaults"] |= variant
    root["properties"]["variants"]["additionalProperties"] = variant
    definitions: Schema = file | settings | searched | {"JsonValue": {}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}


def _definitions(*models: type[BaseModel]) -> dict[str, Schema]:
    definitions = models_json_schema([(model, "validation") for model in models])[1]["$defs"]
    definitions.pop("JsonValue", None)
    for section in definitions.values():
        for key, field in section["properties"].items():
            # A section without a `name` fits several members, which `oneOf` would refuse.
            kept = {
                "anyOf" if word == "oneOf" else word: field[word]
                for word in field.keys() - {"title", "discriminator"}
            }
            section["properties"][key] = dict(sorted(kept.items()))
    return definitions


def _searchable(field: Schema) -> Schema:
    notes: Schema = {word: field.pop(word) for word in ("description", "default") if word in field}
    return {**notes, "anyOf": [field, {"$ref": "#/$defs/Grid"}, {"$ref": "#/$defs/Range"}]}


def reference() -> str:
    definitions = _definitions(SweepFile, TrialSettings)
    blocks = list(_sections("", definitions["SweepFile"], definitions))
    for key, field in definitions["TrialSettings"]["properties"].items():
        blocks += _members(key, field, definitions)
    return "\n\n".join(blocks) + "\n"


def _members(key: str, field: Schema, definitions: dict[str, Schema]) -> Iterator[str]:
    """A key's sections. Keys that several of its choices have in the same form are listed once."""
    members = [definitions[name] for name in _referenced(field) if name in definitions]
    if len(members) == 1:
        yield from _sections(key, members[0], definitions)
    elif members:
        fields = [item for member in members for item in member["properties"].items()]
        common = {
            name: each for name, each in fields if fields.count((name, each)) > max(len(members) / 2, 1)
        }
        yield from _sections(key, {"properties": common, "description": "The choices follow."}, definitions)
        for member in members:
            own = {name: each for name, each in member["properties"].items() if common.get(name) != each}
            names = _kind(own.pop("name")).replace("`", "")
            shared = [f"`{name}`" for name in common if name in member["properties"] and name not in own]
            also = f"It has the common keys{'' if len(shared) == len(common) else ' ' + ', '.join(shared)}."
            description = f"{member.get('description', '')} {also if shared else ''}"
            yield from _sections(
                key, member | {"properties": own, "description": description}, definitions, names
            )


def _sections(key: str, section: Schema, definitions: dict[str, Schema], choice: str = "") -> Iterator[str]:
    yield f"### {key}: {choice}" if choice else f"## {key or 'Top level'}"
    if description := " ".join(section.get("description", "").split()):
        yield description
    rows = [
        f"| `{name}` | {_kind(field)} | {_default(name, section)} | {_meaning(field)} |"
        for name, field in section["properties"].items()
    ]
    if rows:
        yield "\n".join(["| Key | Value | Default | Meaning |", "|---|---|---|---|", *rows])
    for name, field in section["properties"].items():
        yield from _members(f"{key}.{name}".lstrip("."), field, definitions)


def _referenced(field: Any) -> list[str]:
    if not isinstance(field, dict):
        return []
    if "$ref" in field:
        return [field["$ref"].rpartition("/")[2]]
    inner = [*field.get("anyOf", []), *field.get("oneOf", []), field.get("additionalProperties")]
    return [name for each in inner for name in _referenced(each)]


def _kind(field: Schema) -> str:
    if options := field.get("anyOf"):
        return " or ".join(dict.fromkeys(_kind(each) for each in options if each.get("type") != "null"))
    if "const" in field or "enum" in field:
        return ", ".join(f"`{_yaml(value)}`" for value in field.get("enum", [field.get("const")]))
    if field.get("type") == "array":
        return f"list of {_kind(field['items'])}"
    signs = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
    limits = ", ".join(f"{sign} {field[word]:,}" for word, sign in signs.items() if word in field)
    words = {"string": "text", "boolean": "`true`, `false`", "object": "mapping", None: "section"}
    return f"{words.get(field.get('type')) or field['type']} {limits}".strip()


def _meaning(field: Schema) -> str:
    return field.get("description", "").replace("|", r"\|")


def _default(name: str, section: Schema) -> str:
    if name in section.get("required", ()):
        return "required"
    default = section["properties"][name].get("default")
    return "" if default is None or isinstance(default, dict) else f"`{_yaml(default)}`"


def _yaml(value: Any) -> str:
    return json.dumps(value).replace('"', "")


if __name__ == "__main__":
    for path, content in generated_files(Path(sys.argv[1])).items():
        path.write_text(content, encoding="utf-8")
