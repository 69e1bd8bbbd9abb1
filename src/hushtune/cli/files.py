"""The commands that read a file for the operator, or write one for others."""

import sys
from pathlib import Path
from typing import Any

from click import Choice, argument, option

import hushtune
from hushtune.base import extras
from hushtune.base.errors import BadInput
from hushtune.base.terminal import say, warn
from hushtune.cli.options import COLUMN, ENCODING, JSON, SET, commands, print_result

AS_PROMPTS = option("--as-prompts", is_flag=True, help="Read it as data.prompts is read.")


@commands.command()
@argument("file")
@COLUMN
@ENCODING
@AS_PROMPTS
@option("--user-column", metavar="NAME", help="By default this workspace's, or else user_id.")
@option("--prompts", metavar="FILE", help="Public prompts to compare; by default this workspace's.")
def check(file: str, user_column: str | None, prompts: str | None, **reading: Any) -> None:
    """Show how a file is read (not private).

    FILE is a file, a folder, a quoted glob or hf://OWNER/NAME.
    """
    from hushtune.operations.inspection import InspectedFile

    say(*InspectedFile.of(file, Path(), **reading).findings(user_column, prompts))


@commands.command()
@argument("file")
@COLUMN
@ENCODING
@AS_PROMPTS
def convert(file: str, **reading: Any) -> None:
    """Print a file's pairs as JSONL (not private)."""
    from hushtune.base.formats import encode_jsonl_lines
    from hushtune.operations.inspection import NOT_PRIVATE, InspectedFile

    records, several = InspectedFile.of(file, Path(), **reading).read_checked_records(), False
    warn(NOT_PRIVATE)
    for rows in records:
        sys.stdout.writelines(encode_jsonl_lines(rows))
        several |= len(rows) > 1
    if several:
        warn("Some records gave several pairs. To protect each record whole, run on the original file.")


@commands.command()
@argument("folder", metavar="DIR")
@SET
@option(
    "--format",
    "formats",
    multiple=True,
    help="reward or model; for the pairs, trl, trl-conversational, openai or csv (default: those four).",
)
def export(folder: str, **options: Any) -> None:
    """Write the pairs, the reward or the merged model into a new folder, with a card."""
    say(*map(str, hushtune.export(folder, **options)))


@commands.command()
@argument("file")
@argument("folder", metavar="DIR")
@ENCODING
@option("--sites", type=int, required=True, help="How many. DIR gets a file for each.")
@option("--by", type=Choice(["iid", "label", "clustered"]), default="iid")
@option("--label", metavar="COLUMN", help="For --by label.")
@option("--concentration", default=0.1, help="For --by label. Lower skews more.")
@option("--user-column", metavar="NAME", help="Keep each user's rows at one site.")
@option("--seed", default=0)
def split(file: str, folder: str, encoding: str | None, **options: Any) -> None:
    """Deal a table's rows out to made-up sites, for a study (not private)."""
    from hushtune.pipelines.tables import splitting
    from hushtune.readers.sources import resolve_source

    files = splitting.split_table(resolve_source(file, encoding=encoding), Path(folder), **options)
    say(
        f"Wrote {len(files)} files in {folder}. They are NOT PRIVATE: they hold the real rows.",
        "Use them for studies. A row's site depends on the other rows, so a run on them has no guarantee for "
        "the table that they came from.",
    )


@commands.command()
@argument("file")
@SET
@JSON
@ENCODING
def score(file: str, as_json: bool, **options: Any) -> None:
    """Score the released rewards against labelled pairs (not private)."""
    from hushtune.operations.inspection import NOT_PRIVATE
    from hushtune.pipelines.preferences.report.summary import format_score

    scored = hushtune.score(file, **options)
    warn(NOT_PRIVATE)
    print_result(scored, format_score(scored), as_json)


@commands.command()
@argument("file")
@JSON
@COLUMN
@ENCODING
@option("--public", is_flag=True, help="Required: declare that FILE is public.")
@option("--user-column", metavar="NAME", help="Protect these raters; by default each record.")
@option("--group-column", metavar="NAME", help="Split by it; by default by conversation.")
@option("--draws", default=3, help="Of the noise.")
@option("--model", metavar="NAME", help="The embedder; by default all-MiniLM-L6-v2.")
@option("--plot", metavar="FILE", help="A png, svg or pdf; by default benchmark.png.")
def benchmark(file: str, plot: str | None, as_json: bool, **options: Any) -> None:
    """Compare epsilons, recipes and ablations, on public pairs (not private)."""
    from hushtune.pipelines.preferences.benchmark import output

    path = Path(plot or "benchmark.png").resolve()
    if path.suffix not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        raise BadInput("--plot takes a png, svg or pdf file, in a folder that exists.")
    if any(folder.name == "out" and (folder.parent / "params.yaml").exists() for folder in path.parents):
        raise BadInput("--plot lies under out/, where everything is private by a stated epsilon.")
    if plot:
        extras.require("plot", "--plot")
    points, can_plot = hushtune.benchmark(file, **options), extras.is_installed("plot")
    print_result(
        points,
        [
            *output.format_points(points),
            f"Plot: {path}" if can_plot else extras.format_install_hint("plot", "The plot"),
        ],
        as_json,
    )
    if can_plot:
        output.save_plot(points, path)
