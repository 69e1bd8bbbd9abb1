"""A run's result in a few lines. The terminal gets the figures, and Prefect's UI does not."""

from pathlib import Path

from hushtune.base.files import read_document
from hushtune.pipelines.datastore.settings import NOTICE, Settings


def lines(results: Path) -> list[str]:
    metrics = read_document(results / "metrics.json")
    found = [
        f"{metrics['documents']:,} stored documents, {metrics['keys']:,} keys, {metrics['index']} search."
    ]
    if base := metrics["perplexity_base"]:
        knn, context = (
            f"{value:.4g} ({value / base - 1:+.1%})"
            for value in (metrics["perplexity_knn"], metrics["perplexity_context"])
        )
        found.append(f"Perplexity: {base:.4g} alone, {knn} with kNN, {context} with retrieval in context.")
    else:
        found.append("There is nothing to test on, so no perplexity is given. Set data.public_test.")
    if metrics["knn_is_untuned"]:
        found.append("There is nothing to tune on, so kNN uses fixed values. Set data.validation.")
    if copied := {copy["test"] for copy in metrics.get("near_duplicates", ())}:
        found.append(f"Test documents with a near-duplicate, which flatters these figures: {len(copied)}.")
    return [
        *found,
        f"Report: {results / 'report.html'}",
        'To use the store: hushtune datastore ask "TEXT"',
        NOTICE,
    ]


def highlights(stage: str, settings: Settings, root: Path) -> dict[str, str]:
    page = (
        f"# The datastore\n\n{NOTICE}\n\nSo its figures stay in the workspace, in `restricted/report.html`."
    )
    return {"datastore": page} if stage == "report" else {}
