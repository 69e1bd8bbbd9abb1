"""Reading a file's records, each with its votes. What one record becomes never depends on another."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from hushtune.base.files import Json
from hushtune.readers.cells import Header, find_column, get_value, is_blank, require_column
from hushtune.readers.faults import BadRow, RowGuard, UnreadableFile, is_skipping_faulty_rows
from hushtune.readers.grids import NO_HEADER, HeaderFilter
from hushtune.readers.layouts import (
    argilla,
    label_studio,
    open_webui,
    rankings,
    ratings,
    roles,
    side_by_side,
    sides,
    trees,
)
from hushtune.readers.layouts.annotations import Annotation
from hushtune.readers.layouts.mapping import OPTIONAL_ROLES, VALUE_ROLES, Columns
from hushtune.readers.layouts.roles import Layout, detect_layout
from hushtune.readers.layouts.votes import Vote
from hushtune.readers.rows import CheckHeader, HasParts, HeaderCollector, OnFile, read_rows
from hushtune.readers.shared_rows import check_part
from hushtune.readers.sources import Source
from hushtune.readers.users import parse_user_id, require_user_column

_UNKNOWN = (
    "its columns are not recognised. In params.yaml, name them as "
    "data.columns: {prompt: COLUMN, chosen: COLUMN, rejected: COLUMN}, as "
    "{prompt: COLUMN, first: COLUMN, second: COLUMN, winner: COLUMN}, or, if a row rates one reply, as "
    "{prompt: COLUMN, reply: COLUMN, score: COLUMN}"
)
_EXPORTS = (roles.TASK, roles.ARGILLA)


@dataclass(frozen=True)
class Record:
    """One record of preference data: its place, its first row, that row's layout, and its votes."""

    place: str
    row: Json
    layout: Layout
    votes: list[Vote]


@dataclass(frozen=True)
class ReadOptions:
    """How to find the columns of one source."""

    columns: Columns | None = None
    strict: bool = True
    """If not, `columns` is for another file, and holds only for rows that have those columns."""
    on_file: OnFile = field(default=lambda file, kind: None)
    user_column: str | None = None
    """If given, rated replies are paired within each user or key: a pair of two would belong to both."""


def read_records(source: Source, reading: ReadOptions) -> Iterator[Record]:
    """Yield the records of a source of preference data, each with its votes.

    They stream, but for those that span several rows. Their rows may lie anywhere, so they come last.
    """
    # The parts of each record that spans several rows, by its layout and its key.
    spanning: dict[tuple[str, ...], list[Record]] = {}
    for whole in _read_row_records(source, reading):
        is_rated = whole.layout.kind == roles.RATED
        records = [replace(whole, votes=[vote]) for vote in whole.votes] if is_rated else [whole]
        for record in records:
            is_complete = False
            with guard_row(source, record.place, record.row):
                key = _find_group_key(record, reading.user_column)
                if key is None:
                    is_complete = True
                else:
                    spanning.setdefault((record.layout.kind, *key), []).append(record)
            if is_complete:
                yield record
    for key, parts in spanning.items():
        if parts[0].layout.kind == roles.MESSAGE and key[-1]:
            # Messages with no author belong to each author's part of the tree.
            parts = parts + spanning.get((*key[:-1], ""), [])
        votes = None
        with guard_row(source, f"the record that starts at {parts[0].place}", parts[0].row):
            votes = _merge_votes(parts)
        if votes is not None:
            yield replace(parts[0], votes=votes)


def _merge_votes(parts: list[Record]) -> list[Vote]:
    """Return the votes of a record that spans several rows, from its parts."""
    if parts[0].layout.kind == roles.MESSAGE:
        messages = [part.row for part in parts]
        # A fault in what follows another author's message is no fault of this author's tree.
        root = trees.assemble_tree(
            trees.select_reachable(messages) if is_skipping_faulty_rows() else messages
        )
        return trees.read_votes(root) if root else []
    votes = [vote for part in parts for vote in part.votes]
    return [ratings.merge_votes(votes)] if parts[0].layout.kind == roles.RATED else votes


