"""The errors that users see. Each message is one clear sentence."""


class OopError(Exception):
    """An error that the user can put right. The command line prints its message and exits with status 1."""


class UsageError(OopError, ValueError):
    """A wrong argument or option; the command line exits with status 2."""
