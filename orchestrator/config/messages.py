"""Words Pydantic's findings as a place, a value and a remedy."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.config.nested import MISSING, Key, lookup

_EXPECTED = {
    "model_type": "a section of keys and values",
    "model_attributes_type": "a section of keys and values, such as {name: ...}",
    "dict_type": "a section of keys and values",
    "tuple_type": "a list, such as [1, 2]",
    "list_type": "a list, such as [1, 2]",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "int_from_float": "a whole number",
    "float_parsing": "a number (such as 0.5 or 5e-5)",
    "float_type": "a number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "text",
}


@dataclass(frozen=True)
class Problem:
    key: Key
    text: str
    """What follows the key in a sentence."""
    unknown: bool = False


class Invalid(Exception):
    def __init__(self, *problems: Problem) -> None:
        self.problems = problems


def validate(model: type[BaseModel], raw: Any, within: Key = ()) -> Any:
    """Gives an instance of `model`, or raises Invalid with keys that start with `within`."""
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        found: dict[Key, list[ErrorDetails]] = {}
        for detail in error.errors(include_url=False):
            found.setdefault(_key(detail, raw), []).append(detail)
        # A union reports each of its forms. The form that the user meant got furthest into the value.
        deepest = [key for key in found if not any(other[: len(key)] == key != other for other in found)]
        problems = [_word(model, raw, key, found[key]) for key in deepest]
        raise Invalid(*(Problem(within + each.key, each.text, each.unknown) for each in problems)) from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    close = get_close_matches(word.strip().lower(), list(choices), n=1)
    return f"Did you mean '{close[0]}'? " if close else ""


def kind_named(model: type[BaseModel], section: str, name: Any) -> Any:
    """The class that a section has under this `name`, or None."""
    return next((each for each in _sections(model, (section,)) if name in _names(each)), None)


def _key(detail: ErrorDetails, raw: Any) -> Key:
    """Pydantic's location, less the names of union members that it puts in between."""
    key: Key = ()
    for part in map(str, detail["loc"]):
        if lookup(raw, (*key, part)) is not MISSING:
            key = (*key, part)
    if detail["type"] == "missing":
        return (*key, str(detail["loc"][-1]))
    return (*key, "name") if detail["type"] == "union_tag_invalid" else key


def _word(model: type[BaseModel], raw: Any, key: Key, details: list[ErrorDetails]) -> Problem:
    first = details[0]
    if first["type"] == "extra_forbidden":
        # In a union, the part of the location before the key is the member's name.
        name = first["loc"][-2] if len(first["loc"]) > len(key) else None
        sections = _sections(model, key[:-1])
        named = [each for each in sections if name in _names(each)]
        known = list(dict.fromkeys(field for each in named or sections for field in each.model_fields))
        hint = suggestion(key[-1], known) or f"The keys here are {', '.join(known)}."
        owner = f" of '{name}'" if named else ""
        return Problem(key, f" is not a known key{owner}. {hint}".rstrip(), unknown=True)
    if first["type"] == "missing":
        return Problem(key, " is missing. Add it.")
    if refusal := next((each for each in details if each["type"] == "value_error"), None):
        return Problem(key, f": {refusal['ctx']['error']}")
    value = lookup(raw, key)
    # A list whose entries were all refused is also reported as too short.
    details = [each for each in details if each["type"] != "too_short"] or details
    expected = " or ".join(dict.fromkeys(map(_expected, details)))
    hint = suggestion(value, re.findall(r"'(\w+)'", expected)) if isinstance(value, str) else ""
    subject = "Each entry" if any(isinstance(part, int) for part in first["loc"]) else "It"
    return Problem(key, f" is {_shown(value)}. {hint or f'{subject} must be {expected}.'}".rstrip())


def _expected(detail: ErrorDetails) -> str:
    context = detail.get("ctx", {})
    match detail["type"]:
        case "union_tag_invalid":
            return f"one of {context['expected_tags']}"
        case "too_short":
            return f"of length {context['min_length']} or more"
        case "too_long":
            return f"of length {context['max_length']:,} or less"
        case "string_pattern_mismatch":
            return f"text of the form {context['pattern']}"
    return _EXPECTED.get(detail["type"]) or re.sub(r"^\w+ should (be )?", "", detail["msg"])


def _shown(value: Any) -> str:
    if value is None or value is MISSING:
        return "empty"
    text = re.sub(r"(?<=://)[^/\s]*@", "", repr(value))
    return text if len(text) <= 80 else text[:79] + "…"


def _sections(model: type[BaseModel], key: Key) -> list[type[BaseModel]]:
    """The classes that the section at `key` can have."""
    models = [model]
    for part in key:
        fields = [each.model_fields[part] for each in models if part in each.model_fields]
        models = [inner for field in fields for inner in _models(field.annotation)]
    return models


def _names(model: type[BaseModel]) -> tuple[str, ...]:
    return get_args(model.model_fields["name"].annotation) if "name" in model.model_fields else ()


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)
