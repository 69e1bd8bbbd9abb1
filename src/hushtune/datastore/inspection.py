"""`hushtune check` in a datastore workspace: a file's documents, and the tier of each licence."""

from collections import Counter

from hushtune.data.faults import UnreadableFile
from hushtune.data.sources import Source
from hushtune.datastore.documents import read_documents
from hushtune.datastore.intake import SHARED_ID
from hushtune.datastore.licences import tier_of
from hushtune.datastore.settings import Settings
from hushtune.stages.workspace import Workspace
from hushtune.terminal import table

_MOST_LICENCES = 30


def lines(source: Source, workspace: Workspace) -> list[str]:
    settings, kinds, licences, words = workspace.settings, Counter[str](), Counter[str](), 0
    assert isinstance(settings, Settings)
    digests: dict[str, str] = {}
    for document in read_documents(source, settings.data, lambda _, kind: kinds.update([kind])):
        if document.id not in digests:
            licences[document.licence] += 1
            words += len(document.text.split())
        if digests.setdefault(document.id, document.digest) != document.digest:
            raise UnreadableFile(source, SHARED_ID, document.id)
    rows = [("licence", "documents", "tier", "goes to")]
    for licence, count in licences.most_common(_MOST_LICENCES):
        tier = tier_of(licence, settings.licences.tiers)
        route = "the model" if settings.train.epochs and tier in settings.licences.allowed else "the store"
        rows.append((licence[:60] or "(none)", f"{count:,}", tier, route))
    more = [f"and {len(licences) - _MOST_LICENCES:,} more"] * (len(licences) > _MOST_LICENCES)
    return [
        f"{len(digests):,} documents of {words:,} words, read as {'; '.join(kinds)}.",
        "",
        *table(rows),
        *more,
    ]
