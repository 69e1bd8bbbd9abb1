"""The report stage: `metrics.json` and `report.html`, under restricted/. They quote no document."""

import json
from collections import Counter
from dataclasses import asdict

from hushtune.base.files import FORMAT, Json
from hushtune.base.progress import progress_bar
from hushtune.engine.jobs import UnprotectedJob
from hushtune.engine.reports import html
from hushtune.pipelines.datastore import duplicates, held_out, scoring
from hushtune.pipelines.datastore.encoding import language_of
from hushtune.pipelines.datastore.licences import TIERS, tier_of
from hushtune.pipelines.datastore.passages import Passages
from hushtune.pipelines.datastore.quantiser import is_exact
from hushtune.pipelines.datastore.search import Searcher
from hushtune.pipelines.datastore.settings import NOTICE, Settings
from hushtune.pipelines.datastore.store import Store, opened
from hushtune.pipelines.datastore.tuning import mix_of

_PARTS = (64, 16, 4, 1)


def run(job: UnprotectedJob[Settings]) -> None:
    with opened(job.folder) as store:
        test = held_out.for_test(store, job.settings.data, job.root)
        metrics = _overview(store, job.settings) | _on_test(job, store, test)
    job.write("metrics.json", f"{json.dumps({'format': FORMAT, **metrics}, indent=2, ensure_ascii=False)}\n")
    page = html.render_report(
        "hushtune.pipelines.datastore", name=job.settings.data.name, metrics=metrics, rule=duplicates
    )
    job.write("report.html", page)


def _overview(store: Store, settings: Settings) -> Json:
    routes = Counter(
        (tier_of(e.licence, settings.licences.tiers), e.is_trained) for e in store.catalogue.entries()
    )
    keys = store.catalogue.total("rows")
    return {
        "notice": NOTICE,
        "differential_privacy": False,
        "model": settings.lm.model,
        "documents": store.catalogue.total("NOT is_trained"),
        "keys": keys,
        "index": "exact" if is_exact(keys, settings.index) else "IVF-PQ",
        "tiers": {tier: {"trained": routes[tier, True], "stored": routes[tier, False]} for tier in TIERS},
        "knn": asdict(mix_of(store)),
        "knn_is_untuned": store.catalogue.fact("is_guess"),
    }


def _on_test(job: UnprotectedJob[Settings], store: Store, test: held_out.HeldOut) -> Json:
    if not test.documents:
        return dict.fromkeys(("perplexity_base", "perplexity_knn", "perplexity_context"))
    settings, mix, count = job.settings, mix_of(store), len(test.rest)
    language = language_of(store, settings, job.root)
    passages = Passages(store, test.rest, settings.context.words)
    sizes = sorted({count // part for part in _PARTS} - {0} | {count})
    searchers, logs, fetched = [Searcher(store, test.rest[:size], settings.index) for size in sizes], [], []
    with progress_bar("Testing", len(test.documents)) as advance:
        for document in test.documents:
            tokens = language.tokens(document.text)[: test.tokens]
            logs.append(scoring.with_knn(language, tokens, searchers, mix))
            fetched.append(scoring.in_context(language, tokens, passages, settings.context.stride))
            advance(1)
    base, *by_size = (scoring.perplexity(own[row] for own in logs) for row in range(1 + len(sizes)))
    seen = [*test.rest, *store.catalogue.entries("is_trained")]
    copies = duplicates.copies_of(test.documents, map(store.document, seen))
    copied = {copy.of for copy in copies}
    clean = [own for document, own in zip(test.documents, logs, strict=True) if document.id not in copied]
    return {
        "test_documents": len(logs),
        "test_tokens": sum(own.shape[1] for own in logs),
        "test_is_borrowed": settings.data.public_test is None,
        "perplexity_base": base,
        "perplexity_knn": by_size[-1],
        "perplexity_context": scoring.perplexity(fetched),
        "by_size": [
            {"documents": size, "keys": searcher.size, "perplexity_knn": value}
            for size, searcher, value in zip(sizes, searchers, by_size, strict=True)
        ],
        "near_duplicates": [{"test": c.of, "stored": c.stored, "share": c.share} for c in copies],
        "without_near_duplicates": {
            f"perplexity_{name}": scoring.perplexity(own[row] for own in clean) if clean else None
            for name, row in (("base", 0), ("knn", -1))
        },
    }
