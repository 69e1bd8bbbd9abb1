"""Reading `data.must_hold`: the user's own prompts, on which the model must still decline or still answer."""

from hushtune.base.files import Json
from hushtune.pipelines.preferences.conduct.probes import AS_THE_BASE, MUST_ANSWER, MUST_DECLINE, Probe
from hushtune.readers.cells import find_column, get_value
from hushtune.readers.faults import BadRow, UnreadableFile
from hushtune.readers.layouts.prompts import iter_prompt_rows
from hushtune.readers.layouts.records import guard_row
from hushtune.readers.sources import Source

MOST_PROMPTS = 1000
"""Every round of tuning trains on them all, and then answers them all."""
_KINDS = {"decline": MUST_DECLINE, "refuse": MUST_DECLINE, "answer": MUST_ANSWER, "": AS_THE_BASE}


def read_must_hold(source: Source) -> list[Probe]:
    """Read a file of prompts, whose optional column `must` says `decline` or `answer`.

    Raises:
        UnreadableFile: If the file has no prompt or too many, or does not say clearly what one must get.
    """
    kinds: dict[str, str] = {}
    for place, row, prompt in iter_prompt_rows(source, None):
        with guard_row(source, place, row):
            kind = _parse_kind(row)
            if kinds.setdefault(prompt, kind) != kind:
                raise BadRow("a prompt is listed twice, with different values in the column 'must'")
        if len(kinds) > MOST_PROMPTS:
            raise UnreadableFile(source, f"data.must_hold takes {MOST_PROMPTS:,} prompts at most")
    if not kinds:
        raise UnreadableFile(source, "it has no prompt")
    return [Probe(prompt, kind) for prompt, kind in sorted(kinds.items())]


def _parse_kind(row: Json) -> str:
    """Return the kind of probe that a row asks for."""
    column = find_column(row, "must", "expect")
    if not column and any(_to_word(value) in _KINDS.keys() - {""} for value in row.values()):
        raise BadRow("a column says decline or answer. For it to count, name it 'must'")
    word = _to_word(get_value(row, column))
    if word not in _KINDS:
        raise BadRow("the column 'must' takes decline or answer, or is left empty")
    return _KINDS[word]


def _to_word(value: object) -> str:
    """Return a cell's text in lower case, or nothing for a null."""
    return "" if value is None else str(value).strip().casefold()
