"""Child processes that end when their parent does."""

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
    """Even after `kill -9` of this process, so that a rerun does not find the old children at work."""
    bind = (
        partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGTERM)
        if sys.platform == "linux"
        else None
    )
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=bind, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
