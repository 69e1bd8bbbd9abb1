"""The documents to tune on and to test on. No text serves for both."""

from dataclasses import dataclass
from pathlib import Path

from hushtune.data.sources import is_there, located
from hushtune.datastore.catalogue import Entry
from hushtune.datastore.documents import Document, unbudgeted
from hushtune.datastore.settings import Data, Settings
from hushtune.datastore.store import Store
from hushtune.errors import BadInput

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
        if name and not is_there(located(name, root)):
            raise BadInput(f"data.{key} is {name}, and there is no such file. Null borrows stored documents.")


def for_test(store: Store, data: Data, root: Path) -> HeldOut:
    stored = store.stored()
    if data.public_test:
        return HeldOut(list(unbudgeted(located(data.public_test, root), data)), stored, None)
    tuned_on = {d.digest for d in _read(data.validation, data, root)}
    return _borrowed(store, stored, tuned_on)


def for_tuning(store: Store, data: Data, root: Path) -> HeldOut:
    stored, tested = store.stored(), {document.digest for document in for_test(store, data, root).documents}
    if not data.validation:
        return _borrowed(store, stored, tested)
    documents = [document for document in _read(data.validation, data, root) if document.digest not in tested]
    if not documents:
        raise BadInput("Every document of data.validation is also in data.public_test. They must differ.")
    # A copy in the store would make the store look perfect, and take all the weight.
    own = {document.digest for document in documents}
    return HeldOut(documents, [entry for entry in stored if entry.digest not in own], None)


def _read(name: str | None, data: Data, root: Path) -> list[Document]:
    return list(unbudgeted(located(name, root), data)) if name else []


def _borrowed(store: Store, stored: list[Entry], taken: set[str]) -> HeldOut:
    """From the end of the catalogue's order, since the quantiser learns from its start."""
    free = list({entry.digest: entry for entry in stored if entry.digest not in taken}.values())
    count = min(_MOST, max(1, len(stored) // _SHARE)) if len(free) > 1 else 0
    chosen = {entry.digest: entry for entry in free[len(free) - count :]}
    rest = [entry for entry in stored if entry.digest not in chosen]
    return HeldOut([store.document(entry) for entry in chosen.values()], rest, _BORROWED_TOKENS)
