"""`hushtune check` in a datastore workspace: a file's documents, and the tier of each licence."""

from collections import Counter
from pathlib import Path

from hushtune.base.terminal import format_table
from hushtune.engine import budgeted_data
from hushtune.pipelines.datastore.documents import read_documents
from hushtune.pipelines.datastore.ingest import SHARED_ID
from hushtune.pipelines.datastore.licences import find_tier, join_licences
from hushtune.pipelines.datastore.settings import Settings
from hushtune.readers.faults import UnreadableFile
from hushtune.readers.sources import Source

_MOST_LICENCES = 30


def describe_file(source: Source, settings: Settings, root: Path) -> list[str]:
    """Return lines that count a file's documents, and say which licences go to the model or the store."""
    formats = Counter[str]()
    words = 0
    identities: dict[str, tuple[str, str]] = {}
    licences_by_id: dict[str, list[str]] = {}
    for document in read_documents(source, settings.data, lambda _, kind: formats.update([kind])):
        if document.id not in identities:
            identities[document.id] = document.digest, document.source
            licences_by_id[document.id] = []
            words += len(document.text.split())
        elif identities[document.id] != (document.digest, document.source):
            raise UnreadableFile(source, SHARED_ID, document.id)
        if document.licence not in licences_by_id[document.id]:
            licences_by_id[document.id].append(document.licence)
    budgeted_data.clear_for_unprotected_use(
        source, (document.text for document in read_documents(source, settings.data))
    )
    return [
        f"{len(identities):,} documents of {words:,} words, read as {'; '.join(formats)}.",
        "",
        *_format_licences(Counter(map(join_licences, licences_by_id.values())), settings),
    ]


def _format_licences(counts: Counter[str], settings: Settings) -> list[str]:
    """Return a table of the commonest licences, with each one's documents, tier and destination."""
    rows = [("licence", "documents", "tier", "goes to")]
    for licence, count in counts.most_common(_MOST_LICENCES):
        tier = find_tier(licence, settings.licences.tiers)
        route = "the model" if settings.train.epochs and tier in settings.licences.allowed else "the store"
        rows.append((licence[:60] or "(none)", f"{count:,}", tier, route))
    lines = list(format_table(rows))
    if len(counts) > _MOST_LICENCES:
        lines.append(f"and {len(counts) - _MOST_LICENCES:,} more")
    return lines
