"""Code that touches private data runs in here, so that its errors and logs stay in the vault."""

import errno
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from hushtune.base.errors import HushtuneError
from hushtune.base.terminal import warn
from hushtune.privacy.boundary.vault import account_folder
from hushtune.privacy.ledger.accounts import Account

T = TypeVar("T")

# Tokenizers log the lengths of what they are given, and the hub's client the names of shards.
_LIBRARY_LOGGERS = (
    *("transformers", "sentence_transformers", "torch", "opacus", "peft"),
    *("huggingface_hub", "httpx2", "ray", "numba"),
)


def run_guarded(account: Account, stage: str, work: Callable[[], T]) -> T:
    """Call `work`, with its logs sent to the vault and its errors replaced by ones that hold no data."""
    return run_guarded_in_folder(account_folder(account), stage, work)


def run_guarded_in_folder(folder: Path, stage: str, work: Callable[[], T]) -> T:
    """Call `work` as `run_guarded` does, with the private log in `folder`."""
    log_file = folder / "private.log"
    with _logging_to(log_file) as log:
        try:
            return work()
        except BaseException as error:
            # A panic in a Rust library is no Exception. Interrupts and cancellations must pass.
            if not (isinstance(error, Exception) or type(error).__name__ == "PanicException"):
                raise
            log.exception("The %s stage failed.", stage)
            safe = _make_safe_error(error, stage, log_file)
    # Raised out here so that it has no link to the original, which Prefect would store.
    raise safe


def tell_operator(account: Account, lines: Sequence[str]) -> None:
    """Write exact findings to the private log, and show them if this is a terminal."""
    with _logging_to(account_folder(account) / "private.log") as log:
        for line in lines:
            log.warning("%s", line)
            if sys.stderr.isatty():
                warn(f"  {line}")


def _make_safe_error(error: BaseException, stage: str, log_file: Path) -> HushtuneError:
    """Return an error that says nothing of the data, to raise in place of this one."""
    if isinstance(error, HushtuneError):
        return error.for_logs()
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return HushtuneError(
            f"The disk is full, so the {stage} stage stopped. Free some space and run again."
        )
    return HushtuneError(f"The {stage} stage failed. The details may be private, so they are in {log_file}")


class _QuietFileHandler(logging.FileHandler):
    """A log file whose own failures print nothing."""

    def handleError(self, record: logging.LogRecord) -> None:
        """Drop the record. The default prints it on standard error when the disk is full."""

    def close(self) -> None:
        """Close the file, even on a full disk."""
        try:
            super().close()
        except OSError:
            return


@contextmanager
def _logging_to(log_file: Path) -> Iterator[logging.Logger]:
    """Send warnings and libraries' logs to the private log file, and yield a logger that writes there."""
    log_file.parent.mkdir(parents=True, exist_ok=True)
    handler = _QuietFileHandler(log_file, encoding="utf-8", errors="backslashreplace", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(message)s"))
    log = logging.Logger("hushtune.private")
    log.addHandler(handler)
    before = [(lib, lib.handlers, lib.propagate) for lib in map(logging.getLogger, _LIBRARY_LOGGERS)]
    for library, _, _ in before:
        library.handlers, library.propagate = [handler], False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: log.warning("%s", message)
            yield log
    finally:
        for library, handlers, propagate in before:
            library.handlers, library.propagate = handlers, propagate
        handler.close()
