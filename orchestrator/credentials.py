"""Keeps credentials out of what is shown, logged or shared."""

import os
import re
from typing import Any
from urllib.parse import unquote, urlsplit

from data_pipeline.sources.locations import without_logins

HIDDEN = "***"

_SECRET_NAME = re.compile(
    r"(?:^|[_.-])(?:password|passwd|secret|token|credentials?|(?:api|access|account|private)_?key)(?:$|_key|_id|_access)",
    re.IGNORECASE,
)
# Hiding a shorter value would blank out ordinary words and numbers.
_SHORTEST = 6


def redact(text: str) -> str:
    """Hide the logins and queries of addresses, and the values of this process's secret variables."""
    text = without_logins(text, HIDDEN)
    for secret in _secrets():
        text = text.replace(secret, HIDDEN)
    return text


def without_secrets(settings: dict[str, Any]) -> dict[str, Any]:
    """Hide the text under keys such as `api_key`, and the logins of addresses, at any depth."""
    return {key: _clean(key, value) for key, value in settings.items()}


def _clean(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return without_secrets(value)
    if isinstance(value, list):
        return [_clean(key, each) for each in value]
    if isinstance(value, str):
        if _SECRET_NAME.search(key):
            return HIDDEN
        return redact(value) if "://" in value else value
    return value


def _secrets() -> list[str]:
    values = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    try:
        password = urlsplit(os.environ.get("MLFLOW_TRACKING_URI", "")).password or ""
    except ValueError:
        password = ""
    values += [password, unquote(password)]
    return sorted((value for value in values if len(value) >= _SHORTEST), key=len, reverse=True)
