"""The commands that read a file for the operator, or write one for others: check, convert and export."""

import sys
from argparse import Namespace
from collections import deque
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.formats import jsonl_lines
from hushtune.base.settings import parse_overrides
from hushtune.base.terminal import say, warn
from hushtune.operations.inspection import NOT_PRIVATE, Given
from hushtune.readers.layouts.mapping import Columns, checked_columns
from hushtune.readers.sources import Source, place_of


def check(arguments: Namespace) -> None:
    say(*_given(arguments).findings(arguments.user_column, arguments.prompts))


def convert(arguments: Namespace) -> None:
    given = _given(arguments)
    # A fault must show before any row does, or a part of the file would pass for all of it.
    held = list(given.records()) if _is_pipe(given.source) else None
    if held is None:
        deque(given.records(), maxlen=0)
    warn(NOT_PRIVATE)
    several = False
    for rows in given.records() if held is None else held:
        sys.stdout.writelines(jsonl_lines(rows))
        several |= len(rows) > 1
    if several:
        warn("Some records gave several pairs. To protect each record whole, run on the original file.")


def export(arguments: Namespace) -> None:
    from hushtune import api

    written = api.export(arguments.folder, formats=arguments.format, overrides=parse_overrides(arguments.set))
    say(*map(str, written))


def columns_in(arguments: Namespace) -> Columns | None:
    if unnamed := [text for text in arguments.column if "=" not in text]:
        raise BadInput(f"--column takes ROLE=NAME, not {unnamed[0]!r}.")
    return checked_columns(dict(text.split("=", 1) for text in arguments.column), "--column")


def _given(arguments: Namespace) -> Given:
    return Given.of(arguments.file, Path(), columns_in(arguments), arguments.as_prompts, arguments.encoding)


def _is_pipe(source: Source) -> bool:
    path = place_of(source)
    return isinstance(path, Path) and path.exists() and not (path.is_file() or path.is_dir())
