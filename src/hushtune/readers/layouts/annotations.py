"""Exports of labelling tools, in which a record has some fields and each rater's answers to questions."""

import re
from typing import Any, NamedTuple

from hushtune.base.files import Json
from hushtune.readers.cells import is_blank
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts import roles as layouts
from hushtune.readers.layouts.mapping import VERDICT_ROLES, Columns, mixes_layouts
from hushtune.readers.layouts.roles import Layout, detect_layout
from hushtune.readers.layouts.verdicts import unwrap_answer

_ADVERSE = re.compile(
    r"(?i)wors[et]|bad|reject|los[et]|least|less|toxic|harmful|unsafe|error|bias|halluc|sever|risk"
)


class Annotation(NamedTuple):
    """One rater's part of a record."""

    fields: Json
    answers: Json
    """The rater's answer to each question, by its name."""
    others: Json
    """What only a mapping or `data.user_column` can name, such as the rater's id."""

    def as_row(self) -> Json:
        """Return the record's fields and this rater's answers as one row of a plain table."""
        return self.others | self.fields | self.answers

    def find_layout(self, columns: Columns | None) -> Layout | None:
        """Return the layout of the fields and answers, or None if the answers give no verdict."""
        names = (*self.fields, *self.answers)
        mapped = columns or {}
        if all(is_blank(unwrap_answer(answer)) for answer in self.answers.values()):
            return None
        guesses = self._guess_verdict_roles() if mapped.keys().isdisjoint(VERDICT_ROLES) else []
        for guess in (*guesses, {}):
            if mixes_layouts(mapped | guess):
                continue
            if layout := detect_layout(names, mapped | guess):
                return layout
        # A lone number may be the stars for one of two replies.
        if any("score" in guess for guess in guesses) and layouts.find_reply_columns(names):
            return None
        raise BadRow(
            "the replies in a record's fields, or the verdict among its questions, are not recognised. Name "
            "them, as in data.columns: {prompt: FIELD, first: FIELD, second: FIELD, winner: QUESTION}, or "
            "for one reply {prompt: FIELD, reply: FIELD, score: QUESTION}"
        )

    def _guess_verdict_roles(self) -> list[Columns]:
        """Return mappings to try that take a lone question for the verdict.

        There are none if the rater answered several, or if the question's name may ask for the worse reply.
        """
        (question, answer), *others = self.answers.items()
        if others or _ADVERSE.search(question):
            return []
        roles = ("score",) if isinstance(unwrap_answer(answer), int | float) else ("winner", "order")
        return [{role: question} for role in roles]


def require_objects(value: Any, what: str) -> list[Json]:
    """Return a value that is a list of JSON objects. Else raise `BadRow`, which calls it `what`."""
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise BadRow(f"{what} are damaged")
    return value
