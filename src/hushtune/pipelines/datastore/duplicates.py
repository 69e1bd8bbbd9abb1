"""Near-duplicates: documents that hold much of another one's text, word for word."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hushtune.pipelines.datastore.documents import Document

WORDS = 8
LEAST_SHARE = 0.3


class Copy(NamedTuple):
    of: str
    stored: str
    share: float
    """Of the shorter one's runs of `WORDS` words."""


def copies_of(documents: Sequence[Document], stored: Iterable[Document]) -> list[Copy]:
    """`stored` is read once, and is not kept."""
    owners, sizes = defaultdict(list), []
    for number, document in enumerate(documents):
        sizes.append(len(runs := _runs(document.text)))
        for run in runs:
            owners[run].append(number)
    copies = []
    for other in stored if documents else ():
        runs = _runs(other.text)
        for number, shared in Counter(n for run in runs & owners.keys() for n in owners[run]).items():
            if (share := shared / min(sizes[number], len(runs))) >= LEAST_SHARE:
                copies.append(Copy(documents[number].id, other.id, share))
    return sorted(copies)


def _runs(text: str) -> set[int]:
    words = re.findall(r"\w+", text.casefold()) or [text]
    return {hash(tuple(words[start : start + WORDS])) for start in range(max(1, len(words) - WORDS + 1))}
