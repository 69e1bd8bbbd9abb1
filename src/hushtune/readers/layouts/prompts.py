"""Public prompts, split so that the judge asks none that the model was tuned on."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hushtune.base.files import Json
from hushtune.readers.cells import find_column, get_value, parse_if_cell
from hushtune.readers.dialogue import ASSISTANT, require_text, to_plain_prompt
from hushtune.readers.faults import BadRow, UnreadableFile
from hushtune.readers.grids import NO_HEADER
from hushtune.readers.layouts import rankings, side_by_side, trees
from hushtune.readers.layouts import roles as layouts
from hushtune.readers.layouts.records import guard_row, read_nonblank_rows, read_votes
from hushtune.readers.layouts.votes import Vote, build_summary_prompt
from hushtune.readers.rows import OnFile
from hushtune.readers.sources import Source

_UNKNOWN = "no column of prompts is recognised. In params.yaml, set data.prompt_column: COLUMN"
_TO_SUMMARISE = ("document", "article")
FEWEST_FOR_A_VERDICT = 30
"""The held-out prompts that a verdict needs. On fewer, a fault in one reply of ten easily goes unseen."""
FILE_SIZE_FOR_A_VERDICT = 75
"""From this many prompts on, enough are held out."""


@dataclass(frozen=True)
class Prompts:
    """The public prompts to tune on, and those that are held out for the judge."""

    tuning: list[str]
    judging: list[str]


def read_prompts(path: Source, column: str | None = None) -> Prompts:
    """Read the distinct prompts of a source, and hold out some of them for the judge.

    The split depends on neither the file's order nor the seed.

    Args:
        path: A source of prompts, or of pairs in any known layout.
        column: The column of prompts. With None it is found by its name.

    Raises:
        UnreadableFile: If the source cannot be read, or has fewer than two different prompts.
    """
    shuffled = sorted(
        set(iter_prompts(path, column)), key=lambda prompt: hashlib.sha256(prompt.encode()).digest()
    )
    if len(shuffled) < 2:
        raise UnreadableFile(path, "it needs at least two different prompts, one to tune on and one to judge")
    held_out = count_held_out(len(shuffled))
    return Prompts(shuffled[:-held_out], shuffled[-held_out:])


def count_held_out(count: int) -> int:
    """Return how many of `count` prompts the judge gets: a fifth, or if possible enough for a verdict."""
    return max(count // 5, FEWEST_FOR_A_VERDICT if count >= FILE_SIZE_FOR_A_VERDICT else 1)


def iter_prompts(
    source: Source, column: str | None, on_file: OnFile = lambda file, kind: None
) -> Iterator[str]:
    """Yield the prompt of each row of a source that has one."""
    return (prompt for _, _, prompt in iter_prompt_rows(source, column, on_file))


def iter_prompt_rows(
    source: Source, column: str | None, on_file: OnFile = lambda file, kind: None
) -> Iterator[tuple[str, Json, str]]:
    """Yield each row of a source that has a prompt, after its place and before that prompt."""
    for place, row in read_nonblank_rows(
        source, lambda names: _can_read(names, column), on_file, column or "prompt"
    ):
        with guard_row(source, place, row):
            prompt = _extract_prompt(row, column)
        if prompt:
            yield place, row, prompt


def _can_read(names: Sequence[str], column: str | None) -> bool:
    """Tell whether prompts can be read from rows with these columns."""
    try:
        if column:
            return bool(find_column(names, column, column.partition(".")[0]))
        plain = find_column(names, *_TO_SUMMARISE, "text")
        return bool(
            plain or "prompt" in layouts.find_prompt_columns(names, {}) or layouts.detect_layout(names)
        )
    except BadRow:
        return False


def _extract_prompt(row: Json, column: str | None) -> str:
    """Return a row's prompt, or "" if it has none to give. Any file of pairs is a file of prompts too."""
    layout = None if column else layouts.detect_layout(tuple(row))
    is_nested = layout is not None and layout.kind in (layouts.TREE, layouts.TASK, layouts.CHAT)
    if is_nested and type(row.get("prompt")) is str:
        layout = None
    match layout and layout.kind:
        case layouts.TREE:
            return _get_message_text(trees.get_root(row))
        case layouts.MESSAGE:
            return _get_message_text(row) if trees.is_root(row) else ""
        case layouts.TLDR:
            return rankings.read_tldr_prompt(row)
        case layouts.FEEDBACK | layouts.CHAT:
            votes = read_votes(row, layout) if layout else []
            return votes[0].build_full_prompt(votes[0].prompt or "") if votes else ""
        case layouts.TASK | layouts.ARGILLA:
            fields = parse_if_cell(get_value(row, find_column(row, "data", "fields")))
            if isinstance(fields, dict):
                return _extract_prompt(fields, None)
            layout = None
    return _extract_flat_prompt(row, column, layout)


def _extract_flat_prompt(row: Json, column: str | None, layout: layouts.Layout | None) -> str:
    """Return the prompt of a plain table's row: from its own column, its replies, or a text to summarise."""
    transcripts = side_by_side.read_arena_transcripts(row, layout) if layout and layout.replies else None
    if transcripts:
        return to_plain_prompt(transcripts[0].partition(ASSISTANT)[0])
    if NO_HEADER in row.values():
        raise BadRow(_UNKNOWN)
    roles = layouts.find_prompt_columns(tuple(row), {"prompt": column} if column else {})
    vote = Vote.from_row(row, roles, [], [])
    if vote.prompt is not None:
        return vote.build_full_prompt(vote.prompt) if vote.prompt.strip() else ""
    if layout:
        vote = read_votes(row, layout)[0]
        if len(vote.replies) > 1:
            return str(vote.build_pair(*vote.replies[:2])["prompt"])
    if not column:
        if document := find_column(row, *_TO_SUMMARISE):
            text = require_text(get_value(row, document), "document").strip()
            # XSum has a few articles with no text.
            return build_summary_prompt(text) if text else ""
        if find_column(row, "text"):
            return _get_message_text(row)
    raise BadRow("a row has no 'prompt' field" if find_column(row, roles.get("prompt", "")) else _UNKNOWN)


def _get_message_text(message: Json) -> str:
    """Return the stripped `text` field of a message or a row."""
    return require_text(get_value(message, "text"), "'text' field").strip()
