"""Errors meant for the user: each holds one clear sentence."""


class OopError(Exception):
    """Something the user can put right, told without a traceback."""


class UsageError(OopError, ValueError):
    """A wrong argument or option; the command line exits with status 2."""
