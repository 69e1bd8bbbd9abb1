"""The `hushtune` command, and its exit status."""

import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence

from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.terminal import warn
from hushtune.cli.arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parser().parse_args(argv)
        if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
            raise BadInput("hushtune calls accelerate launch itself. Run it alone, and set compute.devices.")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: warn(
                f"Warning: {' '.join(str(message).split())}"
            )
            pkgutil.resolve_name(f"hushtune.{arguments.handler}")(arguments)
        sys.stdout.flush()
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
