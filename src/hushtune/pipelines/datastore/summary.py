"""A run's result in a few lines. The terminal gets the figures, and Prefect's UI does not."""

from pathlib import Path

from hushtune.base.files import read_document
from hushtune.pipelines.datastore.settings import NOTICE, Settings


def summarize_run(results: Path) -> list[str]:
    """Return the lines that end a run: the store's size, its perplexities, warnings and next steps."""
    metrics = read_document(results / "metrics.json")
    lines = [
        f"{metrics['documents']:,} stored documents, {metrics['keys']:,} keys, {metrics['index']} search."
    ]
    if base := metrics["perplexity_base"]:
        knn, context = (
            f"{value:.4g} ({value / base - 1:+.1%})"
            for value in (metrics["perplexity_knn"], metrics["perplexity_context"])
        )
        lines.append(f"Perplexity: {base:.4g} alone, {knn} with kNN, {context} with retrieval in context.")
    else:
        lines.append("There is nothing to test on, so no perplexity is given. Set data.public_test.")
    if metrics["knn_is_untuned"]:
        lines.append("There is nothing to tune on, so kNN uses fixed values. Set data.validation.")
    if copied := {copy["test"] for copy in metrics.get("near_duplicates", ())}:
        lines.append(f"Test documents with a near-duplicate, which flatters these figures: {len(copied)}.")
    return [
        *lines,
        f"Report: {results / 'report.html'}",
        'To use the store: hushtune datastore ask "TEXT"',
        NOTICE,
    ]


def build_highlights(stage: str, settings: Settings, root: Path) -> dict[str, str]:
    """Return a page for Prefect's UI after the report stage. It points to the report, and has no figures."""
    page = (
        f"# The datastore\n\n{NOTICE}\n\nSo its figures stay in the workspace, in `restricted/report.html`."
    )
    return {"datastore": page} if stage == "report" else {}
