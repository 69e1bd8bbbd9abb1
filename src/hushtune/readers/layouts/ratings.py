"""Rows that each rate one reply, as in KTO and HelpSteer. Those of one prompt are set against each other."""

from collections.abc import Sequence

from hushtune.base.files import Json
from hushtune.readers.cells import get_value
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts.roles import Layout
from hushtune.readers.layouts.verdicts import parse_rating
from hushtune.readers.layouts.votes import Vote, normalize_line_ends


def read_vote(row: Json, layout: Layout) -> Vote:
    """Return the vote of a row that rates one reply. It has no reply if the rating is missing.

    The vote has the whole prompt as text, so that it is the same for each reply to that prompt.
    """
    answer, reply = (get_value(row, layout.roles[role]) for role in ("score", "reply"))
    try:
        score = parse_rating(answer)
    except BadRow:
        raise BadRow(
            "a row has one reply, and its rating is no number, thumb, true or false. If another column "
            "rates it, set data.columns: {score: COLUMN}"
        ) from None
    if score is None:
        return Vote("", [], [], row)
    pair = normalize_line_ends(Vote.from_row(row, layout.roles, [reply], [score]).build_pair(reply, reply))
    return Vote(pair["prompt"], [pair["chosen"]], [score], row)


def merge_votes(votes: Sequence[Vote]) -> Vote:
    """Merge the ratings of one prompt's replies into one vote. A reply rated several times has the mean."""
    given: dict[str, list[float]] = {}
    for vote in votes:
        given.setdefault(vote.replies[0], []).append(vote.scores[0] or 0.0)
    means = [sum(sorted(scores)) / len(scores) for scores in given.values()]
    return Vote(votes[0].prompt, list(given), means, votes[0].row)
