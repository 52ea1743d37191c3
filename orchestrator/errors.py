"""Errors that the user can mend."""


class UserError(Exception):
    """Bad config, input or set-up. The message gives the place, the value and the remedy."""
