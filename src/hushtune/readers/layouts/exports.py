"""Writing preference pairs in the formats that other tools take."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from hushtune.base.files import Json
from hushtune.base.formats import encode_jsonl_lines
from hushtune.readers.dialogue import to_chat_messages
from hushtune.readers.layouts.pairs import FIELDS

_FORMULA = "=+\\-@\uff1d\uff0b\uff0d\uff20"
# A spreadsheet that expects another separator cuts a cell at a semicolon, a tab or a line break. A bullet
# there is left alone unless its line could call a function or a program.
_AT_RISK = re.compile(
    rf"^(?=[\t\r]|[\s\0]*[{_FORMULA}])|(?<=[;\t\r\n])(?=[ \"]*(?:[=@\uff1d\uff20]|[{_FORMULA}][^\r\n]*[(|]))"
)
_SIGNED = re.compile(r"[+-]([0-9]*[.,]?[0-9]+%?)?")


@dataclass(frozen=True)
class ExportFormat:
    """A format of exported pairs: its file's name, its description, and the function that writes its text."""

    file: str
    description: str
    text: Callable[[Sequence[Json]], str]


def format_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return rows as CSV text in which a spreadsheet runs no formula.

    Every CSV file that hushtune writes comes from here. The byte order mark tells Excel that it is UTF-8.
    """
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for row in (columns, *rows):
        writer.writerow(map(_escape_formulas, row))
    return f"\ufeff{text.getvalue()}"


def _escape_formulas(cell: object) -> object:
    """Put an apostrophe before any text in a cell that a spreadsheet could take for a formula."""
    return _AT_RISK.sub("'", cell) if isinstance(cell, str) and not _SIGNED.fullmatch(cell) else cell


def _to_standard(pair: Json) -> Json:
    """Return a pair in TRL's standard form: the prompt, the chosen and the rejected reply as strings."""
    return {field: pair[field] for field in FIELDS}


def to_conversational(pair: Json) -> Json:
    """Return a pair in TRL's conversational form, in which each part is a list of chat messages."""
    sides = {side: [{"role": "assistant", "content": pair[side]}] for side in ("chosen", "rejected")}
    return {"prompt": to_chat_messages(pair["prompt"]), **sides}


def _to_openai(pair: Json) -> Json:
    """Return a pair in OpenAI's format for preference data."""
    prompt, chosen, rejected = to_conversational(pair).values()
    return {"input": {"messages": prompt}, "preferred_output": chosen, "non_preferred_output": rejected}


def _make_jsonl_formatter(convert: Callable[[Json], Json]) -> Callable[[Sequence[Json]], str]:
    """Return a function that writes pairs as JSONL text, each converted by `convert`."""
    return lambda pairs: "".join(encode_jsonl_lines(map(convert, pairs)))


FORMATS = {
    "trl": ExportFormat(
        "trl.jsonl", "TRL's standard form: three strings", _make_jsonl_formatter(_to_standard)
    ),
    "trl-conversational": ExportFormat(
        "trl-conversational.jsonl",
        "TRL's conversational form, for chat models",
        _make_jsonl_formatter(to_conversational),
    ),
    "openai": ExportFormat(
        "openai.jsonl", "OpenAI's format for preference data", _make_jsonl_formatter(_to_openai)
    ),
    "csv": ExportFormat(
        "pairs.csv",
        "for reading in a spreadsheet; an apostrophe stands before text that could be a formula",
        lambda pairs: format_csv(FIELDS, (list(_to_standard(pair).values()) for pair in pairs)),
    ),
}
