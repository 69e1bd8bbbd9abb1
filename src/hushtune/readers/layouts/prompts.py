"""Public prompts, split so that the judge asks none that the model was tuned on."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hushtune.base.files import Json
from hushtune.readers.cells import column_among, structured, value_in
from hushtune.readers.dialogue import ASSISTANT, plain_prompt, text_of
from hushtune.readers.faults import BadRow, UnreadableFile
from hushtune.readers.grids import NO_HEADER
from hushtune.readers.layouts import rankings, side_by_side, trees
from hushtune.readers.layouts import roles as layouts
from hushtune.readers.layouts.records import faults_of, filled_rows, votes_in
from hushtune.readers.layouts.votes import Vote, to_summarise
from hushtune.readers.rows import OnFile
from hushtune.readers.sources import Source

_UNKNOWN = "no column of prompts is recognised. In params.yaml, set data.prompt_column: COLUMN"
_TO_SUMMARISE = ("document", "article")


@dataclass(frozen=True)
class Prompts:
    tuning: list[str]
    judging: list[str]


def read_prompts(path: Source, column: str | None = None) -> Prompts:
    """A fifth of the distinct prompts goes to the judge. The split ignores the file's order and the seed."""
    shuffled = sorted(
        set(each_prompt(path, column)), key=lambda prompt: hashlib.sha256(prompt.encode()).digest()
    )
    if len(shuffled) < 2:
        raise UnreadableFile(path, "it needs at least two different prompts, one to tune on and one to judge")
    held_out = max(1, len(shuffled) // 5)
    return Prompts(shuffled[:-held_out], shuffled[-held_out:])


def each_prompt(
    source: Source, column: str | None, on_file: OnFile = lambda file, kind: None
) -> Iterator[str]:
    for place, row in filled_rows(
        source, lambda names: _can_read(names, column), on_file, column or "prompt"
    ):
        with faults_of(source, place, row):
            prompt = _prompt_in(row, column)
        if prompt:
            yield prompt


def _can_read(names: Sequence[str], column: str | None) -> bool:
    try:
        if column:
            return bool(column_among(names, column, column.partition(".")[0]))
        plain = column_among(names, *_TO_SUMMARISE, "text")
        return bool(plain or "prompt" in layouts.context_roles(names, {}) or layouts.layout_of(names))
    except BadRow:
        return False


def _prompt_in(row: Json, column: str | None) -> str:
    """Any file of pairs is a file of prompts too. Empty for a row that has none to give."""
    layout = None if column else layouts.layout_of(tuple(row))
    if (
        layout
        and layout.kind in (layouts.TREE, layouts.TASK, layouts.CHAT)
        and type(row.get("prompt")) is str
    ):
        layout = None
    match layout and layout.kind:
        case layouts.TREE:
            return _text(trees.root_of(row))
        case layouts.MESSAGE:
            return _text(row) if trees.is_root(row) else ""
        case layouts.TLDR:
            return rankings.prompt_of_comparison(row)
        case layouts.FEEDBACK | layouts.CHAT:
            votes = votes_in(row, layout) if layout else []
            return votes[0].whole_prompt(votes[0].prompt or "") if votes else ""
        case layouts.TASK | layouts.ARGILLA:
            fields = structured(value_in(row, column_among(row, "data", "fields")))
            if isinstance(fields, dict):
                return _prompt_in(fields, None)
            layout = None
    if layout and layout.replies and (transcripts := side_by_side.arena_turns(row, layout)):
        return plain_prompt(transcripts[0].partition(ASSISTANT)[0])
    if NO_HEADER in row.values():
        raise BadRow(_UNKNOWN)
    roles = layouts.context_roles(tuple(row), {"prompt": column} if column else {})
    if (vote := Vote.of(row, roles, [], [])).prompt is not None:
        return vote.whole_prompt(vote.prompt) if vote.prompt.strip() else ""
    if layout and len((vote := votes_in(row, layout)[0]).replies) > 1:
        return str(vote.pair(*vote.replies[:2])["prompt"])
    if not column and (document := column_among(row, *_TO_SUMMARISE)):
        # XSum has a few articles with no text.
        return to_summarise(text) if (text := text_of(value_in(row, document), "document").strip()) else ""
    if not column and column_among(row, "text"):
        return _text(row)
    raise BadRow("a row has no 'prompt' field" if column_among(row, roles.get("prompt", "")) else _UNKNOWN)


def _text(message: Json) -> str:
    return text_of(value_in(message, "text"), "'text' field").strip()
