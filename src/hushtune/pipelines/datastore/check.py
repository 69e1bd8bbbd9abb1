"""`hushtune check` in a datastore workspace: a file's documents, and the tier of each licence."""

from collections import Counter
from pathlib import Path

from hushtune.base.terminal import format_table
from hushtune.engine import budgeted_data
from hushtune.pipelines.datastore.documents import read_documents
from hushtune.pipelines.datastore.intake import SHARED_ID
from hushtune.pipelines.datastore.licences import joined, tier_of
from hushtune.pipelines.datastore.settings import Settings
from hushtune.readers.faults import UnreadableFile
from hushtune.readers.sources import Source

_MOST_LICENCES = 30


def lines(source: Source, settings: Settings, root: Path) -> list[str]:
    kinds, words = Counter[str](), 0
    found: dict[str, tuple[str, str]] = {}
    terms: dict[str, list[str]] = {}
    for document in read_documents(source, settings.data, lambda _, kind: kinds.update([kind])):
        words += 0 if document.id in found else len(document.text.split())
        if found.setdefault(document.id, mark := (document.digest, document.source)) != mark:
            raise UnreadableFile(source, SHARED_ID, document.id)
        terms[document.id] = list(dict.fromkeys([*terms.get(document.id, ()), document.licence]))
    budgeted_data.clear_for_unprotected_use(
        source, (document.text for document in read_documents(source, settings.data))
    )
    licences = Counter(map(joined, terms.values()))
    rows = [("licence", "documents", "tier", "goes to")]
    for licence, count in licences.most_common(_MOST_LICENCES):
        tier = tier_of(licence, settings.licences.tiers)
        route = "the model" if settings.train.epochs and tier in settings.licences.allowed else "the store"
        rows.append((licence[:60] or "(none)", f"{count:,}", tier, route))
    more = [f"and {len(licences) - _MOST_LICENCES:,} more"] * (len(licences) > _MOST_LICENCES)
    return [
        f"{len(found):,} documents of {words:,} words, read as {'; '.join(kinds)}.",
        "",
        *format_table(rows),
        *more,
    ]
