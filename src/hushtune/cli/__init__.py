"""The `hushtune` command, and its exit status. No module here imports anything slow, so --help is instant."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence

import click

from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.terminal import warn
from hushtune.cli import audit, budget, datastore, files, running, using, vault  # noqa: F401 (add commands)
from hushtune.cli.options import commands


def program() -> int:
    """Run the `hushtune` command as a process of its own, and return its exit status.

    It tunes the garbage collector. Importing torch makes a million objects that never die, and searching them
    again and again, and once more at the end, takes a fifth of a short stage's time.
    """
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, print any error as one line, and return the exit status."""
    try:
        if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
            raise BadInput("hushtune calls accelerate launch itself. Run it alone, and set compute.devices.")
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *where, **more: warn(
                f"Warning: {' '.join(str(text).split())}"
            )
            with commands.make_context("hushtune", list(sys.argv[1:] if argv is None else argv)) as context:
                commands.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "hushtune"
        warn(f"hushtune: {' '.join(error.format_message().split())} See: {command} --help")
        return BadInput.exit_status
    except HushtuneError as error:
        warn(f"hushtune: {error}")
        return error.exit_status
    except KeyboardInterrupt:
        warn("hushtune: interrupted. What was paid for stays paid for, and the next run goes on from here.")
        return 130
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again on its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        warn(f"hushtune: {error}")
        return 1
    return 0
