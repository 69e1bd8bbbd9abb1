"""The tune stage: kNN's weight, k and temperature, from validation documents."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from hushtune.base.progress import progress_bar
from hushtune.engine.jobs import UnprotectedJob
from hushtune.pipelines.datastore import held_out
from hushtune.pipelines.datastore.encoding import load_language_model
from hushtune.pipelines.datastore.knn import K_CHOICES, KnnParams, find_best_params
from hushtune.pipelines.datastore.language_model import LanguageModel
from hushtune.pipelines.datastore.search import Searcher
from hushtune.pipelines.datastore.settings import Knn, Settings
from hushtune.pipelines.datastore.store import Store, open_store

_MOST_TOKENS = 10_000
# For a store that has no document to spare.
_UNTUNED = KnnParams(weight=0.25, k=64, temperature=10.0)


def run(job: UnprotectedJob[Settings]) -> None:
    """Tune the kNN settings that are null on the validation documents, and store the result.

    With no document to tune on, they get fixed values.
    """
    settings, given = job.settings, job.settings.knn.model_dump(exclude_none=True)
    with open_store(job.folder) as store:
        knn_params = KnnParams(**asdict(_UNTUNED) | given)
        is_guess = len(given) < len(Knn.model_fields)
        validation = held_out.choose_validation_split(store, settings.data, job.root) if is_guess else None
        if validation and validation.documents and validation.searched:
            lm, is_guess = load_language_model(store, settings, job.root), False
            knn_params = _fit_knn_params(
                lm, Searcher(store, validation.searched, settings.index), validation, settings.knn
            )
        store.catalogue.set_facts(tuned=asdict(knn_params), is_guess=is_guess)
        store.commit()


def read_knn_params(store: Store) -> KnnParams:
    """Return the kNN weight, k and temperature that the tune stage stored."""
    return KnnParams(**store.catalogue.get_fact("tuned"))


def _fit_knn_params(
    lm: LanguageModel, searcher: Searcher, validation: held_out.HeldOut, given: Knn
) -> KnnParams:
    """Score the validation documents, and return the kNN parameters that predict them best."""
    parts = []
    windows = list(_iter_validation_windows(lm, validation))
    with progress_bar("Tuning", len(windows)) as advance:
        for window, new in windows:
            log_probs, states = lm.score(window, new)
            neighbours = searcher.find_nearest(states, given.k or max(K_CHOICES))
            parts.append(
                (log_probs, neighbours.distances, neighbours.values == np.array(window[-new:])[:, None])
            )
            advance(1)
    log_probs, distances, hits = map(np.concatenate, zip(*parts, strict=True))
    return find_best_params(log_probs, distances, hits, given)


def _iter_validation_windows(
    lm: LanguageModel, validation: held_out.HeldOut
) -> Iterator[tuple[list[int], int]]:
    """Yield windows over about 10,000 tokens of the validation documents, each with its count of new ones.

    The documents share the tokens, so that one long document does not decide alone.
    """
    left, each = _MOST_TOKENS, max(lm.window, _MOST_TOKENS // len(validation.documents))
    for document in validation.documents:
        if left > 0:
            tokens = lm.tokenize(document.text)[: min(each, validation.tokens or each)]
            left -= len(tokens)
            yield from lm.split_into_windows(tokens)
