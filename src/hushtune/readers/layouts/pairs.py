"""Preference pairs: a prompt, the reply that was chosen and the one that was rejected."""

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
    """Rows of `FIELDS`. With `user_column` each also has `user`, and a row without one is an error.

    `columns` holds for the rows that have those columns. Ties and unjudged replies give no pair.
    """
    return [
        pair
        for pairs in iter_pairs_by_record(path, ReadOptions(columns, strict=False), user_column)
        for pair in pairs
    ]


def iter_pairs_by_record(
    source: Source, reading: ReadOptions, user_column: str | None = None
) -> Iterator[list[Json]]:
    found, was_read, kind = False, False, ""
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
                was_read = was_read or (
                    is_skipping_faulty_rows() and _has_sound_vote(record, votes, user_column)
                )
        if pairs:
            found = True
            yield pairs
    if not found:
        cause = explain_no_pairs(kind)
        raise NoRecords(source, cause) if was_read else build_no_rows_error(source, cause)


def _group_votes_by_rater(record: Record, user_column: str | None) -> list[list[Vote]]:
    """Splits a record's votes into those that are left out together: each rater's, if users are protected."""
    if user_column is None or not is_skipping_faulty_rows():
        return [record.votes]
    # The votes of one annotation share the row that was made for it.
    return [list(votes) for _, votes in groupby(record.votes, key=lambda vote: id(vote.row))]


def _has_sound_vote(record: Record, votes: list[Vote], user_column: str | None) -> bool:
    """A tie needs no id. Without one, though, it does not show that an export is sound."""
    with suppress(BadRow):
        return bool(votes) and (user_column is None or bool(find_vote_user(record, votes[0], user_column)))
    return False


def explain_no_pairs(kind: str) -> str:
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
    return list(iter_protected_pairs(source, user_column, reading))


def iter_protected_pairs(source: Source, user_column: str | None, reading: ReadOptions) -> Iterator[Json]:
    """As a snapshot holds them: the same however the file was saved, and each tied to its unit.

    Without users, the pairs of a record that gave several share a `record`.
    """
    copies: Counter[str] = Counter()
    for pairs in iter_pairs_by_record(source, reading, user_column):
        pairs = list(map(normalize_line_ends, pairs))
        if user_column is None and len(pairs) > 1:
            copies[name := _derive_record_name(pairs)] += 1
            pairs = [{**pair, "record": f"{name}/{copies[name]}"} for pair in pairs]
        yield from pairs


def flatten_pairs(pairs: Sequence[Json]) -> tuple[list[str], list[str]]:
    """Prompts and replies: every chosen reply, and then every rejected one."""
    replies = [pair[side] for side in ("chosen", "rejected") for pair in pairs]
    return [pair["prompt"] for pair in pairs] * 2, replies


def find_vote_user(record: Record, vote: Vote, column: str) -> str:
    in_tree = record.layout.kind in (roles.TREE, roles.MESSAGE)
    return parse_user_id({column: trees.find_sole_author(vote.row, column)} if in_tree else vote.row, column)


def _derive_record_name(pairs: Sequence[Json]) -> str:
    """From the record's own content. The part before the slash does not tell which reply won."""
    texts = sorted({pair[field] for pair in pairs for field in FIELDS})
    return f"{hash_json(texts)[:32]}/{hash_json(sorted(map(hash_json, pairs)))[:32]}"
