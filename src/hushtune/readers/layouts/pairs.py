"""Preference pairs: a prompt, the reply that was chosen and the one that was rejected."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hushtune.base.files import Json, digest_of
from hushtune.readers.faults import fault_of_empty
from hushtune.readers.layouts import roles, trees
from hushtune.readers.layouts.mapping import Columns
from hushtune.readers.layouts.records import Reading, Record, faults_of, read_records
from hushtune.readers.layouts.votes import FIELDS as FIELDS
from hushtune.readers.layouts.votes import Vote, canonical, pairs_of
from hushtune.readers.sources import Source
from hushtune.readers.users import user_of


def read_pairs(path: Source, user_column: str | None = None, columns: Columns | None = None) -> list[Json]:
    """Rows of `FIELDS`. With `user_column` each also has `user`, and a row without one is an error.

    `columns` holds for the rows that have those columns. Ties and unjudged replies give no pair.
    """
    return [
        pair for pairs in pairs_by_record(path, Reading(columns, strict=False), user_column) for pair in pairs
    ]


def pairs_by_record(source: Source, reading: Reading, user_column: str | None = None) -> Iterator[list[Json]]:
    found, kind = False, ""
    for record in read_records(source, replace(reading, user_column=user_column or reading.user_column)):
        kind, pairs = record.layout.kind, []
        with faults_of(source, record.place, record.row):
            pairs = [
                pair if user_column is None else {**pair, "user": user_in(record, vote, user_column)}
                for vote, pair in pairs_of(record.votes)
            ]
        if pairs:
            found = True
            yield pairs
    if not found:
        raise fault_of_empty(source, why_no_pairs(kind))


def why_no_pairs(kind: str) -> str:
    if kind == roles.RATED:
        return (
            "it holds no pairs. A pair needs two replies to one prompt with different ratings, and with "
            "privacy.unit user both ratings must be one user's"
        )
    if kind in (roles.FEEDBACK, roles.CHAT):
        return "it holds no pairs. A pair needs a saved chat in which a rated reply has a sibling"
    return "it holds no pairs"


def protected_pairs(source: Source, user_column: str | None, reading: Reading) -> list[Json]:
    return list(each_protected_pair(source, user_column, reading))


def each_protected_pair(source: Source, user_column: str | None, reading: Reading) -> Iterator[Json]:
    """As a snapshot holds them: the same however the file was saved, and each tied to its unit.

    Without users, the pairs of a record that gave several share a `record`.
    """
    copies: Counter[str] = Counter()
    for pairs in pairs_by_record(source, reading, user_column):
        pairs = list(map(canonical, pairs))
        if user_column is None and len(pairs) > 1:
            copies[name := _name_of(pairs)] += 1
            pairs = [{**pair, "record": f"{name}/{copies[name]}"} for pair in pairs]
        yield from pairs


def both_sides(pairs: Sequence[Json]) -> tuple[list[str], list[str]]:
    """Prompts and replies: every chosen reply, and then every rejected one."""
    replies = [pair[side] for side in ("chosen", "rejected") for pair in pairs]
    return [pair["prompt"] for pair in pairs] * 2, replies


def user_in(record: Record, vote: Vote, column: str) -> str:
    in_tree = record.layout.kind in (roles.TREE, roles.MESSAGE)
    return user_of({column: trees.only_author(vote.row, column)} if in_tree else vote.row, column)


def _name_of(pairs: Sequence[Json]) -> str:
    """From the record's own content. The part before the slash does not tell which reply won."""
    texts = sorted({pair[field] for pair in pairs for field in FIELDS})
    return f"{digest_of(texts)[:32]}/{digest_of(sorted(map(digest_of, pairs)))[:32]}"
