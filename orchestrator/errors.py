"""Errors that the user can mend, which end a command with a message and no traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from data_pipeline.errors import DataError
from orchestrator.credentials import redact


class UserError(Exception):
    """Bad config, input or set-up. The message gives the place, the value and the remedy."""


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except (UserError, DataError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}."
        print(redact(message), file=sys.stderr)
        sys.exit(2)
