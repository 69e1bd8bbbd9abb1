"""Asking a store, once or many times."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from hushtune.base.errors import BadInput
from hushtune.engine import budgeted_data, restricted
from hushtune.pipelines.datastore import guards
from hushtune.pipelines.datastore.context import Overrides, PathName, StoreContext
from hushtune.pipelines.datastore.results import Answer
from hushtune.pipelines.datastore.store import CATALOGUE
from hushtune.privacy.boundary.guard import run_guarded_in_folder

if TYPE_CHECKING:
    from hushtune.pipelines.datastore.answers import PredictorFactory

METHODS = ("knn", "context", "none")
# SQLite counts a file's transactions in these bytes.
_CHANGE_COUNTER = slice(24, 28)

Labels = Sequence[str] | Mapping[str, Sequence[str]]


class Datastore:
    """A store that is kept loaded for many questions. `hushtune.load_datastore` returns one.

    It loads the model and the index at the first question, and again only when the store has changed.
    """

    def __init__(self, context: StoreContext, method: str) -> None:
        """Keep the workspace and the method. Nothing is loaded until the first question."""
        self._context, self._method = context, method
        self._predictors: PredictorFactory | None = None
        self._loaded_version: object = None

    def ask(
        self,
        prompt: str,
        *,
        max_tokens: int = 40,
        temperature: float = 0.0,
        labels: Labels = (),
        neutral: str | None = None,
    ) -> Answer:
        """Continue a prompt with the help of the store, or with `labels` classify it.

        Args:
            prompt: The text to continue or to classify.
            max_tokens: The most tokens to generate.
            temperature: The sampling temperature. 0 takes the likeliest token.
            labels: Two or more labels to choose from, or a mapping from each label to the words that stand
                for it.
            neutral: A text with no content, such as the prompt's fixed part. Each word's probability is
                divided by its probability after this text, which evens out words that are likely after any
                text.

        Returns:
            The continuation or the likeliest label, with the documents that it came from.

        Raises:
            BadInput: An argument is out of range, or the workspace has no store.
            Refused: The store holds data that has a privacy budget.
        """
        context, words = self._context, _parse_labels(labels)
        _check_question(prompt, max_tokens, temperature, bool(neutral) and not words)
        budgeted_data.check_no_budget(context.workspace)

        def answer(predictors: "PredictorFactory") -> Answer:
            """Classify the prompt if there are labels, and otherwise continue it."""
            if words:
                return predictors(prompt).classify(prompt, words, neutral)
            return predictors(prompt).generate(prompt, max_tokens, temperature, context.settings.seed)

        with restricted.lock_folder(context.folder):
            return run_guarded_in_folder(context.folder, "ask", partial(answer, self._load_if_changed()))

    def _load_if_changed(self) -> "PredictorFactory":
        """Return the loaded model and index, after checking and reloading the store if it has changed.

        So a removal, by any process, holds from the very next answer.
        """
        from hushtune.pipelines.datastore.answers import load_predictors

        context = self._context
        if self._predictors is None or self._loaded_version != self._read_store_version():
            self._predictors = None
            context.run_on_store("ask", guards.check_no_budgeted_text)
            context.run_on_store("ask", lambda store: guards.check_only_sample(store, context.settings.data))
            context.run_stale_stages("tune" if self._method == "knn" else "train")
            load = partial(
                load_predictors, settings=context.settings, root=context.workspace.root, method=self._method
            )
            self._predictors, self._loaded_version = (
                context.run_on_store("ask", load),
                self._read_store_version(),
            )
        return self._predictors

    def _read_store_version(self) -> object:
        """Return a value that changes whenever the catalogue or the vault's budgets do."""
        path = self._context.folder / CATALOGUE
        if not path.exists():
            return None
        with path.open("rb") as file:
            return file.read(100)[_CHANGE_COUNTER], path.stat().st_mtime_ns, budgeted_data.digest_budgets()


def load_datastore(
    workspace: PathName = ".", *, method: str = "knn", overrides: Overrides = None
) -> Datastore:
    """Return a store that stays loaded, for asking many questions. The settings are read now, once.

    Args:
        workspace: The folder of a datastore workspace whose store was built.
        method: "knn" mixes the store's nearest tokens into each prediction, "context" puts the best passage
            before the prompt, and "none" uses the model alone.
        overrides: Values for keys of `params.yaml`, for this store only.

    Returns:
        An object whose `ask` answers one prompt.

    Raises:
        BadInput: There is no such method, or the workspace has no store.
    """
    if method not in METHODS:
        raise BadInput(f"There is no method {method!r}. Choose from: {', '.join(METHODS)}.")
    return Datastore(StoreContext.load(workspace, overrides), method)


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
    """Continue a prompt with the help of the store, or with `labels` pick the one that follows it best.

    It loads the model for this one question. `load_datastore` keeps it loaded for many.

    Args:
        prompt: The text to continue or to classify.
        workspace: The folder of a datastore workspace whose store was built.
        method: "knn" mixes the store's nearest tokens into each prediction, "context" puts the best passage
            before the prompt, and "none" uses the model alone.
        max_tokens: The most tokens to generate.
        temperature: The sampling temperature. 0 takes the likeliest token.
        labels: Two or more labels to choose from, or a mapping from each label to the words that stand for
            it.
        neutral: A text with no content, such as the prompt's fixed part. Each word's probability is divided
            by its probability after this text, which evens out words that are likely after any text.
        overrides: Values for keys of `params.yaml`, for this call only.

    Returns:
        The continuation or the likeliest label, with the documents that it came from.

    Raises:
        BadInput: An argument is out of range, or the workspace has no store.
        Refused: The store holds data that has a privacy budget.
    """
    store = load_datastore(workspace, method=method, overrides=overrides)
    return store.ask(prompt, max_tokens=max_tokens, temperature=temperature, labels=labels, neutral=neutral)


def _parse_labels(labels: Labels) -> dict[str, list[str]]:
    """Return the words that stand for each label. A label that has none stands for itself."""
    given = labels if isinstance(labels, Mapping) else dict.fromkeys(labels, ())
    words = {}
    for name, own in given.items():
        listed = [own] if isinstance(own, str) else own or [name]
        words[name] = [word.strip() for word in listed]
    if isinstance(labels, str) or len(words) == 1 or not all(all(own) for own in words.values()):
        raise BadInput("To classify, give two labels or more. Neither a label nor its word may be empty.")
    return words


def _check_question(prompt: str, max_tokens: int, temperature: float, has_unused_neutral: bool) -> None:
    """Raise `BadInput` for an empty prompt, a limit out of range, or a neutral text with no labels."""
    if not prompt.strip():
        raise BadInput("The prompt is empty.")
    if max_tokens < 1 or not 0 <= temperature < math.inf:
        raise BadInput("--max-tokens must be 1 or more, and --temperature 0 or more.")
    if has_unused_neutral:
        raise BadInput("--neutral is for classifying, so it needs --label.")
