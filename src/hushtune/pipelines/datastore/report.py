"""The report stage: `metrics.json` and `report.html`, under restricted/. They quote no document."""

import json
from collections import Counter
from dataclasses import asdict

from hushtune.base.files import FORMAT, Json
from hushtune.base.progress import progress_bar
from hushtune.engine.jobs import UnprotectedJob
from hushtune.engine.reports import html
from hushtune.pipelines.datastore import duplicates, held_out, scoring
from hushtune.pipelines.datastore.encoding import load_language_model
from hushtune.pipelines.datastore.licences import TIERS, find_tier
from hushtune.pipelines.datastore.passages import Passages
from hushtune.pipelines.datastore.quantiser import is_exact
from hushtune.pipelines.datastore.search import Searcher
from hushtune.pipelines.datastore.settings import NOTICE, Settings
from hushtune.pipelines.datastore.store import Store, open_store
from hushtune.pipelines.datastore.tuning import read_knn_params

# Perplexity is also measured with the store cut to its size divided by each of these.
_SIZE_DIVISORS = (64, 16, 4, 1)


def run(job: UnprotectedJob[Settings]) -> None:
    """Measure the store on the test documents, and write `metrics.json` and `report.html`."""
    with open_store(job.folder) as store:
        test = held_out.choose_test_split(store, job.settings.data, job.root)
        metrics = _describe_store(store, job.settings) | _measure_perplexities(job, store, test)
    job.write("metrics.json", f"{json.dumps({'format': FORMAT, **metrics}, indent=2, ensure_ascii=False)}\n")
    page = html.render_report(
        "hushtune.pipelines.datastore", name=job.settings.data.name, metrics=metrics, rule=duplicates
    )
    job.write("report.html", page)


def _describe_store(store: Store, settings: Settings) -> Json:
    """Return the metrics that need no model: the store's size, its licence tiers and its kNN parameters."""
    routes = Counter(
        (find_tier(entry.licence, settings.licences.tiers), entry.is_trained)
        for entry in store.catalogue.iter_entries()
    )
    keys = store.catalogue.compute_total("rows")
    return {
        "notice": NOTICE,
        "differential_privacy": False,
        "model": settings.lm.model,
        "documents": store.catalogue.compute_total("NOT is_trained"),
        "keys": keys,
        "index": "exact" if is_exact(keys, settings.index) else "IVF-PQ",
        "tiers": {tier: {"trained": routes[tier, True], "stored": routes[tier, False]} for tier in TIERS},
        "knn": asdict(read_knn_params(store)),
        "knn_is_untuned": store.catalogue.get_fact("is_guess"),
    }


def _measure_perplexities(job: UnprotectedJob[Settings], store: Store, test: held_out.HeldOut) -> Json:
    """Return the test perplexity alone, with kNN at several store sizes, and with retrieval in context.

    The metrics also list the test documents' near-duplicates, and give the perplexities without those.
    """
    if not test.documents:
        return dict.fromkeys(("perplexity_base", "perplexity_knn", "perplexity_context"))
    settings, knn_params, count = job.settings, read_knn_params(store), len(test.searched)
    lm = load_language_model(store, settings, job.root)
    passages = Passages(store, test.searched, settings.context.words)
    sizes = sorted({count // divisor for divisor in _SIZE_DIVISORS} - {0} | {count})
    searchers = [Searcher(store, test.searched[:size], settings.index) for size in sizes]
    log_probs, in_context = [], []
    with progress_bar("Testing", len(test.documents)) as advance:
        for document in test.documents:
            tokens = lm.tokenize(document.text)[: test.tokens]
            log_probs.append(scoring.score_with_knn(lm, tokens, searchers, knn_params))
            in_context.append(scoring.score_in_context(lm, tokens, passages, settings.context.stride))
            advance(1)
    base, *by_size = (
        scoring.compute_perplexity(rows[row] for rows in log_probs) for row in range(1 + len(sizes))
    )
    seen = [*test.searched, *store.catalogue.iter_entries("is_trained")]
    copies = duplicates.find_near_duplicates(test.documents, map(store.read_document, seen))
    copied = {copy.original for copy in copies}
    clean = [
        rows for document, rows in zip(test.documents, log_probs, strict=True) if document.id not in copied
    ]
    return {
        "test_documents": len(log_probs),
        "test_tokens": sum(rows.shape[1] for rows in log_probs),
        "test_is_borrowed": settings.data.public_test is None,
        "perplexity_base": base,
        "perplexity_knn": by_size[-1],
        "perplexity_context": scoring.compute_perplexity(in_context),
        "by_size": [
            {"documents": size, "keys": searcher.size, "perplexity_knn": value}
            for size, searcher, value in zip(sizes, searchers, by_size, strict=True)
        ],
        "near_duplicates": [
            {"test": copy.original, "stored": copy.stored, "share": copy.share} for copy in copies
        ],
        "without_near_duplicates": {
            f"perplexity_{name}": scoring.compute_perplexity(rows[row] for rows in clean) if clean else None
            for name, row in (("base", 0), ("knn", -1))
        },
    }
