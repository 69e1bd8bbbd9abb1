"""The store on disk: a catalogue, and flat files of texts, keys, values and codes.

Bytes and files count only while the catalogue vouches for them. A change first leaves a marker, and ends
with a sweep that clears all the rest. After a kill, the next to open the store finds the marker and sweeps.
"""

import hashlib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hushtune.base.files import remove, write_durably
from hushtune.pipelines.datastore import catalogue
from hushtune.pipelines.datastore.catalogue import Catalogue, Entry
from hushtune.pipelines.datastore.columns import Column, damaged
from hushtune.pipelines.datastore.documents import Document

CATALOGUE = "catalogue.sqlite"
STORED = "NOT is_trained"
KEY_BYTES, VALUE_BYTES = 2, 4


@contextmanager
def opened(folder: Path) -> Iterator["Store"]:
    """The caller has sole access to the folder."""
    with catalogue.opened(folder / CATALOGUE) as listed:
        store = Store(folder, listed)
        store.sweep()
        yield store


def purge(folder: Path, models: bool) -> None:
    """Its model goes with its documents. The record of removals stays, unless its catalogue is damaged."""
    try:
        with opened(folder) as store, store.changing():
            store.drop(store.catalogue.entries())
    except catalogue.Damaged:
        warnings.warn(
            "The catalogue was damaged, so only workspaces and backups still record its removals.",
            stacklevel=2,
        )
        for path in (path for path in folder.iterdir() if path.name != "lock"):
            remove(path)


class Store:
    def __init__(self, folder: Path, listed: Catalogue) -> None:
        self.folder, self.catalogue, self._marker = folder, listed, folder / "unswept"
        self.model, self.quantiser = folder / "model", folder / "quantiser.faiss"
        self.new_model = folder / "new-model"
        self._columns = [Column(folder / f"{name}.bin") for name in ("texts", "keys", "values", "codes")]
        self.texts, self.keys, self.values, self.codes = self._columns

    @contextmanager
    def changing(self) -> Iterator[None]:
        """All or nothing, back to the last `commit`."""
        write_durably(self._marker, b"")
        try:
            yield
            self.commit()
        finally:
            self.catalogue.db.rollback()
            self.sweep()

    def commit(self) -> None:
        for column in self._columns:
            column.sync()
        self.catalogue.db.commit()

    def stored(self) -> list[Entry]:
        return list(self.catalogue.entries(STORED))

    def text_of(self, entry: Entry) -> str:
        content = self.texts.read(entry.text_at, entry.text_bytes)
        if hashlib.sha256(content).hexdigest() != entry.digest:
            raise damaged(self.texts.path)
        return content.decode()

    def document(self, entry: Entry) -> Document:
        return Document(entry.id, self.text_of(entry), entry.source, entry.licence)

    def put(self, document: Document, is_added: bool) -> None:
        self.texts.write(start := self.texts.size, content := document.text.encode())
        self.catalogue.db.execute(
            "INSERT INTO documents (id, source, licence, digest, text_at, text_bytes, is_added) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            (document.id, document.source, document.licence, document.digest, start, len(content), is_added),
        )
        self.catalogue.note(tuned=None)

    def drop(self, entries: Iterable[Entry]) -> None:
        """With all that was computed from them."""
        for entry in entries:
            if entry.is_trained and self.catalogue.fact("model"):
                self.drop_model()
            if entry.is_sampled and self.catalogue.fact("quantiser"):
                self.drop_codes()
            self.catalogue.db.execute("DELETE FROM documents WHERE id = ?", (entry.id,))
            self.catalogue.note(tuned=None, has_dropped=True)

    def drop_model(self) -> None:
        self.catalogue.note(model=None)
        self.drop_keys()

    def drop_keys(self) -> None:
        self.catalogue.note(encoder=None)
        self.catalogue.update(None, row=None, rows=0)
        self.drop_codes()

    def drop_codes(self) -> None:
        self.catalogue.note(quantiser=None, tuned=None)
        self.catalogue.update(None, is_coded=False, is_sampled=False)

    def sweep(self) -> None:
        if not self._marker.exists():
            return
        listed = self.catalogue
        self.texts.keep_only(listed.spans("text_at", "text_bytes"))
        self.keys.keep_only(listed.spans("row", "rows"), KEY_BYTES * (listed.fact("width") or 0))
        self.values.keep_only(listed.spans("row", "rows"), VALUE_BYTES)
        self.codes.keep_only(listed.spans("row", "rows * is_coded"), listed.fact("code_bytes") or 0)
        remove(self.new_model)
        if not listed.fact("model"):
            remove(self.model)
        for path in self.folder.glob("quantiser.*") if not listed.fact("quantiser") else ():
            remove(path)
        if listed.fact("has_dropped"):
            self._clear_traces()
        self._marker.unlink()

    def _clear_traces(self) -> None:
        """A logged error may quote a document, and SQLite may keep a row's copy in a page's spare room."""
        if (log := self.folder / "private.log").exists():
            log.write_bytes(b"")
        self.catalogue.db.execute("VACUUM")
        self.catalogue.note(has_dropped=False)
        self.catalogue.db.commit()
