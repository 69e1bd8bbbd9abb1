"""The top command, and the options that several commands share."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import click
from click import option

from hushtune.base.errors import BadInput
from hushtune.base.terminal import say


class Group(click.Group):
    """A group of commands that gives a one-line error when none is named, as for any other wrong use."""

    group_class = type

    def __init__(self, **options: Any) -> None:
        super().__init__(no_args_is_help=False, **options)

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        """Add a command, with the whole first line of its help as its summary."""
        # Otherwise click cuts each summary off at the end of its line.
        cmd.short_help = (cmd.help or "").partition("\n")[0]
        super().add_command(cmd, name)


@click.group(
    cls=Group,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
    epilog="Exit status: 0 done, 1 failed, 2 bad input or settings, 3 refused by the ledger or preflight.",
)
@click.version_option(package_name="hushtune", message="%(prog)s %(version)s")
def commands() -> None:
    """Spend a differential-privacy budget once; get synthetic data to reuse for ever."""


def _parse_overrides(context: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    """Turn the values of --set into overrides, by key."""
    from hushtune.base.settings import parse_overrides

    return parse_overrides(given)


def _parse_columns(context: click.Context, option: click.Parameter, given: Sequence[str]) -> object:
    """Turn the values of --column into a mapping from roles to the names of columns."""
    from hushtune.readers.layouts.mapping import validate_columns

    if unnamed := [text for text in given if "=" not in text]:
        raise BadInput(f"--column takes ROLE=NAME, not {unnamed[0]!r}.")
    return validate_columns(dict(text.split("=", 1) for text in given), "--column")


SET = option(
    "--set",
    "overrides",
    multiple=True,
    callback=_parse_overrides,
    metavar="KEY=VALUE",
    help="Override a key of params.yaml for this command, such as privacy.epsilon=1. Repeatable.",
)
COLUMN = option(
    "--column",
    "columns",
    multiple=True,
    callback=_parse_columns,
    metavar="ROLE=NAME",
    help="Name the column that holds a role, such as prompt=question, as data.columns does. Repeatable.",
)
ENCODING = option(
    "--encoding",
    metavar="NAME",
    help="The encoding of FILE, if it is text that is not UTF-8, such as cp1252.",
)
JSON = option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def print_result(value: object, lines: Iterable[str], as_json: bool) -> None:
    """Print a command's result: `value` as JSON if --json was given, and else `lines`."""
    if as_json:
        print(json.dumps(value, default=asdict, indent=2))
    else:
        say(*lines)
