"""Child processes that end when their parent does, and checks of network addresses."""

import ctypes
import ipaddress
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

_PR_SET_PDEATHSIG = 1


@contextmanager
def start_child(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """Start a child process that is stopped when the `with` block ends.

    On Linux it also stops after `kill -9` of this process, so that a rerun does not find it still at work.
    """
    tie_to_parent = None
    if sys.platform == "linux":
        tie_to_parent = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGTERM)
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=tie_to_parent, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


def find_free_port() -> int:
    """Return a TCP port on the loopback address that nothing is using."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(host: str, port: int) -> bool:
    """Tell whether a TCP connection to this address succeeds within five seconds."""
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True


def is_loopback(host: str) -> bool:
    """Tell whether a host is `localhost` or a loopback IP address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
