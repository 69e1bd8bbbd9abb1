"""The ingest stage: it syncs the store's documents with data.private, all at once or not at all."""

from hushtune.engine import restricted
from hushtune.engine.jobs import UnprotectedJob
from hushtune.pipelines.datastore import removals
from hushtune.pipelines.datastore.changes import differs_from_stored, is_kept_out
from hushtune.pipelines.datastore.documents import Document, read_cleared_documents
from hushtune.pipelines.datastore.licences import join_licences
from hushtune.pipelines.datastore.settings import REPORT, Settings
from hushtune.pipelines.datastore.store import Store, open_store
from hushtune.readers.faults import UnreadableFile
from hushtune.readers.sources import Source

SHARED_ID = "two different documents share an id"
_ADDED_ID = "a row has the id of an added document, and another text, source or licence. Give it a new id"


def run(job: UnprotectedJob[Settings]) -> None:
    """Make the store hold the documents of data.private, except for what was added or removed by command."""
    source = job.settings.data.private_source(job.root)
    with open_store(job.folder) as store:
        removals.sync_with_workspace(store, job.root)
        was_removed = removals.load_removed_text_check(job.root)
        with store.transaction():
            store.catalogue.update(None, is_seen=False)
            for document in read_cleared_documents(source, job.settings.data):
                if was_removed(document.digest):
                    store.catalogue.record_removal("text", document.digest)
                if not is_kept_out(store, document):
                    _sync_document(store, document, source)
            store.drop(store.catalogue.iter_entries("NOT is_seen AND NOT is_added"))
            if store.catalogue.get_fact("has_dropped"):
                restricted.delete_results(job.root, REPORT)
        if store.catalogue.list_removals():
            job.notes.append("Documents that were removed by command stay out of the store.")


def _sync_document(store: Store, document: Document, source: Source) -> None:
    """Insert, update or replace one document of data.private. Raise `UnreadableFile` if its id is taken."""
    known = store.catalogue.find_entry(document.id)
    if known and known.is_added:
        if differs_from_stored(known, document):
            raise UnreadableFile(source, _ADDED_ID, document.id)
    elif known and known.is_seen:
        # With two sources, a removal by the second would miss it.
        if (known.digest, known.source) != (document.digest, document.source):
            raise UnreadableFile(source, SHARED_ID, document.id)
        if known.licence != document.licence:
            store.catalogue.update(document.id, licence=join_licences([known.licence, document.licence]))
    elif known and known.digest == document.digest:
        store.catalogue.update(document.id, is_seen=True, source=document.source, licence=document.licence)
    else:
        if known:
            store.drop([known])
        store.insert(document, is_added=False)
