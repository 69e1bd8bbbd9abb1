"""Asking a store, and changing what it holds. `overrides` maps keys of `params.yaml` to values."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from hushtune.base.errors import BadInput, HushtuneError
from hushtune.engine import overlap, restricted, unprotected_stage
from hushtune.engine.preflight import exposure
from hushtune.engine.preflight.refusal import Asker
from hushtune.engine.preflight.stores import beyond_sample
from hushtune.engine.stage import INGEST
from hushtune.engine.workspace import Workspace
from hushtune.pipelines.datastore import catalogue, duplicates, intake, removals
from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.licences import tier_of
from hushtune.pipelines.datastore.results import Answer, Change, Listed
from hushtune.pipelines.datastore.settings import REPORT, Settings
from hushtune.pipelines.datastore.store import CATALOGUE, Store, opened
from hushtune.privacy.boundary.guard import guarded_in
from hushtune.readers.sources import FileOrFrame

T = TypeVar("T")
PathName = str | os.PathLike[str]
Overrides = Mapping[str, Any] | None

METHODS = ("knn", "context", "none")
_MOST_NAMED = 10


def ask(
    prompt: str,
    workspace: PathName = ".",
    *,
    method: str = "knn",
    max_tokens: int = 40,
    temperature: float = 0.0,
    labels: Sequence[str] | Mapping[str, Sequence[str]] = (),
    neutral: str | None = None,
    overrides: Overrides = None,
) -> Answer:
    """Goes on with the prompt, or with `labels` picks the one that follows it best. A label may have words of
    its own. `neutral` is the prompt's fixed part, and evens out words that are likely after any text."""
    words = _words_of(labels)
    _check_question(prompt, method, max_tokens, temperature, bool(neutral) and not words)
    here = _Here.load(workspace, overrides)
    overlap.check_no_budget(here.workspace)

    def answer(store: Store) -> Answer:
        from hushtune.pipelines.datastore.answers import reader_for

        reader = reader_for(store, here.settings, here.workspace.root, method, prompt)
        if words:
            return reader.classified(prompt, words, neutral)
        return reader.generated(prompt, max_tokens, temperature, here.settings.seed)

    with restricted.sole_access(here.folder):
        here.on_store("ask", intake.check_unbudgeted)
        here.on_store("ask", lambda store: intake.check_only_sample(store, here.settings.data))
        here.bring_up("tune" if method == "knn" else "train")
        return here.on_store("ask", answer)


def add_documents(
    file: FileOrFrame, workspace: PathName = ".", *, encoding: str | None = None, overrides: Overrides = None
) -> Change:
    """Puts a file's documents in the store, whatever their licence, and encodes them alone."""
    here = _Here.load(workspace, overrides)
    overlap.check_no_budget(here.workspace)
    source = here.workspace.given(file, encoding)
    if (name := here.settings.data.name).startswith("sample-"):
        Asker().hear(beyond_sample(name, [source]), (), here.workspace.command)
    exposure.hide_from_git([source], here.workspace.root)
    with restricted.sole_access(here.folder):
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
    here = _Here.load(workspace, overrides)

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

    with restricted.sole_access(here.folder):
        return here.on_store("remove", remove)


def list_documents(workspace: PathName = ".", *, overrides: Overrides = None) -> list[Listed]:
    """By source and id."""
    here = _Here.load(workspace, overrides)
    with restricted.sole_access(here.folder):
        entries = here.on_store("list", lambda store: list(store.catalogue.entries()))
    return [
        Listed(
            e.id, e.source, e.licence, tier_of(e.licence, here.settings.licences.tiers), bool(e.is_trained)
        )
        for e in sorted(entries, key=lambda entry: (entry.source, entry.id))
    ]


@dataclass(frozen=True)
class _Here:
    workspace: Workspace
    settings: Settings
    folder: Path

    @classmethod
    def load(cls, root: PathName, overrides: Overrides) -> "_Here":
        workspace = Workspace.load(root, overrides)
        if not isinstance(settings := workspace.settings, Settings):
            raise BadInput(
                "This is no datastore workspace. To make one: hushtune init DIR --pipeline datastore"
            )
        if not ((folder := restricted.folder_of(workspace)) / CATALOGUE).exists():
            overlap.check_no_budget(workspace)
            raise BadInput(f"This vault has no store of {settings.data.name}. To build it: hushtune run")
        return cls(workspace, settings, folder)

    def on_store(self, verb: str, work: Callable[[Store], T]) -> T:
        def on_opened() -> T:
            with opened(self.folder) as store:
                return work(store)

        return guarded_in(self.folder, verb, on_opened)

    def bring_up(self, last: str) -> None:
        """All but ingest: only a run reads data.private."""
        for stage in self.workspace.stages.until(last)[1:]:
            unprotected_stage.bring_up(self.workspace, stage)

    def outdate(self) -> None:
        unprotected_stage.outdate_after(self.workspace, self.workspace.stages[INGEST])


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


def _words_of(labels: Sequence[str] | Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    given = labels if isinstance(labels, Mapping) else dict.fromkeys(labels, ())
    words = {
        name: [word.strip() for word in ([own] if isinstance(own, str) else own or [name])]
        for name, own in given.items()
    }
    if isinstance(labels, str) or len(words) == 1 or not all(all(own) for own in words.values()):
        raise BadInput("To classify, give two labels or more. Neither a label nor its word may be empty.")
    return words


def _check_question(
    prompt: str, method: str, max_tokens: int, temperature: float, idle_neutral: bool
) -> None:
    if not prompt.strip():
        raise BadInput("The prompt is empty.")
    if method not in METHODS:
        raise BadInput(f"There is no method {method!r}. Choose from: {', '.join(METHODS)}.")
    if max_tokens < 1 or not 0 <= temperature < math.inf:
        raise BadInput("--max-tokens must be 1 or more, and --temperature 0 or more.")
    if idle_neutral:
        raise BadInput("--neutral is for classifying, so it needs --label.")
