"""Keeps credentials out of what is shown, logged or shared."""

import os
import re
from urllib.parse import unquote, urlsplit

from data_pipeline.sources.locations import without_logins

HIDDEN = "***"

_SECRET_NAME = re.compile(
    r"(?:^|[_.-])(?:password|passwd|secret|token|credentials?|(?:api|access|account|private)_?key)(?:$|_key|_id|_access)",
    re.IGNORECASE,
)
"""Of variables that libraries read by themselves, and may quote. No key of a config is judged by its name."""
# Hiding a shorter value would blank out ordinary words and numbers.
_SHORTEST = 6


def redact(text: str) -> str:
    """For messages: hide the logins and queries of addresses, and the values of secret variables."""
    text = without_logins(text, HIDDEN)
    for secret in _secrets():
        text = text.replace(secret, HIDDEN)
    return text


def _secrets() -> list[str]:
    values = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    try:
        password = urlsplit(os.environ.get("MLFLOW_TRACKING_URI", "")).password or ""
    except ValueError:
        password = ""
    values += [password, unquote(password)]
    return sorted((value for value in values if len(value) >= _SHORTEST), key=len, reverse=True)
