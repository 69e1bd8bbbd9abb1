"""The texts in a stored record, whichever pipeline's reader made it."""

import json
from collections.abc import Iterator

from hushtune.base.files import Json
from hushtune.base.formats import TYPE_NOTE
from hushtune.readers.dialogue import extract_user_turns

_IDS_AND_LABELS = ("user", "record", "", TYPE_NOTE, "label")
_REPLIES = ("chosen", "rejected")


def iter_texts(record: Json) -> Iterator[tuple[bool, str]]:
    """Yield each text of a record, after whether a person wrote it.

    A prompt gives its user's turns one by one. Replies and a task's targets do not count as a person's.
    """
    for field, value in record.items():
        if field == "targets" and str(value).startswith('["'):
            yield from ((False, target) for target in json.loads(value))
        elif isinstance(value, str) and field not in _IDS_AND_LABELS:
            texts = extract_user_turns(value) if field == "prompt" else [value]
            yield from ((field not in _REPLIES, text) for text in texts)


def join_content(record: Json) -> str:
    """Return all of a record's values as one text, without its ids and its label.

    Two exports of one table may number their users differently.
    """
    return "\n".join(str(record[field]) for field in sorted(record) if field not in _IDS_AND_LABELS)
