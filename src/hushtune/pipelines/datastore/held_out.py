"""The documents to tune on and to test on. No text serves for both."""

from dataclasses import dataclass
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.documents import Document, read_cleared_documents
from hushtune.pipelines.datastore.duplicates import find_near_duplicates
from hushtune.pipelines.datastore.settings import Data, Settings
from hushtune.pipelines.datastore.store import Store
from hushtune.readers.sources import resolve_source, source_exists

_ONE_IN, _MOST_BORROWED = 20, 40
_BORROWED_TOKENS = 1024


@dataclass(frozen=True)
class HeldOut:
    """A validation or test split."""

    documents: list[Document]
    searched: list[Entry]
    """The stored documents that are searched while these are scored."""
    tokens: int | None
    """How many tokens of each document are scored. None is all."""


def check_files_exist(settings: Settings, root: Path) -> None:
    """Raise `BadInput` if data.validation or data.public_test names a file that does not exist."""
    for key, name in (("validation", settings.data.validation), ("public_test", settings.data.public_test)):
        if name and not source_exists(resolve_source(name, root)):
            raise BadInput(
                f"data.{key} is {name}, and there is no such file. To hold out some of the stored documents "
                "instead, set it to null."
            )


def choose_test_split(store: Store, data: Data, root: Path) -> HeldOut:
    """Return the test documents: those of data.public_test, or else some that are held out of the store."""
    stored = store.list_searchable()
    if data.public_test:
        return HeldOut(_read_held_out_file(store, data.public_test, data, root), stored, None)
    return _hold_out_stored(
        store, stored, {d.digest for d in _read_held_out_file(store, data.validation, data, root)}
    )


def choose_validation_split(store: Store, data: Data, root: Path) -> HeldOut:
    """Return the documents to tune on: those of data.validation, or else some held out of the store.

    Neither a test document nor a near-duplicate of one is tuned on, and one that is held out is not searched.
    """
    test, given = (
        choose_test_split(store, data, root),
        _read_held_out_file(store, data.validation, data, root),
    )
    if not data.validation:
        copies = {
            copy.stored
            for copy in find_near_duplicates(test.documents, map(store.read_document, test.searched))
        }
        return _hold_out_stored(
            store, test.searched, {entry.digest for entry in test.searched if entry.id in copies}
        )
    copies = {copy.stored for copy in find_near_duplicates(test.documents, given)}
    documents = [document for document in given if document.id not in copies]
    if given and not documents:
        raise BadInput(
            "Every document of data.validation is, or nearly is, a test document. They must differ."
        )
    # A copy in the store would make the store look perfect, and take all the weight.
    own = {document.digest for document in documents}
    return HeldOut(documents, [entry for entry in test.searched if entry.digest not in own], None)


def _read_held_out_file(store: Store, name: str | None, data: Data, root: Path) -> list[Document]:
    """Read a validation or test file, without any text that was removed. With no file, return nothing."""
    documents = read_cleared_documents(resolve_source(name, root), data) if name else ()
    return [document for document in documents if not store.catalogue.was_removed("text", document.digest)]


def _hold_out_stored(store: Store, stored: list[Entry], excluded_digests: set[str]) -> HeldOut:
    """Hold out a twentieth of the stored documents, 40 at most, none of which has an excluded digest.

    They come from the end of the catalogue's order, since the quantiser learns from its start.
    """
    free = list({entry.digest: entry for entry in stored if entry.digest not in excluded_digests}.values())
    count = min(_MOST_BORROWED, max(1, len(stored) // _ONE_IN)) if len(free) > 1 else 0
    chosen = {entry.digest: entry for entry in free[len(free) - count :]}
    searched = [entry for entry in stored if entry.digest not in chosen]
    return HeldOut([store.read_document(entry) for entry in chosen.values()], searched, _BORROWED_TOKENS)
