"""Adding and removing documents by command. Each change applies to all its documents, or to none."""

from collections.abc import Callable, Sequence

from hushtune.base.errors import BadInput
from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.documents import Document, read_and_clear_documents
from hushtune.pipelines.datastore.settings import Data
from hushtune.pipelines.datastore.store import Store
from hushtune.readers.sources import Source


def add(
    store: Store, source: Source, data: Data, on_change: Callable[[], None]
) -> tuple[list[str], list[str]]:
    """Insert a file's new documents, and return their ids, and the ids of those that had been removed.

    If there are any, `on_change` is called just before the commit.
    """
    new, readmitted = [], []
    with store.transaction():
        for document in read_and_clear_documents(source, data):
            known = store.catalogue.find_entry(document.id)
            if known is None:
                if is_kept_out(store, document):
                    readmitted.append(document.id)
                store.insert(document, is_added=True)
                new.append(document.id)
            elif differs_from_stored(known, document):
                raise BadInput(
                    f"Nothing was added: the id {document.id!r} belongs to another text, source or licence. "
                    "To replace a stored document, remove it first."
                )
        if new:
            on_change()
    return new, readmitted


def find_named_documents(store: Store, ids: Sequence[str], sources: Sequence[str]) -> list[Entry]:
    """Return the documents that have any of these ids or sources. Raise `BadInput` for an unknown one.

    A name that was removed before is no error, so that a removal can be repeated.
    """
    found: dict[str, Entry] = {}
    for kind, name in [*(("id", name) for name in ids), *(("source", name) for name in sources)]:
        entries = {entry.id: entry for entry in store.catalogue.iter_entries(f"{kind} = ?", name)}
        if not (entries or store.catalogue.was_removed(kind, name)):
            raise BadInput(
                f"Nothing was removed: no document has the {kind} {name!r}. See: hushtune datastore list"
            )
        found |= entries
    return list(found.values())


def remove(store: Store, entries: Sequence[Entry], sources: Sequence[str]) -> None:
    """Delete documents from the store, and record their ids and texts, and the sources, as removed."""
    with store.transaction():
        for entry in entries:
            store.catalogue.record_removal("id", entry.id)
            store.catalogue.record_removal("text", entry.digest)
        for source in sources:
            store.catalogue.record_removal("source", source)
        store.drop(entries)


def is_kept_out(store: Store, document: Document) -> bool:
    """Return whether an earlier removal, by id, source or text, keeps this document out of the store.

    Under a new id or path it is the same document. A copy that the store kept at the time may stay.
    """
    was_removed, known = store.catalogue.was_removed, store.catalogue.find_entry(document.id)
    is_kept = known is not None and known.digest == document.digest
    by_name = was_removed("id", document.id) or was_removed("source", document.source)
    return by_name or (was_removed("text", document.digest) and not is_kept)


def differs_from_stored(known: Entry, document: Document) -> bool:
    """Return whether a document's text, source or licence differs from the stored one's."""
    return (known.digest, known.source, known.licence) != (document.digest, document.source, document.licence)
