"""Documents coming in and going out. Each function changes all that it is given, or nothing."""

from collections.abc import Callable, Sequence

from hushtune.data.faults import UnreadableFile
from hushtune.data.sources import Source, located
from hushtune.datastore.catalogue import Entry
from hushtune.datastore.documents import Document, unbudgeted
from hushtune.datastore.settings import Data, Settings
from hushtune.datastore.store import Store, opened
from hushtune.errors import BadInput
from hushtune.stages.unprotected import Job

SHARED_ID = "two different documents share an id"


def ingest(job: Job[Settings]) -> None:
    """Makes the store follow data.private, but for what was added or removed by command."""
    source = located(job.settings.data.private, job.root, fresh=True)
    with opened(job.folder) as store, store.changing():
        store.catalogue.update(None, is_seen=False)
        has_barred = False
        for document in unbudgeted(source, job.settings.data):
            if is_barred(store, document):
                has_barred = True
            else:
                _follow(store, document, source)
        store.drop(store.catalogue.entries("NOT is_seen AND NOT is_added"))
    if has_barred:
        job.notes.append("data.private still holds documents that were removed. They stay out of the store.")


def add(
    store: Store, source: Source, data: Data, on_change: Callable[[], None]
) -> tuple[list[str], list[str]]:
    """The ids that are new, and those of them that were removed before. `on_change` precedes the commit."""
    new, returned = [], []
    with store.changing():
        for document in unbudgeted(source, data):
            if (known := store.catalogue.entry(document.id)) is None:
                store.put(document, is_added=True)
                new.append(document.id)
                returned += [document.id] * is_barred(store, document)
            elif known.digest != document.digest:
                raise BadInput(
                    f"Nothing was added: the id {document.id!r} belongs to another text. To replace a stored "
                    "one, remove it first."
                )
        if new:
            on_change()
    return new, returned


def named(store: Store, ids: Sequence[str], sources: Sequence[str]) -> list[Entry]:
    """A name that was removed before is no error, so that a removal can be repeated."""
    found: dict[str, Entry] = {}
    for kind, name in [*(("id", name) for name in ids), *(("source", name) for name in sources)]:
        entries = {entry.id: entry for entry in store.catalogue.entries(f"{kind} = ?", name)}
        if not (entries or store.catalogue.is_barred(kind, name)):
            raise BadInput(
                f"Nothing was removed: no document has the {kind} {name!r}. See: hushtune datastore list"
            )
        found |= entries
    return list(found.values())


def remove(store: Store, entries: Sequence[Entry], sources: Sequence[str]) -> None:
    with store.changing():
        for entry in entries:
            store.catalogue.bar("id", entry.id)
        for source in sources:
            store.catalogue.bar("source", source)
        store.drop(entries)


def is_barred(store: Store, document: Document) -> bool:
    return store.catalogue.is_barred("id", document.id) or store.catalogue.is_barred(
        "source", document.source
    )


def _follow(store: Store, document: Document, source: Source) -> None:
    known = store.catalogue.entry(document.id)
    if known and known.digest != document.digest:
        if known.is_seen or known.is_added:
            raise UnreadableFile(source, SHARED_ID, document.id)
        store.drop([known])
        known = None
    if known is None:
        store.put(document, is_added=False)
    elif not known.is_seen:
        store.catalogue.update(document.id, is_seen=True, source=document.source, licence=document.licence)
    elif known.licence != document.licence:
        # A row that is repeated under other terms is bound by both.
        store.catalogue.update(document.id, licence=f"{known.licence}, {document.licence}")
