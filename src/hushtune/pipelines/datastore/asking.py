"""Asking a store, once or many times. `overrides` maps keys of `params.yaml` to values."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from hushtune.base.errors import BadInput
from hushtune.engine import budgeted_data, restricted
from hushtune.pipelines.datastore import intake
from hushtune.pipelines.datastore.here import Here, Overrides, PathName
from hushtune.pipelines.datastore.results import Answer
from hushtune.pipelines.datastore.store import CATALOGUE
from hushtune.privacy.boundary.guard import run_guarded_in_folder

if TYPE_CHECKING:
    from hushtune.pipelines.datastore.answers import Readers

METHODS = ("knn", "context", "none")
# SQLite counts a file's transactions in these bytes.
_CHANGE_COUNTER = slice(24, 28)

Labels = Sequence[str] | Mapping[str, Sequence[str]]


class Datastore:
    """It loads the model and the index at the first question, and again only when the store has changed."""

    def __init__(self, here: Here, method: str) -> None:
        self._here, self._method = here, method
        self._readers: Readers | None = None
        self._loaded: object = None

    def ask(
        self,
        prompt: str,
        *,
        max_tokens: int = 40,
        temperature: float = 0.0,
        labels: Labels = (),
        neutral: str | None = None,
    ) -> Answer:
        """As `hushtune.ask`."""
        here, words = self._here, _words_of(labels)
        _check_question(prompt, max_tokens, temperature, bool(neutral) and not words)
        budgeted_data.check_no_budget(here.workspace)

        def answer(readers: "Readers") -> Answer:
            if words:
                return readers(prompt).classify(prompt, words, neutral)
            return readers(prompt).generated(prompt, max_tokens, temperature, here.settings.seed)

        with restricted.lock_folder(here.folder):
            return run_guarded_in_folder(here.folder, "ask", partial(answer, self._up_to_date()))

    def _up_to_date(self) -> "Readers":
        """A removal, by any process, holds from the very next answer."""
        from hushtune.pipelines.datastore.answers import readers_of

        here = self._here
        if self._readers is None or self._loaded != self._state():
            self._readers = None
            here.on_store("ask", intake.check_unbudgeted)
            here.on_store("ask", lambda store: intake.check_only_sample(store, here.settings.data))
            here.bring_up("tune" if self._method == "knn" else "train")
            load = partial(readers_of, settings=here.settings, root=here.workspace.root, method=self._method)
            self._readers, self._loaded = here.on_store("ask", load), self._state()
        return self._readers

    def _state(self) -> object:
        if not (path := self._here.folder / CATALOGUE).exists():
            return None
        with path.open("rb") as file:
            return file.read(100)[_CHANGE_COUNTER], path.stat().st_mtime_ns, budgeted_data.digest_budgets()


def load_datastore(
    workspace: PathName = ".", *, method: str = "knn", overrides: Overrides = None
) -> Datastore:
    """For many questions. The settings are read now, once."""
    if method not in METHODS:
        raise BadInput(f"There is no method {method!r}. Choose from: {', '.join(METHODS)}.")
    return Datastore(Here.load(workspace, overrides), method)


def ask(
    prompt: str,
    workspace: PathName = ".",
    *,
    method: str = "knn",
    max_tokens: int = 40,
    temperature: float = 0.0,
    labels: Labels = (),
    neutral: str | None = None,
    overrides: Overrides = None,
) -> Answer:
    """Goes on with the prompt, or with `labels` picks the one that follows it best. A label may have words of
    its own. `neutral` is the prompt's fixed part, and evens out words that are likely after any text."""
    store = load_datastore(workspace, method=method, overrides=overrides)
    return store.ask(prompt, max_tokens=max_tokens, temperature=temperature, labels=labels, neutral=neutral)


def _words_of(labels: Labels) -> dict[str, list[str]]:
    given = labels if isinstance(labels, Mapping) else dict.fromkeys(labels, ())
    words = {
        name: [word.strip() for word in ([own] if isinstance(own, str) else own or [name])]
        for name, own in given.items()
    }
    if isinstance(labels, str) or len(words) == 1 or not all(all(own) for own in words.values()):
        raise BadInput("To classify, give two labels or more. Neither a label nor its word may be empty.")
    return words


def _check_question(prompt: str, max_tokens: int, temperature: float, idle_neutral: bool) -> None:
    if not prompt.strip():
        raise BadInput("The prompt is empty.")
    if max_tokens < 1 or not 0 <= temperature < math.inf:
        raise BadInput("--max-tokens must be 1 or more, and --temperature 0 or more.")
    if idle_neutral:
        raise BadInput("--neutral is for classifying, so it needs --label.")
