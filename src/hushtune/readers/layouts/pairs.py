"""Reading preference pairs: a prompt, the reply that was chosen and the one that was rejected."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from hushtune.base.files import Json, hash_json
from hushtune.readers.faults import BadRow, NoRecords, build_no_rows_error, is_skipping_faulty_rows
from hushtune.readers.layouts import roles, trees
from hushtune.readers.layouts.mapping import Columns
from hushtune.readers.layouts.records import ReadOptions, Record, guard_row, read_records
from hushtune.readers.layouts.votes import FIELDS as FIELDS
from hushtune.readers.layouts.votes import Vote, expand_to_pairs, normalize_line_ends
from hushtune.readers.sources import Source
from hushtune.readers.users import parse_user_id


def read_pairs(path: Source, user_column: str | None = None, columns: Columns | None = None) -> list[Json]:
    """Read all preference pairs of a source, in any known layout. Ties and unjudged replies give none.

    Args:
        path: The file, folder, glob, Hub data set or frame.
        user_column: If given, each pair also has `user`, and a row without one is an error.
        columns: A mapping of roles, which holds only for the rows that have those columns.

    Returns:
        Rows of `prompt`, `chosen` and `rejected`.

    Raises:
        UnreadableFile: If the source cannot be read, or holds no pairs.
    """
    return [
        pair
        for pairs in iter_pairs_by_record(path, ReadOptions(columns, strict=False), user_column)
        for pair in pairs
    ]


def iter_pairs_by_record(
    source: Source, reading: ReadOptions, user_column: str | None = None
) -> Iterator[list[Json]]:
    """Yield the preference pairs of each record that has any. Raise `UnreadableFile` if none has."""
    has_pairs = has_sound_row = False
    kind = ""
    for record in read_records(source, replace(reading, user_column=user_column or reading.user_column)):
        kind, pairs = record.layout.kind, []
        for votes in _group_votes_by_rater(record, user_column):
            with guard_row(source, record.place, votes[0].row if votes else record.row):
                pairs += [
                    pair
                    if user_column is None
                    else {**pair, "user": find_vote_user(record, vote, user_column)}
                    for vote, pair in expand_to_pairs(votes)
                ]
                has_sound_row = has_sound_row or (
                    is_skipping_faulty_rows() and _has_sound_vote(record, votes, user_column)
                )
        if pairs:
            has_pairs = True
            yield pairs
    if not has_pairs:
        cause = explain_no_pairs(kind)
        raise NoRecords(source, cause) if has_sound_row else build_no_rows_error(source, cause)


def _group_votes_by_rater(record: Record, user_column: str | None) -> list[list[Vote]]:
    """Split a record's votes into the groups that a fault leaves out together.

    Each rater's are a group if users are protected and faulty rows are left out. Else all are one.
    """
    if user_column is None or not is_skipping_faulty_rows():
        return [record.votes]
    # The votes of one annotation share the row that was made for it.
    return [list(votes) for _, votes in groupby(record.votes, key=lambda vote: id(vote.row))]


def _has_sound_vote(record: Record, votes: list[Vote], user_column: str | None) -> bool:
    """Tell whether there is a vote that has any user id that is needed.

    A tie needs no id. Without one, though, it does not show that an export is sound.
    """
    with suppress(BadRow):
        return bool(votes) and (user_column is None or bool(find_vote_user(record, votes[0], user_column)))
    return False


def explain_no_pairs(kind: str) -> str:
    """Return the cause to report for a file of this layout that gave no pairs."""
    if kind == roles.RATED:
        return (
            "it holds no pairs. A pair needs two replies to one prompt with different ratings. With "
            "privacy.unit user both ratings must be one user's, and with data.record_column they must have "
            "the same key"
        )
    if kind in (roles.FEEDBACK, roles.CHAT):
        return "it holds no pairs. A pair needs a saved chat in which a rated reply has a sibling"
    return "it holds no pairs"


def read_protected_pairs(source: Source, user_column: str | None, reading: ReadOptions) -> list[Json]:
    """Read a private source's pairs into a list, in the form that `iter_protected_pairs` gives them."""
    return list(iter_protected_pairs(source, user_column, reading))


def iter_protected_pairs(source: Source, user_column: str | None, reading: ReadOptions) -> Iterator[Json]:
    """Yield a private source's pairs as a snapshot holds them, each tied to its privacy unit.

    They are the same however the file was saved. Without users, the pairs of a record that gave several share
    a `record`.
    """
    copies: Counter[str] = Counter()
    for pairs in iter_pairs_by_record(source, reading, user_column):
        pairs = list(map(normalize_line_ends, pairs))
        if user_column is None and len(pairs) > 1:
            name = _derive_record_name(pairs)
            copies[name] += 1
            pairs = [{**pair, "record": f"{name}/{copies[name]}"} for pair in pairs]
        yield from pairs


def flatten_pairs(pairs: Sequence[Json]) -> tuple[list[str], list[str]]:
    """Return parallel lists of prompts and replies: every chosen reply, and then every rejected one."""
    replies = [pair[side] for side in ("chosen", "rejected") for pair in pairs]
    return [pair["prompt"] for pair in pairs] * 2, replies


def find_vote_user(record: Record, vote: Vote, column: str) -> str:
    """Return the id of the user whom a vote belongs to. For a message tree, that is its only author."""
    in_tree = record.layout.kind in (roles.TREE, roles.MESSAGE)
    return parse_user_id({column: trees.find_sole_author(vote.row, column)} if in_tree else vote.row, column)


def _derive_record_name(pairs: Sequence[Json]) -> str:
    """Return a name for a record from its own pairs. The part before the slash does not tell which won."""
    texts = sorted({pair[field] for pair in pairs for field in FIELDS})
    return f"{hash_json(texts)[:32]}/{hash_json(sorted(map(hash_json, pairs)))[:32]}"