def _read_row_records(source: Source, reading: ReadOptions) -> Iterator[Record]:
    """Yield the records of each row by itself, and at the end run the checks that need the whole source."""
    known: set[frozenset[str]] = set()
    # By their columns and their user, the first of the rows that have no verdict, and their number.
    doubtful: dict[tuple[frozenset[str], str], tuple[str, Json]] = {}
    doubts: Counter[tuple[frozenset[str], str]] = Counter()
    headers = HeaderCollector(reading.on_file, lambda header: _check_header(header, reading))
    for place, row in read_nonblank_rows(
        source,
        build_header_filter(reading),
        headers.on_file,
        check_header=headers.check,
        has_parts=lambda row: _has_parts(row, reading),
    ):
        records: list[Record] = []
        guard = guard_row(source, place, row)
        with guard:
            records = _parse_row(place, row, reading, guard)
            if records:
                known.add(frozenset(row))
            elif NO_HEADER not in row.values() and (
                roles.find_reply_columns(tuple(row)) or roles.has_reply_column(tuple(row))
            ):
                # JSON leaves out a verdict that was never given. Unless other rows have one, it is an error.
                kind = frozenset(row), str(get_value(row, reading.user_column))
                doubtful.setdefault(kind, (place, row))
                doubts[kind] += 1
                records = [Record(place, row, Layout("replies with no verdict", {}), [])]
            else:
                raise BadRow(_UNKNOWN)
        yield from records
    for (names, user), (place, row) in doubtful.items():
        if not any(names <= others for others in known):
            # They gave no votes either way, so where faulty rows are left out this only counts them.
            for _ in range(doubts[names, user]):
                with guard_row(source, place, row):
                    raise BadRow(_UNKNOWN)
    # In JSON one row could bring the only instance of a column, and so decide whether the reading fails.
    columns_seen = headers.complete() if is_skipping_faulty_rows() else known
    if reading.strict and columns_seen:
        _check_optional_columns(source, reading.columns or {}, sorted(frozenset().union(*columns_seen)))


def _check_header(header: Header, reading: ReadOptions) -> None:
    """Raise `BadRow` if no row under this header could give a vote, or would have its user's id."""
    names = tuple(header)
    layout = detect_layout(names, _select_mapping(names, reading))
    # These hold their raters inside their cells.
    if argilla.may_have_responses(header) or (layout and layout.kind in (*_EXPORTS, roles.TREE)):
        return
    if layout is None:
        raise BadRow(_UNKNOWN)
    needed = [name for role, name in layout.roles.items() if role not in (*VALUE_ROLES, *OPTIONAL_ROLES)]
    for name in (*needed, *(reply.column for reply in layout.replies)):
        require_column(header, [name], "data.columns")
    require_user_column(header, reading.user_column)


def _has_parts(row: Json, reading: ReadOptions) -> bool:
    """Tell whether `_parse_row` reads each rater's part of a row apart, so that one cannot remove another."""
    if not (reading.user_column and is_skipping_faulty_rows()):
        return False
    # The row is faulty, so it may fail in any way.
    with suppress(Exception):
        layout = detect_layout(tuple(row), _select_mapping(tuple(row), reading))
        kind = layout.kind if layout else ""
        return kind in (roles.TREE, roles.TASK) or _is_argilla(row, kind)
    return False


def _is_argilla(row: Json, kind: str) -> bool:
    """Tell whether a row, whose columns show this kind of layout, is a record of Argilla's."""
    return kind == roles.ARGILLA or (kind != roles.SIDES and argilla.has_responses(row))


def _parse_row(place: str, row: Json, reading: ReadOptions, guard: RowGuard) -> list[Record]:
    """Return a row's records, of which there is nearly always one, or none if its layout is unknown."""
    columns = _select_mapping(tuple(row), reading)
    layout = detect_layout(tuple(row), columns)
    kind = layout.kind if layout else ""
    if layout and kind == roles.TREE and reading.user_column and is_skipping_faulty_rows():
        # To leave out a tree of several authors would let one user remove another's pairs.
        records = []
        for author, own in trees.split_by_author(trees.get_root(row), reading.user_column):
            with guard.for_part({reading.user_column: author}):
                check_part(own)
                records.append(Record(place, row, layout, trees.read_votes(own)))
        return records or [Record(place, row, layout, [])]
    if kind == roles.TASK:
        return _build_annotated_records(
            place, row, kind, label_studio.read_annotations(row, columns, guard), columns, guard
        )
    if _is_argilla(row, kind):
        return _build_annotated_records(
            place, row, roles.ARGILLA, argilla.read_annotations(row, guard), columns, guard
        )
    return [Record(place, row, layout, read_votes(row, layout))] if layout else []


def _build_annotated_records(
    place: str, row: Json, tool: str, annotations: list[Annotation], columns: Columns | None, guard: RowGuard
) -> list[Record]:
    """Return the records of one row of a labelling tool's export, with the votes of all its raters.

    Each rater's answers are read as a row of a plain table would be, and under a guard of their own.
    """
    # By whether they rate one reply.
    judged: dict[bool, list[tuple[Json, Layout]]] = {}
    for annotation in annotations:
        flat = annotation.as_row()
        with guard.for_part(flat):
            if is_skipping_faulty_rows():
                check_part(annotation.fields | annotation.answers)
            if layout := annotation.find_layout(columns):
                judged.setdefault(layout.kind == roles.RATED, []).append((flat, layout))
    # Each rater's answers are sound, and to leave the row out would let one rater remove another.
    if len(judged) > 1 and not is_skipping_faulty_rows():
        raise BadRow("some of a record's raters rated one reply, and others compared several")
    records = []
    for alike in judged.values():
        votes = []
        for flat, layout in alike:
            with guard.for_part(flat):
                votes += read_votes(flat, layout)
        records.append(Record(place, row, replace(alike[0][1], tool=tool), votes))
    return records or [Record(place, row, Layout(tool, {}), [])]


