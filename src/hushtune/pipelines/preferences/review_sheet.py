"""The blind sheet on which people compare the tuned model with its base, and the verdicts that come back.

A row's id and the side that each model is on follow from its texts. So no key has to be kept, and a verdict
counts only for the very replies that the reviewer saw.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import mean
from typing import NamedTuple

from hushtune.base.files import Json, hash_json
from hushtune.pipelines.preferences.agreement import compute_wilson_interval
from hushtune.readers.cells import find_column, get_value
from hushtune.readers.faults import BadRow, UnreadableFile
from hushtune.readers.flat_records import match_header
from hushtune.readers.layouts.exports import format_csv
from hushtune.readers.layouts.records import guard_row, read_nonblank_rows
from hushtune.readers.layouts.roles import SIDE_BY_SIDE, Layout, ReplyColumns
from hushtune.readers.layouts.verdicts import score_by_winner
from hushtune.readers.sources import Source

FILE = "review.csv"
_COLUMNS = ("id", "prompt", "reply_a", "reply_b", "better")


class _Comparison(NamedTuple):
    """One row of the sheet."""

    id: str
    prompt: str
    replies: tuple[str, str]
    is_tuned_first: bool


def format_sheet(contest: Sequence[Json]) -> str:
    """Return the sheet as CSV text, from rows with a `prompt` and the `aligned` and `base` replies."""
    return format_csv(_COLUMNS, ([row.id, row.prompt, *row.replies, ""] for row in _shuffle(contest)))


def read_reviews(source: Source) -> list[Json]:
    """Read filled-in sheets, and return each verdict's `id` and the points of `reply_a`: 1, 0 or a half.

    Raises:
        UnreadableFile: If a row lacks a column or has an unclear verdict, or no row has a verdict.
    """
    reviews = []
    for place, row in read_nonblank_rows(source, match_header("better"), lambda file, kind: None):
        with guard_row(source, place, row):
            reviews += _parse_review(row)
    if not reviews:
        raise UnreadableFile(source, "no row has a verdict. Write A, B or tie in the column 'better'")
    return reviews


def tally_reviews(reviews: Sequence[Json], contest: Sequence[Json]) -> Json:
    """Return the tuned model's win rate by the reviewers, and how many verdicts were on other replies.

    Several verdicts on one prompt are averaged, since they are not independent.
    """
    comparisons, points = {row.id: row for row in _shuffle(contest)}, defaultdict(list)
    current = [review for review in reviews if review["id"] in comparisons]
    for review in current:
        is_tuned_first = comparisons[review["id"]].is_tuned_first
        points[review["id"]].append(review["reply_a"] if is_tuned_first else 1 - review["reply_a"])
    rate = mean(map(mean, points.values())) if points else None
    return {
        "prompts": len(points),
        "verdicts": len(current),
        "outdated_verdicts": len(reviews) - len(current),
        "win_rate": rate,
        "interval": None if rate is None else compute_wilson_interval(rate, len(points)),
    }


def _shuffle(contest: Sequence[Json]) -> list[_Comparison]:
    """Return the prompts whose two replies differ, with their order and their sides drawn by a hash."""
    comparisons = []
    for row in (row for row in contest if row["aligned"] != row["base"]):
        digest = hash_json([row["prompt"], row["aligned"], row["base"]])
        is_tuned_first = int(digest[-1], 16) % 2 == 0
        replies = (row["aligned"], row["base"]) if is_tuned_first else (row["base"], row["aligned"])
        # The letter keeps a spreadsheet from reading the id as a number.
        comparisons.append(_Comparison(f"r{digest[:12]}", row["prompt"], replies, is_tuned_first))
    return sorted(comparisons)


def _parse_review(row: Json) -> list[Json]:
    """Return a row's verdict, or nothing if the reviewer skipped it."""
    identifier, better = find_column(row, "id"), find_column(row, "better")
    if not (identifier and better):
        raise BadRow("a row lacks the column 'id' or 'better', which export --format review wrote")
    layout = Layout(
        SIDE_BY_SIDE, {"winner": better}, tuple(ReplyColumns(f"reply_{side}", side) for side in "ab")
    )
    try:
        first, second = score_by_winner(row, layout, [None, None])
    except BadRow:
        raise BadRow("a row's verdict is unclear. Write A, B or tie in the column 'better'") from None
    if first is None or second is None:
        return []
    points = 0.5 if first == second else float(first > second)
    return [{"id": str(get_value(row, identifier)).strip(), "reply_a": points}]
