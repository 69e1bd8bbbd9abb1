"""A temporary workspace and vault, in which the real commands run.

It changes the folder, the environment and the standard streams of the whole process while a command runs.
"""

import csv
import io
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from hushtune.base.errors import HushtuneError
from hushtune.base.files import Json, remove
from hushtune.operations.audit.models import save_model
from hushtune.privacy.ledger.accounts import Budget, find_account

NAME = "audit"
"""Of the made-up data set."""
FEW_UNITS = ("--allow", "too-few-units", "--reason", "The audit runs on few units, to be quick.")

Main = Callable[[Sequence[str]], int]
"""The command line: from the arguments to the exit status."""


class CommandResult(NamedTuple):
    """A command's exit status, and what it printed."""

    status: int
    stdout: str
    stderr: str


class Sandbox:
    """A temporary workspace and vault, in which commands run in this process."""

    def __init__(self, folder: Path, main: Main) -> None:
        self._folder, self._main = folder.resolve(), main
        # Every run has the same paths, since messages name them.
        self._live = self._folder / "live"
        self.workspace, self._vault = self._live / "workspace", self._live / "vault"

    def clear(self, models: Iterable[str]) -> None:
        """Starts afresh with no vault, and with these models in the workspace."""
        remove(self._live)
        self.workspace.mkdir(parents=True)
        for name in models:
            built = self._folder / "models" / name
            if not built.exists():
                with _capture_stream("stderr", 2, io.StringIO()):
                    save_model(name, built)
            shutil.copytree(built, self.workspace / name)

    def save(self) -> Path:
        """Copies the workspace and the vault, for `restore`."""
        copy = Path(tempfile.mkdtemp(dir=self._folder))
        shutil.copytree(self._live, copy, dirs_exist_ok=True)
        return copy

    def restore(self, copy: Path) -> None:
        """Put back the workspace and the vault that `save` copied."""
        remove(self._live)
        shutil.copytree(copy, self._live)

    def write(self, files: Mapping[str, str]) -> None:
        """Write text files into the workspace."""
        for name, text in files.items():
            path = self.workspace / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")

    def run(self, arguments: Sequence[str]) -> CommandResult:
        """Run a hushtune command in the workspace, and return its status and output."""
        stdout, stderr = io.StringIO(), io.StringIO()
        with (
            chdir(self.workspace),
            patch.dict(os.environ, HUSHTUNE_HOME=str(self._vault)),
            _capture_stream("stdout", 1, stdout),
            _capture_stream("stderr", 2, stderr),
        ):
            status = self._main(arguments)
        return CommandResult(status, stdout.getvalue(), stderr.getvalue())

    def failure(self, subject: str, arguments: Sequence[str], printed: CommandResult) -> HushtuneError:
        """Returns the error for a command that had to work. It quotes the log, since the vault will go."""
        logs = [path.read_text("utf-8") for path in self._vault.rglob("private.log")]
        last_lines = [line for log in logs for line in log.splitlines()[-1:]]
        said = " ".join(" ".join([printed.stderr, *last_lines]).split())
        return HushtuneError(f"The audit cannot run `hushtune {' '.join(arguments)}` for {subject}. {said}")

    def budget(self) -> Budget:
        """Return the made-up data set's budget as it is now."""
        account = find_account(self._vault / "ledger.sqlite", NAME)
        assert account is not None
        return account.budget()


def open_budget_command(unit: str) -> tuple[str, ...]:
    """Returns the command that opens a budget with room for all of the audit's runs."""
    return "budget", "open", NAME, "--epsilon", "100", "--delta", "1e-4", "--unit", unit


def format_rows(name: str, rows: Sequence[Json]) -> str:
    """Returns the rows as CSV or as JSON Lines, going by the file's name."""
    if not name.endswith(".csv"):
        return "".join(f"{json.dumps(row)}\n" for row in rows)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@contextmanager
def _capture_stream(name: str, descriptor: int, into: io.StringIO) -> Iterator[None]:
    """Collect a standard stream by its descriptor, with what libraries and child processes write to it."""
    getattr(sys, name).flush()
    original = os.dup(descriptor)
    # A library may keep this stream for its logger, so it is never closed.
    stream = open(descriptor, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    redirect = redirect_stdout if name == "stdout" else redirect_stderr
    with tempfile.TemporaryFile() as file, redirect(stream):
        os.dup2(file.fileno(), descriptor)
        try:
            yield
        finally:
            stream.flush()
            os.dup2(original, descriptor)
            os.close(original)
            file.seek(0)
            into.write(file.read().decode(errors="replace"))
