"""Printing in which text from users and models cannot move the cursor or colour the screen."""

import re
import sys
from collections.abc import Sequence
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def say(*lines: str) -> None:
    """Print lines on standard output, with control characters escaped."""
    _write(sys.stdout, lines)


def warn(*lines: str) -> None:
    """Print lines on standard error, with control characters escaped."""
    _write(sys.stderr, lines)


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return rows of cells as lines of text with aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _write(stream: TextIO, lines: Sequence[str]) -> None:
    """Print lines on a stream, escaping control characters and any that its encoding lacks."""
    encoding = stream.encoding or "utf-8"
    for line in lines:
        visible = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], line)
        print(visible.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
