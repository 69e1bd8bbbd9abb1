"""Changing and listing what a store holds. `overrides` maps keys of `params.yaml` to values."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hushtune.base.errors import BadInput, HushtuneError
from hushtune.engine import budgeted_data, restricted
from hushtune.engine.preflight import exposure
from hushtune.engine.preflight.refusal import PreflightContext
from hushtune.engine.preflight.stores import find_non_sample_data
from hushtune.pipelines.datastore import catalogue, duplicates, intake, removals
from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.here import Here, Overrides, PathName
from hushtune.pipelines.datastore.licences import tier_of
from hushtune.pipelines.datastore.results import Change, Listed
from hushtune.pipelines.datastore.settings import REPORT
from hushtune.pipelines.datastore.store import CATALOGUE, Store
from hushtune.readers.sources import FileOrFrame

_MOST_NAMED = 10


def add_documents(
    file: FileOrFrame, workspace: PathName = ".", *, encoding: str | None = None, overrides: Overrides = None
) -> Change:
    """Puts a file's documents in the store, whatever their licence, and encodes them alone."""
    here = Here.load(workspace, overrides)
    budgeted_data.check_no_budget(here.workspace)
    source = here.workspace.given(file, encoding)
    if (name := here.settings.data.name).startswith("sample-"):
        PreflightContext().raise_if_unwaived(find_non_sample_data(name, [source]), (), here.workspace.command)
    exposure.hide_from_git([source], here.workspace.root)
    with restricted.lock_folder(here.folder):
        new, returned = here.on_store(
            "add", lambda s: intake.add(s, source, here.settings.data, here.outdate)
        )
        here.bring_up("index")
    return Change(new, [f"These had been removed, and are back: {_some(returned)}."] if returned else [])


def remove_documents(
    ids: Sequence[str] = (),
    workspace: PathName = ".",
    *,
    sources: Sequence[str] = (),
    retrain: bool = False,
    overrides: Overrides = None,
) -> Change:
    """Takes documents out, with all that was computed from them. data.private cannot bring them back.

    For a document in the model's weights, `retrain` must agree to lose the model and all its keys.
    """
    ids, sources = ([names] if isinstance(names, str) else list(map(str, names)) for names in (ids, sources))
    if not (ids or sources):
        raise BadInput("Name the documents to remove, by id or with --source.")
    here = Here.load(workspace, overrides)

    def remove(store: Store) -> Change:
        entries = intake.named(store, ids, sources)
        trained = [entry.id for entry in entries if entry.is_trained and store.catalogue.fact("model")]
        if trained and not retrain:
            raise BadInput(
                f"Nothing was removed: the model was trained on {_some(trained)}. To delete the model and "
                "all keys as well, so that the next run makes them anew, add --retrain."
            )
        notes = _copies(store, entries) + _in_other_stores(here.folder, entries)
        notes += ["The model is deleted. To train it again: hushtune run"] if trained else []
        if entries:
            here.outdate()
            restricted.delete_results(here.workspace.root, REPORT)
        intake.remove(store, entries, sources)
        removals.share_with_workspace(store, here.workspace.root)
        if not all(entry.is_added for entry in entries):
            notes.append(f"{here.settings.data.private} is yours and was not changed. Delete them there too.")
        return Change([entry.id for entry in entries], notes)

    with restricted.lock_folder(here.folder):
        return here.on_store("remove", remove)


def list_documents(workspace: PathName = ".", *, overrides: Overrides = None) -> list[Listed]:
    """By source and id."""
    here = Here.load(workspace, overrides)
    with restricted.lock_folder(here.folder):
        entries = here.on_store("list", lambda store: list(store.catalogue.entries()))
    return [
        Listed(
            e.id, e.source, e.licence, tier_of(e.licence, here.settings.licences.tiers), bool(e.is_trained)
        )
        for e in sorted(entries, key=lambda entry: (entry.source, entry.id))
    ]


def _copies(store: Store, entries: list[Entry]) -> list[str]:
    leaving = {entry.id for entry in entries}
    staying = (store.document(entry) for entry in store.catalogue.entries() if entry.id not in leaving)
    try:
        copies = duplicates.copies_of([store.document(entry) for entry in entries], staying)
    except HushtuneError as error:
        # Damage elsewhere must not stop a removal.
        return [f"Copies in other documents were not looked for: {error}"]
    names = sorted({copy.stored for copy in copies})
    return [f"Much of the same text stays, in other documents: {_some(names)}."] if names else []


def _in_other_stores(folder: Path, entries: list[Entry]) -> list[str]:
    digests, names = {entry.digest for entry in entries}, []
    for path in sorted(folder.parent.glob(f"*/{CATALOGUE}")):
        if path.parent != folder:
            with suppress(HushtuneError), catalogue.opened(path) as other:
                names += [path.parent.name] * any(entry.digest in digests for entry in other.entries())
    return [f"The same text stays in the stores of other data sets: {_some(names)}."] if names else []


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
