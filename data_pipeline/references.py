"""Secrets by reference: a config says `${env:NAME}`, and only the code that needs the value is given it."""

import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

REFERENCE = re.compile(r"\$\{env:(\w+)\}")
SHORTEST = 4
"""Hiding a shorter value would blank out ordinary words and numbers."""

_named: set[str] = set()
"""The variables that a config of this process has named."""


class Unset(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(f"the environment variable {name} is not set. Set it, and run the command again.")


def names_in(value: Any) -> set[str]:
    """The variables that the texts within `value` name."""
    found: set[str] = set()
    _each_text(value, lambda text: found.update(REFERENCE.findall(text)))
    _named.update(found)
    return found


def revealed(value: Any) -> Any:
    """A copy with the variables' values in place. One that stands in the login of a URL is quoted."""

    def fill(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise Unset(match[1])
        in_login = re.search(r"://[^/@]*$", match.string[: match.start()]) and re.match(
            r"[^/]*@", match.string[match.end() :]
        )
        return quote(os.environ[match[1]], safe="") if in_login else os.environ[match[1]]

    names_in(value)
    return _each_text(value, lambda text: REFERENCE.sub(fill, text))


def concealed(text: str) -> str:
    """With each value that `revealed` can have given replaced by its reference."""
    values = {name: value for name in _named if len(value := os.environ.get(name, "")) >= SHORTEST}
    for name in sorted(values, key=lambda name: -len(values[name])):
        for form in dict.fromkeys([values[name], quote(values[name], safe=""), repr(values[name])[1:-1]]):
            text = text.replace(form, f"${{env:{name}}}")
    return text


def _each_text(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
