"""The error for bad input."""


class InputError(ValueError):
    """The data or the arguments cannot be used. The message says why, and what to change."""
