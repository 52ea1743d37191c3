"""What goes wrong with users' data, in words that they can act on."""

import difflib
import json
from collections.abc import Iterable
from typing import Any


class DataError(Exception):
    """Bad input. The message gives the place, the value and the remedy."""


class Unsettled(DataError):
    """Input that would be misread without certain settings, given by their dotted keys under `data`."""

    def __init__(self, problem: str, settings: dict[str, Any], otherwise: str = "") -> None:
        super().__init__(problem, settings, otherwise)
        self.problem, self.settings, self.otherwise = problem, settings, otherwise

    def __str__(self) -> str:
        return f"{self.problem} Set {assignments(self.settings)}. {self.otherwise}".strip()


class BadRow(Exception):
    """A fault at a zero-based position. Each caller that knows more about the place translates it."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(position, problem)
        self.position = position
        self.problem = problem


def shown(value: object) -> str:
    """A user's value, short and free of control characters."""
    text = str(value)
    return repr(text if len(text) <= 80 else text[:77] + "...")


def listed(names: Iterable[object], most: int = 20) -> str:
    texts = [shown(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def assignments(settings: dict[str, Any]) -> str:
    return ", and ".join(
        f"data.{key} to {json.dumps(to, ensure_ascii=False)}" for key, to in settings.items()
    )


def suggestion(name: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(choices), n=1)
    return f" Did you mean {shown(close[0])}?" if close else ""
