"""What goes wrong with users' data, in words that they can act on."""

import difflib
from collections.abc import Iterable


class DataError(Exception):
    """Bad input. The message gives the place, the value and the remedy."""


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


def suggestion(name: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(choices), n=1)
    return f" Did you mean {shown(close[0])}?" if close else ""