def _find_group_key(record: Record, user_column: str | None) -> tuple[str, ...] | None:
    """Return the key that the rows of one record share, or None if this row is a whole record.

    Such rows are the ratings of one prompt, or the parts of one message tree, chat or Label Studio task.
    """
    if record.layout.kind == roles.RATED:
        (vote,) = record.votes
        has_user = user_column and not is_blank(get_value(vote.row, user_column))
        user = parse_user_id(vote.row, str(user_column)) if has_user else ""
        return (vote.prompt or "", user) if vote.replies else None
    column = {roles.MESSAGE: "message_tree_id", roles.FEEDBACK: "meta.chat_id"}.get(record.layout.kind)
    if not (column or (find_column(record.row, "annotation_id") and find_column(record.row, "id"))):
        return None
    if record.layout.kind == roles.FEEDBACK and not record.votes:
        return None
    name = get_value(record.row, column or "id")
    if is_blank(name):
        raise BadRow(f"a row has no {column or 'id'}")
    name = str(name).strip().removesuffix(".0")
    if record.layout.kind == roles.MESSAGE:
        # Where faulty rows are left out, each author's messages are a tree of their own.
        return name, trees.get_author(
            record.row, user_column
        ) if user_column and is_skipping_faulty_rows() else ""
    # Two projects' exports may use one id for different tasks.
    task = None if column else [(vote.prompt, vote.replies) for vote in record.votes]
    return name, hashlib.sha256(ascii(task).encode()).hexdigest()


def _check_optional_columns(source: Source, columns: Columns, names: list[str]) -> None:
    """Raise `UnreadableFile` if `data.columns` names an optional column that no row has.

    A JSON row may leave out a system prompt that it does not have, but not every row.
    """
    for role in OPTIONAL_ROLES:
        name = columns.get(role)
        if name and not find_column(names, name, name.partition(".")[0], "annotations", "fields"):
            raise UnreadableFile(
                source, f"no row has the column {name!r}, which data.columns names as {role}"
            )


def read_votes(row: Json, layout: Layout) -> list[Vote]:
    """Return the votes in one row, by the reader of its layout."""
    match layout.kind:
        case roles.TREE:
            return trees.read_votes(trees.get_root(row))
        case roles.MESSAGE:
            return []
        case roles.FEEDBACK:
            return open_webui.read_feedback_votes(row)
        case roles.CHAT:
            return open_webui.read_chat_votes(row)
        case roles.RATED:
            return [ratings.read_vote(row, layout)]
        case roles.TLDR:
            return [rankings.read_tldr_vote(row)]
        case roles.LIST:
            return [rankings.read_vote(row, layout)]
        case roles.SIDE_BY_SIDE:
            return [side_by_side.read_vote(row, layout)]
    return [sides.read_vote(row, layout)]


def read_nonblank_rows(
    source: Source,
    wanted: HeaderFilter,
    on_file: OnFile,
    lines_as: str | None = None,
    check_header: CheckHeader = lambda header: None,
    has_parts: HasParts = lambda row: False,
) -> Iterator[tuple[str, Json]]:
    """Yield each row of a source that is not all blank, with its place. It takes what `read_rows` takes."""
    return (
        (place, row)
        for place, row in read_rows(source, wanted, on_file, lines_as, check_header, has_parts)
        if not all(map(is_blank, row.values()))
    )


def guard_row(source: Source, place: str, row: Json) -> RowGuard:
    """Return a context manager that rejects a row if reading it fails. The error lists the row's columns."""
    return RowGuard(source, place, row, lists_columns=True)


def _select_mapping(names: tuple[str, ...], reading: ReadOptions) -> Columns | None:
    """Return the mapping of roles to use for a row with these columns, or None if there is none for it.

    A mapped column that is missing must not be guessed from others, so a strict reading raises `BadRow`.
    """
    columns = reading.columns
    if not columns:
        return columns
    layout = detect_layout(names, columns)
    if layout and layout.kind in _EXPORTS:
        return columns
    for role, name in columns.items():
        needed = role not in (*VALUE_ROLES, *OPTIONAL_ROLES)
        if needed and not find_column(names, name, name.partition(".")[0]):
            if reading.strict:
                raise BadRow(f"a row lacks the column {name!r}, which data.columns names as {role}")
            return None
    return columns


def build_header_filter(reading: ReadOptions) -> HeaderFilter:
    """Return a filter that accepts a header whose columns make up a known layout of preference data."""
    return lambda names: _can_read(names, reading)


def _can_read(names: tuple[str, ...], reading: ReadOptions) -> bool:
    """Tell whether these columns make up a known layout of preference data."""
    try:
        return detect_layout(names, _select_mapping(names, reading)) is not None
    except BadRow:
        return False
