"""The reference page of the commands, from the CLI's own parser."""

from collections.abc import Iterator

import click
from reference_text import format_docstring, format_line, format_table

from hushtune.cli.options import commands

INTRODUCTION = """\
# Commands

Most commands must be run inside a workspace. Every command takes `--help`, and `hushtune --version` prints
the version.
[Exit statuses and environment variables](environment.md) have a page of their own."""


def walk_commands(parent: click.Context) -> Iterator[click.Context]:
    """Yield the context of every visible command under a group, at any depth."""
    assert isinstance(parent.command, click.Group)
    for name, command in sorted(parent.command.commands.items()):
        if command.hidden:
            continue
        context = click.Context(command, parent, info_name=name)
        yield context
        if isinstance(command, click.Group):
            yield from walk_commands(context)


def format_option(option: click.Option, context: click.Context) -> list[str]:
    """Return an option's row: its spelling, its default and its meaning."""
    spelling = ", ".join([*option.opts, *option.secondary_opts])
    if not option.is_flag:
        spelling += f" {option.make_metavar(context)}"
    default = ""
    if option.required:
        default = "required"
    elif not option.is_flag and isinstance(option.default, str | int | float):
        default = f"`{option.default}`"
    return [f"`{spelling}`", default, format_line(option.help)]


def format_command(context: click.Context) -> str:
    """Return a command's section: its usage, its description and its options."""
    command, path = context.command, context.command_path
    usage = " ".join([path, *command.collect_usage_pieces(context)])
    blocks = [f"## {path}", f"```text\n{usage}\n```", format_docstring(command.help)]
    options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    if options:
        rows = [format_option(option, context) for option in options]
        blocks.append(format_table(["Option", "Default", "Meaning"], rows))
    return "\n\n".join(blocks)


def render_commands_page() -> str:
    """Return the text of docs/reference/commands.md."""
    contexts = list(walk_commands(click.Context(commands, info_name="hushtune")))
    summaries = [
        [
            f"[`{each.command_path.removeprefix('hushtune ')}`](#{each.command_path.replace(' ', '-')})",
            format_line(each.command.short_help),
        ]
        for each in contexts
        if not isinstance(each.command, click.Group)
    ]
    overview = format_table(["Command", "Does"], summaries)
    return "\n\n".join([INTRODUCTION, overview, *map(format_command, contexts)]) + "\n"
