"""The record of removals: digests of ids, sources and texts. It outlives the store that it came from.

Backups and moves carry it, and each workspace keeps a copy, for a vault that is older than a removal.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

from hushtune.base.files import hash_json, read_document, write_document
from hushtune.engine import restricted
from hushtune.pipelines.datastore.store import CATALOGUE, Store, opened

_PIPELINE = "datastore"


def in_vault(name: str | None = None) -> dict[str, list[str]]:
    """By data set, for every store or for the one of that name."""
    found = {}
    for path in sorted(restricted.data_set_folder(_PIPELINE, "*").parent.glob(f"*/{CATALOGUE}")):
        if name in (None, path.parent.name):
            with restricted.lock_folder(path.parent), opened(path.parent) as store:
                found[path.parent.name] = sorted(store.catalogue.removals())
    return found


def into_vault(removals: dict[str, list[str]]) -> None:
    for name, marks in removals.items():
        with (
            restricted.lock_folder(restricted.data_set_folder(_PIPELINE, name)) as folder,
            opened(folder) as store,
        ):
            if not store.catalogue.removals().issuperset(marks):
                restricted.outdate_all(folder)
                _take_in(store, marks)


def share_with_workspace(store: Store, root: Path) -> None:
    """Afterwards the store and the workspace each know what either did."""
    copy = root / restricted.RESULTS / "removals" / f"{store.folder.name}.json"
    _take_in(store, read_document(copy)["removed"] if copy.exists() else ())
    if marks := store.catalogue.removals():
        restricted.ensure_results_folder(root)
        write_document(copy, {"removed": sorted(marks)})


def _take_in(store: Store, marks: Iterable[str]) -> None:
    if not (new := set(marks) - store.catalogue.removals()):
        return
    with store.changing():
        store.catalogue.db.executemany("INSERT INTO removed VALUES (?)", [(mark,) for mark in new])
        store.drop(
            entry
            for entry in store.catalogue.entries()
            if any(
                hash_json(name) in new
                for name in (("id", entry.id), ("source", entry.source), ("text", entry.digest))
            )
        )


def texts_removed_in(root: Path) -> Callable[[str], bool]:
    """By a text's digest, whether this workspace removed it under any data.name. Ids may differ there."""
    copies = (root / restricted.RESULTS / "removals").glob("*.json")
    marks = {mark for copy in copies for mark in read_document(copy)["removed"]}
    return lambda digest: hash_json(["text", digest]) in marks
