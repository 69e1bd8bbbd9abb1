"""The record of removals: digests of ids, sources and texts. It outlives the store that it came from.

Backups and moves carry it, and each workspace keeps a copy, for a vault that is older than a removal.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

from hushtune.base.files import hash_json, read_document, write_document
from hushtune.engine import restricted
from hushtune.pipelines.datastore.store import CATALOGUE, Store, open_store

_PIPELINE = "datastore"


def in_vault(name: str | None = None) -> dict[str, list[str]]:
    """Read the vault's records of removals, by data set: of every store, or of the one with this name."""
    found = {}
    for path in sorted(restricted.data_set_folder(_PIPELINE, "*").parent.glob(f"*/{CATALOGUE}")):
        if name in (None, path.parent.name):
            with restricted.lock_folder(path.parent), open_store(path.parent) as store:
                found[path.parent.name] = sorted(store.catalogue.list_removals())
    return found


def into_vault(removals: dict[str, list[str]]) -> None:
    """Merge records of removals, by data set, into the vault's stores, and delete the documents they name."""
    for name, digests in removals.items():
        with (
            restricted.lock_folder(restricted.data_set_folder(_PIPELINE, name)) as folder,
            open_store(folder) as store,
        ):
            if not store.catalogue.list_removals().issuperset(digests):
                restricted.outdate_all(folder)
                _apply_removals(store, digests)


def sync_with_workspace(store: Store, root: Path) -> None:
    """Merge the store's record of removals with the workspace's copy, and write the result to both."""
    copy = root / restricted.RESULTS / "removals" / f"{store.folder.name}.json"
    _apply_removals(store, read_document(copy)["removed"] if copy.exists() else ())
    if digests := store.catalogue.list_removals():
        restricted.ensure_results_folder(root)
        write_document(copy, {"removed": sorted(digests)})


def _apply_removals(store: Store, digests: Iterable[str]) -> None:
    """Add digests to the store's record of removals, and delete the documents that the new ones match."""
    new = set(digests) - store.catalogue.list_removals()
    if not new:
        return
    with store.transaction():
        store.catalogue.db.executemany("INSERT INTO removed VALUES (?)", [(removal,) for removal in new])
        store.drop(
            entry
            for entry in store.catalogue.iter_entries()
            if any(
                hash_json(name) in new
                for name in (("id", entry.id), ("source", entry.source), ("text", entry.digest))
            )
        )


def load_removed_text_check(root: Path) -> Callable[[str], bool]:
    """Return a function that tells from a text's digest whether this workspace has ever removed it.

    It covers every data.name that the workspace has had. Only texts count, since ids may differ there.
    """
    copies = (root / restricted.RESULTS / "removals").glob("*.json")
    digests = {removal for copy in copies for removal in read_document(copy)["removed"]}
    return lambda digest: hash_json(["text", digest]) in digests
