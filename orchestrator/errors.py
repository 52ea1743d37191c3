"""Errors that the user can mend, which end a command with a message and no traceback."""


class UserError(Exception):
    """Bad config, input or set-up. The message gives the place, the value and the remedy."""
