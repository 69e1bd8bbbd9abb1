"""Documents coming in and going out. Each function changes all that it is given, or nothing."""

from collections.abc import Callable, Sequence

from hushtune.base.errors import BadInput, Refused
from hushtune.engine import budgeted_data, restricted
from hushtune.engine.jobs import UnprotectedJob
from hushtune.engine.templates import template_folder
from hushtune.pipelines.datastore import removals
from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.documents import Document, clear_documents, read_documents, unbudgeted
from hushtune.pipelines.datastore.licences import joined
from hushtune.pipelines.datastore.settings import REPORT, Data, Settings
from hushtune.pipelines.datastore.store import Store, opened
from hushtune.readers.faults import UnreadableFile
from hushtune.readers.sources import Source

SHARED_ID = "two different documents share an id"
_ADDED_ID = "a row has the id of an added document, and another text, source or licence. Give it a new id"


def ingest(job: UnprotectedJob[Settings]) -> None:
    """Makes the store follow data.private, but for what was added or removed by command."""
    source = job.settings.data.private_source(job.root)
    with opened(job.folder) as store:
        removals.share_with_workspace(store, job.root)
        was_removed = removals.texts_removed_in(job.root)
        with store.changing():
            store.catalogue.update(None, is_seen=False)
            for document in unbudgeted(source, job.settings.data):
                if was_removed(document.digest):
                    store.catalogue.bar("text", document.digest)
                if not is_barred(store, document):
                    _follow(store, document, source)
            store.drop(store.catalogue.entries("NOT is_seen AND NOT is_added"))
            if store.catalogue.fact("has_dropped"):
                restricted.delete_results(job.root, REPORT)
        if store.catalogue.removals():
            job.notes.append("Documents that were removed by command stay out of the store.")


def check_only_sample(store: Store, data: Data) -> None:
    """Every workspace with the sample can ask this store."""
    if not data.name.startswith("sample-"):
        return
    bundled = read_documents(
        template_folder() / "data/sample_documents.jsonl", Data(name=data.name, private=".")
    )
    if {entry.digest for entry in store.catalogue.entries()} - {document.digest for document in bundled}:
        raise Refused(
            f"The store of {data.name} holds documents that are not the sample's. To empty it: hushtune "
            f"vault purge {data.name}"
        )


def check_unbudgeted(store: Store) -> None:
    """A budget may have been opened, on the same texts, after they were stored."""
    if store.catalogue.fact("budgets") == (budgets := budgeted_data.digest_budgets()):
        return
    budgeted_data.log_comparison("a datastore")
    owners = budgeted_data.index_budgeted_texts()
    for entry in store.catalogue.entries() if owners else ():
        if name := owners.get(budgeted_data.hash_text(store.text_of(entry))):
            raise budgeted_data.unprotected_use_error(
                f"The stored document {entry.id!r} is a text of {name}, which has"
            )
    store.catalogue.note(budgets=budgets)
    store.commit()


def add(
    store: Store, source: Source, data: Data, on_change: Callable[[], None]
) -> tuple[list[str], list[str]]:
    """The ids that are new, and those of them that were removed before. `on_change` precedes the commit."""
    new, returned = [], []
    with store.changing():
        for document in clear_documents(source, data):
            if (known := store.catalogue.entry(document.id)) is None:
                returned += [document.id] * is_barred(store, document)
                store.put(document, is_added=True)
                new.append(document.id)
            elif _differs(known, document):
                raise BadInput(
                    f"Nothing was added: the id {document.id!r} belongs to another text, source or licence. "
                    "To replace a stored document, remove it first."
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
            store.catalogue.bar("text", entry.digest)
        for source in sources:
            store.catalogue.bar("source", source)
        store.drop(entries)


def is_barred(store: Store, document: Document) -> bool:
    """Under a new id or path it is the same document. A copy that the store kept at the time may stay."""
    barred, known = store.catalogue.is_barred, store.catalogue.entry(document.id)
    is_kept = known is not None and known.digest == document.digest
    by_name = barred("id", document.id) or barred("source", document.source)
    return by_name or (barred("text", document.digest) and not is_kept)


def _differs(known: Entry, document: Document) -> bool:
    return (known.digest, known.source, known.licence) != (document.digest, document.source, document.licence)


def _follow(store: Store, document: Document, source: Source) -> None:
    known = store.catalogue.entry(document.id)
    if known and known.is_added:
        if _differs(known, document):
            raise UnreadableFile(source, _ADDED_ID, document.id)
    elif known and known.is_seen:
        # With two sources, a removal by the second would miss it.
        if (known.digest, known.source) != (document.digest, document.source):
            raise UnreadableFile(source, SHARED_ID, document.id)
        if known.licence != document.licence:
            store.catalogue.update(document.id, licence=joined([known.licence, document.licence]))
    elif known and known.digest == document.digest:
        store.catalogue.update(document.id, is_seen=True, source=document.source, licence=document.licence)
    else:
        store.drop([known] if known else [])
        store.put(document, is_added=False)
