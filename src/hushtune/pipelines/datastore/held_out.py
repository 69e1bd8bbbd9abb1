"""The documents to tune on and to test on. No text serves for both."""

from dataclasses import dataclass
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.documents import Document, unbudgeted
from hushtune.pipelines.datastore.duplicates import copies_of
from hushtune.pipelines.datastore.settings import Data, Settings
from hushtune.pipelines.datastore.store import Store
from hushtune.readers.sources import resolve_source, source_exists

_SHARE, _MOST = 20, 40
_BORROWED_TOKENS = 1024


@dataclass(frozen=True)
class HeldOut:
    documents: list[Document]
    rest: list[Entry]
    """What is searched meanwhile."""
    tokens: int | None
    """How many of each document's are scored. None is all."""


def check(settings: Settings, root: Path) -> None:
    for key, name in (("validation", settings.data.validation), ("public_test", settings.data.public_test)):
        if name and not source_exists(resolve_source(name, root)):
            raise BadInput(f"data.{key} is {name}, and there is no such file. Null borrows stored documents.")


def for_test(store: Store, data: Data, root: Path) -> HeldOut:
    stored = store.stored()
    if data.public_test:
        return HeldOut(_read(store, data.public_test, data, root), stored, None)
    return _borrowed(store, stored, {d.digest for d in _read(store, data.validation, data, root)})


def for_tuning(store: Store, data: Data, root: Path) -> HeldOut:
    """Neither a test document nor a near-duplicate of one is tuned on, and a borrowed one is not searched."""
    test, given = for_test(store, data, root), _read(store, data.validation, data, root)
    if not data.validation:
        copies = {copy.stored for copy in copies_of(test.documents, map(store.document, test.rest))}
        return _borrowed(store, test.rest, {entry.digest for entry in test.rest if entry.id in copies})
    copies = {copy.stored for copy in copies_of(test.documents, given)}
    documents = [document for document in given if document.id not in copies]
    if given and not documents:
        raise BadInput(
            "Every document of data.validation is, or nearly is, a test document. They must differ."
        )
    # A copy in the store would make the store look perfect, and take all the weight.
    own = {document.digest for document in documents}
    return HeldOut(documents, [entry for entry in test.rest if entry.digest not in own], None)


def _read(store: Store, name: str | None, data: Data, root: Path) -> list[Document]:
    documents = unbudgeted(resolve_source(name, root), data) if name else ()
    return [document for document in documents if not store.catalogue.is_barred("text", document.digest)]


def _borrowed(store: Store, stored: list[Entry], taken: set[str]) -> HeldOut:
    """From the end of the catalogue's order, since the quantiser learns from its start."""
    free = list({entry.digest: entry for entry in stored if entry.digest not in taken}.values())
    count = min(_MOST, max(1, len(stored) // _SHARE)) if len(free) > 1 else 0
    chosen = {entry.digest: entry for entry in free[len(free) - count :]}
    rest = [entry for entry in stored if entry.digest not in chosen]
    return HeldOut([store.document(entry) for entry in chosen.values()], rest, _BORROWED_TOKENS)
