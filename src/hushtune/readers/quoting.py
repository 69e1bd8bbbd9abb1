"""Finding where each row of CSV text ends. Unlike `csv.reader`, this needs no limit on a cell's size."""

import re
from collections import deque
from collections.abc import Iterator
from functools import cache

# Around these, files are often written with a space, as in `a, "b"`.
PADDED_SEPARATORS = ",;|"


class RowLines:
    """A reader that groups CSV lines into rows by their quotes. Wrongly grouped lines can be put back."""

    def __init__(self, lines: Iterator[str], separator: str, lines_before: int) -> None:
        self._lines, self._pattern = lines, _compile_line_pattern(separator)
        self._returned: deque[str] = deque()
        self.next_number = lines_before + 1

    def take_row(self) -> tuple[list[str], bool]:
        """Return the next row's lines, and whether its quotes are in order. At the end there are no lines."""
        taken: list[str] = []
        while line := self._take_line():
            is_in_quotes = bool(taken)
            taken.append(line)
            if '"' not in line:
                if is_in_quotes:
                    continue
                return taken, True
            match = self._pattern.fullmatch(f'"{line}' if is_in_quotes else line)
            if match is None or match["open"] is None:
                return taken, match is not None
        return taken, False

    def put_back(self, lines: list[str]) -> None:
        """Return lines to the input, so that they are read again next."""
        self._returned.extendleft(reversed(lines))
        self.next_number -= len(lines)

    def _take_line(self) -> str:
        """Return the next line, or "" at the end. Lines that were put back come first."""
        line = self._returned.popleft() if self._returned else next(self._lines, "")
        if line:
            self.next_number += 1
        return line


@cache
def _compile_line_pattern(separator: str) -> re.Pattern[str]:
    """Return a pattern for a line that `csv.reader` accepts. Its group `open` is a cell left open."""
    padding = " *+" if separator in PADDED_SEPARATORS else ""
    separator = re.escape(separator)
    opened = rf'{padding}"(?:[^"]++|"")*+'
    cell = rf'(?:{opened}"|(?!{padding}")[^{separator}\n]*+)'
    return re.compile(rf"(?:{cell}{separator})*+(?:(?P<open>{opened})|{cell}\n?)")
