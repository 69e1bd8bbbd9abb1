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
from hushtune.pipelines.datastore.catalogue import Catalogue, CatalogueDamaged, Entry, open_catalogue
from hushtune.pipelines.datastore.documents import Document
from hushtune.pipelines.datastore.flat_file import FlatFile, build_damage_error

CATALOGUE = "catalogue.sqlite"
# The SQL condition for a document that gets keys, since it is not in the model's weights.
SEARCHABLE = "NOT is_trained"
KEY_BYTES, VALUE_BYTES = 2, 4


@contextmanager
def open_store(folder: Path) -> Iterator["Store"]:
    """Open the store in this folder, and first clear what a killed change left behind.

    The caller must hold the folder's lock.
    """
    with open_catalogue(folder / CATALOGUE) as catalogue:
        store = Store(folder, catalogue)
        store.sweep()
        yield store


def purge(folder: Path, models: bool) -> None:
    """Delete all of a store's documents, with their keys and any model that was trained on them.

    The model goes whatever `models` says. The record of removals stays, unless the catalogue is damaged.
    """
    try:
        with open_store(folder) as store, store.transaction():
            store.drop(store.catalogue.iter_entries())
    except CatalogueDamaged:
        warnings.warn(
            "The catalogue was damaged, so only workspaces and backups still record its removals.",
            stacklevel=2,
        )
        for path in folder.iterdir():
            if path.name != "lock":
                remove(path)


class Store:
    """An open store: its catalogue, its flat files, and the paths of its trained model and quantiser."""

    def __init__(self, folder: Path, catalogue: Catalogue) -> None:
        """Locate the store's files in the folder, and create any flat file that is missing."""
        self.folder, self.catalogue, self._marker = folder, catalogue, folder / "unswept"
        self.model, self.quantiser = folder / "model", folder / "quantiser.faiss"
        self.new_model = folder / "new-model"
        self._files = [FlatFile(folder / f"{name}.bin") for name in ("texts", "keys", "values", "codes")]
        self.texts, self.keys, self.values, self.codes = self._files

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the block's changes, or on an error undo all since the last `commit`. Then sweep."""
        write_durably(self._marker, b"")
        try:
            yield
            self.commit()
        finally:
            self.catalogue.db.rollback()
            self.sweep()

    def commit(self) -> None:
        """Flush the flat files to disk, and then commit the catalogue that points into them."""
        for file in self._files:
            file.sync()
        self.catalogue.db.commit()

    def list_searchable(self) -> list[Entry]:
        """Return the documents that are searched, which are all that the model was not trained on."""
        return list(self.catalogue.iter_entries(SEARCHABLE))

    def read_text(self, entry: Entry) -> str:
        """Read a document's text. Raise `HushtuneError` if it does not match its digest."""
        content = self.texts.read(entry.text_at, entry.text_bytes)
        if hashlib.sha256(content).hexdigest() != entry.digest:
            raise build_damage_error(self.texts.path)
        return content.decode()

    def read_document(self, entry: Entry) -> Document:
        """Read a document's text, and return it with its id, source and licence."""
        return Document(entry.id, self.read_text(entry), entry.source, entry.licence)

    def insert(self, document: Document, is_added: bool) -> None:
        """Append a document to the store, with no keys yet, and discard the tuned kNN parameters."""
        start, content = self.texts.size, document.text.encode()
        self.texts.write(start, content)
        self.catalogue.db.execute(
            "INSERT INTO documents (id, source, licence, digest, text_at, text_bytes, is_added) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            (document.id, document.source, document.licence, document.digest, start, len(content), is_added),
        )
        self.catalogue.set_facts(tuned=None)

    def drop(self, entries: Iterable[Entry]) -> None:
        """Delete documents from the catalogue, with any model or quantiser that was trained on them.

        The sweep at the end of the transaction erases their bytes.
        """
        for entry in entries:
            if entry.is_trained and self.catalogue.get_fact("model"):
                self.drop_model()
            if entry.is_sampled and self.catalogue.get_fact("quantiser"):
                self.drop_codes()
            self.catalogue.db.execute("DELETE FROM documents WHERE id = ?", (entry.id,))
            self.catalogue.set_facts(tuned=None, has_dropped=True)

    def drop_model(self) -> None:
        """Mark the model as gone in the catalogue, and with it every key that it computed."""
        self.catalogue.set_facts(model=None)
        self.drop_keys()

    def drop_keys(self) -> None:
        """Mark every document as not encoded, and discard the codes that came from the keys."""
        self.catalogue.set_facts(encoder=None)
        self.catalogue.update(None, row=None, rows=0)
        self.drop_codes()

    def drop_codes(self) -> None:
        """Mark the quantiser, every IVF-PQ code and the tuned kNN parameters as gone in the catalogue."""
        self.catalogue.set_facts(quantiser=None, tuned=None)
        self.catalogue.update(None, is_coded=False, is_sampled=False)

    def sweep(self) -> None:
        """Erase every byte and file that the catalogue does not list, if a change has left its marker."""
        if not self._marker.exists():
            return
        catalogue = self.catalogue
        self.texts.keep_only(catalogue.iter_spans("text_at", "text_bytes"))
        self.keys.keep_only(
            catalogue.iter_spans("row", "rows"), KEY_BYTES * (catalogue.get_fact("width") or 0)
        )
        self.values.keep_only(catalogue.iter_spans("row", "rows"), VALUE_BYTES)
        self.codes.keep_only(
            catalogue.iter_spans("row", "rows * is_coded"), catalogue.get_fact("code_bytes") or 0
        )
        remove(self.new_model)
        if not catalogue.get_fact("model"):
            remove(self.model)
        if not catalogue.get_fact("quantiser"):
            for path in self.folder.glob("quantiser.*"):
                remove(path)
        if catalogue.get_fact("has_dropped"):
            self._clear_traces()
        self._marker.unlink()

    def _clear_traces(self) -> None:
        """Empty the private log and vacuum the catalogue, after documents were dropped.

        A logged error may quote a document, and SQLite may keep a row's copy in a page's spare room.
        """
        log = self.folder / "private.log"
        if log.exists():
            log.write_bytes(b"")
        self.catalogue.db.execute("VACUUM")
        self.catalogue.set_facts(has_dropped=False)
        self.catalogue.db.commit()
