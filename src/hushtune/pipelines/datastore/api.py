"""Adding, removing and listing a store's documents."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hushtune.base.errors import BadInput, HushtuneError
from hushtune.engine import budgeted_data, restricted
from hushtune.engine.preflight import exposure
from hushtune.engine.preflight.refusal import PreflightContext
from hushtune.engine.preflight.stores import find_non_sample_data
from hushtune.pipelines.datastore import catalogue, changes, duplicates, removals
from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.context import Overrides, PathName, StoreContext
from hushtune.pipelines.datastore.licences import find_tier
from hushtune.pipelines.datastore.results import Change, Listed
from hushtune.pipelines.datastore.settings import REPORT
from hushtune.pipelines.datastore.store import CATALOGUE, Store
from hushtune.readers.sources import FileOrFrame

_MOST_NAMED = 10


def add_documents(
    file: FileOrFrame, workspace: PathName = ".", *, encoding: str | None = None, overrides: Overrides = None
) -> Change:
    """Add a file's documents to the store, and encode them. No other document is encoded again.

    The model is never trained on added documents, whatever their licence.

    Args:
        file: A file, a folder, a glob or a data frame of documents.
        workspace: The folder of a datastore workspace whose store was built.
        encoding: The encoding of the text files, if they are not in UTF-8.
        overrides: Values for keys of `params.yaml`, for this call only.

    Returns:
        The ids of the documents that were new, and notes for the user.

    Raises:
        BadInput: The file cannot be read, or one of its ids belongs to another text, source or licence.
            Nothing is added then.
        Refused: The store or one of the texts belongs to a data set with a privacy budget, or the store is
            the sample's.
    """
    context = StoreContext.load(workspace, overrides)
    budgeted_data.check_no_budget(context.workspace)
    source = context.workspace.resolve_file(file, encoding)
    name = context.settings.data.name
    if name.startswith("sample-"):
        PreflightContext().raise_if_unwaived(
            find_non_sample_data(name, [source]), (), context.workspace.command
        )
    exposure.hide_from_git([source], context.workspace.root)
    with restricted.lock_folder(context.folder):
        new, readmitted = context.run_on_store(
            "add", lambda store: changes.add(store, source, context.settings.data, context.mark_stages_stale)
        )
        context.run_stale_stages("index")
    notes = []
    if readmitted:
        notes.append(f"These had been removed, and are back: {_join_first_names(readmitted)}.")
    return Change(new, notes)


def remove_documents(
    ids: Sequence[str] = (),
    workspace: PathName = ".",
    *,
    sources: Sequence[str] = (),
    retrain: bool = False,
    overrides: Overrides = None,
) -> Change:
    """Remove documents from the store, and erase all that was computed from them.

    A later run does not bring them back from `data.private`. Only `add_documents` does.

    Args:
        ids: The ids of the documents to remove.
        workspace: The folder of a datastore workspace whose store was built.
        sources: Sources whose documents are all removed.
        retrain: Whether to delete the model and all keys, if the model was trained on one of the documents.
        overrides: Values for keys of `params.yaml`, for this call only.

    Returns:
        The ids of the documents that were removed, and notes on where their text still is.

    Raises:
        BadInput: An id or a source is unknown, or `retrain` is needed and not given. Nothing is removed then.
    """
    ids, sources = ([names] if isinstance(names, str) else list(map(str, names)) for names in (ids, sources))
    if not (ids or sources):
        raise BadInput("Name the documents to remove, by id or with --source.")
    context = StoreContext.load(workspace, overrides)

    def remove(store: Store) -> Change:
        """Remove the named documents from the open store, and return their ids with notes for the user."""
        entries = changes.find_named_documents(store, ids, sources)
        trained = [entry.id for entry in entries if entry.is_trained and store.catalogue.get_fact("model")]
        if trained and not retrain:
            raise BadInput(
                f"Nothing was removed: the model was trained on {_join_first_names(trained)}. To delete the "
                "model and all keys as well, so that the next run makes them anew, add --retrain."
            )
        notes = _warn_of_near_duplicates(store, entries) + _warn_of_other_stores(context.folder, entries)
        if trained:
            notes.append("The model is deleted. To train it again: hushtune run")
        if entries:
            context.mark_stages_stale()
            restricted.delete_results(context.workspace.root, REPORT)
        changes.remove(store, entries, sources)
        removals.sync_with_workspace(store, context.workspace.root)
        if not all(entry.is_added for entry in entries):
            notes.append(f"{context.settings.data.private} was not changed. Delete the documents there too.")
        return Change([entry.id for entry in entries], notes)

    with restricted.lock_folder(context.folder):
        return context.run_on_store("remove", remove)


def list_documents(workspace: PathName = ".", *, overrides: Overrides = None) -> list[Listed]:
    """List the store's documents, by source and then by id.

    Args:
        workspace: The folder of a datastore workspace whose store was built.
        overrides: Values for keys of `params.yaml`, for this call only.

    Returns:
        Each document's id, source, licence and tier, and whether the model was trained on it. No text is
            given.

    Raises:
        BadInput: The folder is not a datastore workspace, or its store was not built.
    """
    context = StoreContext.load(workspace, overrides)
    with restricted.lock_folder(context.folder):
        entries = context.run_on_store("list", lambda store: list(store.catalogue.iter_entries()))
    return [
        Listed(
            entry.id,
            entry.source,
            entry.licence,
            find_tier(entry.licence, context.settings.licences.tiers),
            bool(entry.is_trained),
        )
        for entry in sorted(entries, key=lambda entry: (entry.source, entry.id))
    ]


def _warn_of_near_duplicates(store: Store, entries: list[Entry]) -> list[str]:
    """Return a note that names the remaining documents with much of the removed ones' text, if any."""
    leaving = {entry.id for entry in entries}
    staying = (
        store.read_document(entry) for entry in store.catalogue.iter_entries() if entry.id not in leaving
    )
    try:
        copies = duplicates.find_near_duplicates([store.read_document(entry) for entry in entries], staying)
    except HushtuneError as error:
        # Damage elsewhere must not stop a removal.
        return [f"Copies in other documents were not looked for: {error}"]
    names = sorted({copy.stored for copy in copies})
    return [f"Much of the same text stays, in other documents: {_join_first_names(names)}."] if names else []


def _warn_of_other_stores(folder: Path, entries: list[Entry]) -> list[str]:
    """Return a note that names the vault's other stores that hold any of these documents' texts, if any."""
    digests, names = {entry.digest for entry in entries}, []
    for path in sorted(folder.parent.glob(f"*/{CATALOGUE}")):
        if path.parent != folder:
            with suppress(HushtuneError), catalogue.open_catalogue(path) as other:
                if any(entry.digest in digests for entry in other.iter_entries()):
                    names.append(path.parent.name)
    return (
        [f"The same text stays in the stores of other data sets: {_join_first_names(names)}."]
        if names
        else []
    )


def _join_first_names(names: list[str]) -> str:
    """Join the first ten names with commas, and say how many more there are."""
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
