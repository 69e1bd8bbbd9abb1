"""The tune stage: kNN's weight, k and temperature, from validation documents."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from hushtune.base.progress import progress_bar
from hushtune.engine.jobs import UnprotectedJob
from hushtune.pipelines.datastore import held_out
from hushtune.pipelines.datastore.encoding import language_of
from hushtune.pipelines.datastore.knn import KS, Mix, best_mix
from hushtune.pipelines.datastore.language import Language
from hushtune.pipelines.datastore.search import Searcher
from hushtune.pipelines.datastore.settings import Knn, Settings
from hushtune.pipelines.datastore.store import Store, opened

_MOST_TOKENS = 10_000
# For a store that has no document to spare.
_UNTUNED = Mix(weight=0.25, k=64, temperature=10.0)


def run(job: UnprotectedJob[Settings]) -> None:
    settings, given = job.settings, job.settings.knn.model_dump(exclude_none=True)
    with opened(job.folder) as store:
        mix = Mix(**asdict(_UNTUNED) | given)
        is_guess = len(given) < len(Knn.model_fields)
        held = held_out.for_tuning(store, settings.data, job.root) if is_guess else None
        if held and held.documents and held.rest:
            language, is_guess = language_of(store, settings, job.root), False
            mix = tuned(language, Searcher(store, held.rest, settings.index), held, settings.knn)
        store.catalogue.note(tuned=asdict(mix), is_guess=is_guess)
        store.commit()


def mix_of(store: Store) -> Mix:
    return Mix(**store.catalogue.fact("tuned"))


def tuned(language: Language, searcher: Searcher, held: held_out.HeldOut, given: Knn) -> Mix:
    parts = []
    with progress_bar("Tuning", len(windows := list(_windows(language, held)))) as advance:
        for window, new in windows:
            logs, states = language.scored(window, new)
            near = searcher.nearest(states, given.k or max(KS))
            parts.append((logs, near.distances, near.values == np.array(window[-new:])[:, None]))
            advance(1)
    logs, distances, hits = map(np.concatenate, zip(*parts, strict=True))
    return best_mix(logs, distances, hits, given)


def _windows(language: Language, held: held_out.HeldOut) -> Iterator[tuple[list[int], int]]:
    """The documents share the tokens, so that one long document does not decide alone."""
    left, each = _MOST_TOKENS, max(language.window, _MOST_TOKENS // len(held.documents))
    for document in held.documents:
        if left > 0:
            left -= len(tokens := language.tokens(document.text)[: min(each, held.tokens or each)])
            yield from language.windows(tokens)
