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

AS_PROMPTS = option(
    "--as-prompts",
    is_flag=True,
    help="Read FILE as public prompts, as data.prompts is read, and not as pairs.",
)


@commands.command()
@argument("file")
@COLUMN
@ENCODING
@AS_PROMPTS
@option(
    "--user-column",
    metavar="NAME",
    help="The column of users. By default this workspace's data.user_column, or else user_id.",
)
@option(
    "--prompts",
    metavar="FILE",
    help="Public prompts to look for among FILE's. By default this workspace's data.prompts.",
)
def check(file: str, user_column: str | None, prompts: str | None, **reading: Any) -> None:
    """Show how a file is read, and what is in it (exact; do not share).

    FILE is a file, a folder, a quoted glob or hf://OWNER/NAME. In a workspace, its pipeline and settings say
    how to read it. The output is exact: share it only as you would the file.
    """
    from hushtune.operations.inspection import InspectedFile

    say(*InspectedFile.locate(file, Path(), **reading).describe(user_column, prompts))


@commands.command()
@argument("file")
@COLUMN
@ENCODING
@AS_PROMPTS
def convert(file: str, **reading: Any) -> None:
    """Print a file's preference pairs as JSON Lines (exact; do not share).

    FILE is a file, a folder, a quoted glob or hf://OWNER/NAME. The output is exact: share it only as you
    would the file.
    """
    from hushtune.base.formats import encode_jsonl_lines
    from hushtune.operations.inspection import DO_NOT_SHARE, InspectedFile

    records, several = InspectedFile.locate(file, Path(), **reading).read_checked_records(), False
    warn(DO_NOT_SHARE)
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
    help="What to write: reward, model, review (a blind sheet of replies for people to judge), or the pairs "
    "as trl, trl-conversational, openai or csv. Repeatable; by default those four.",
)
def export(folder: str, **options: Any) -> None:
    """Write the pairs, the reward, the merged model or a review sheet into a new folder, with a card.

    DIR is the folder to create. It also gets the privacy statement. It spends nothing.
    """
    say(*map(str, hushtune.export(folder, **options)))


@commands.command()
@argument("file")
@argument("folder", metavar="DIR")
@ENCODING
@option("--sites", type=int, required=True, help="The number of sites.")
@option(
    "--by",
    type=Choice(["iid", "label", "clustered"]),
    default="iid",
    help="How rows are dealt: iid at random, label with uneven shares of each label, or clustered by "
    "k-means.",
)
@option("--label", metavar="COLUMN", help="With --by label: the column that holds the label.")
@option(
    "--concentration",
    default=0.1,
    help="With --by label: the Dirichlet concentration. A lower one makes the sites differ more.",
)
@option("--user-column", metavar="NAME", help="The column of users, to keep each user's rows at one site.")
@option("--seed", default=0, help="The seed for the random choices.")
def split(file: str, folder: str, encoding: str | None, **options: Any) -> None:
    """Deal a table's rows out to made-up sites, for a study (no privacy).

    FILE is the table, and DIR gets a file of its real rows for each site. Use it on public data: a run on
    those files has no guarantee for the table that they came from.
    """
    from hushtune.pipelines.tables import splitting
    from hushtune.readers.sources import resolve_source

    files = splitting.split_table(resolve_source(file, encoding=encoding), Path(folder), **options)
    say(
        f"Wrote {len(files)} files in {folder}. DO NOT SHARE them: they hold the real rows.",
        "Use them for studies. A row's site depends on the other rows, so a run on them has no guarantee for "
        "the table that they came from.",
    )


@commands.command()
@argument("file")
@SET
@JSON
@ENCODING
def score(file: str, as_json: bool, **options: Any) -> None:
    """Measure how often the released rewards agree with labelled pairs (exact; do not share).

    FILE is a file, a folder, a quoted glob or hf://OWNER/NAME. It spends nothing and stores nothing. The
    output is exact: share it only as you would the file.
    """
    from hushtune.operations.inspection import DO_NOT_SHARE
    from hushtune.pipelines.preferences.report.summary import format_score

    scored = hushtune.score(file, **options)
    warn(DO_NOT_SHARE)
    print_result(scored, format_score(scored), as_json)


@commands.command()
@argument("file")
@JSON
@COLUMN
@ENCODING
@option("--public", is_flag=True, help="Declare that FILE is public. It is required.")
@option(
    "--user-column",
    metavar="NAME",
    help="The column of raters, to protect each rater. By default each record is protected.",
)
@option(
    "--group-column",
    metavar="NAME",
    help="Keep the rows with one value in this column in the same fold. By default those of one "
    "conversation.",
)
@option("--draws", default=3, help="How many times the noise is drawn for each figure.")
@option("--model", metavar="NAME", help="A reader or a sentence encoder, as in embed.model. By default auto.")
@option(
    "--plot", metavar="FILE", help="Where to save the plot: a png, svg or pdf file. By default benchmark.png."
)
def benchmark(file: str, plot: str | None, as_json: bool, **options: Any) -> None:
    """Compare epsilons, recipes and ablations by cross-validation, on public pairs only.

    FILE is a file, a folder, a quoted glob or hf://OWNER/NAME. The figures are exact and nothing is charged,
    so private data is refused.
    """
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
