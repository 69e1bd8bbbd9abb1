"""The errors that hushtune raises on purpose. Each message is one line, and is safe to log."""


class HushtuneError(Exception):
    """The base of hushtune's errors, raised itself for a failure that is neither bad input nor a refusal."""

    exit_status = 1

    def for_logs(self) -> "HushtuneError":
        """Return a copy of the error with no traceback, and with nothing in it from a private file."""
        return type(self)(str(self))


class BadInput(HushtuneError):
    """A setting or a file is wrong. Nothing was spent on account of it."""

    exit_status = 2


class Refused(HushtuneError):
    """The ledger or the preflight does not allow this. The message names the command that would help."""

    exit_status = 3
