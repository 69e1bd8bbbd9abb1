"""A run's result in a few lines, for the terminal and for Prefect's UI. It comes from out/ alone."""

from pathlib import Path

from hushtune.base.files import Json, read_document
from hushtune.engine.reports.text import format_verdict_page
from hushtune.pipelines.text.settings import Settings


def summarize_run(out: Path) -> list[str]:
    """Return the lines that end a run on the terminal: the main figures, and where the results are."""
    lines = _describe_metrics(read_document(out / "metrics.json"))
    return [*lines, f"Texts: {out / 'texts.jsonl'}", f"Report: {out / 'report.html'}"]


def build_prefect_pages(stage: str, settings: Settings, root: Path) -> dict[str, str]:
    """Return the Markdown pages that Prefect shows after a stage, by name. Only `report` has one."""
    if stage != "report":
        return {}
    lines = _describe_metrics(read_document(root / "out/metrics.json"))
    return {"texts": format_verdict_page("Synthetic texts", lines, root / "out/report.html")}


def _describe_metrics(metrics: Json) -> list[str]:
    """Put the main figures of `metrics.json` into a few sentences."""
    weights = ", ".join(f"{name} {entry['weight']:.0%}" for name, entry in metrics["generators"].items())
    lines = [f"{metrics['texts']:,} synthetic texts. The generators' shares of the last batch: {weights}."]
    if not metrics["votes_are_clear"]:
        lines.append("The release cannot be told from its noise, so the private texts steered little.")
    if "distance" in metrics:
        accuracy = "" if metrics["accuracy"] is None else f"accuracy {metrics['accuracy']:.1%}, "
        lines.append(f"Against the public test texts: {accuracy}distance {metrics['distance']:.3f}.")
    if "federation" in metrics:
        sites = metrics["federation"]
        dropped = f" Dropped out: {', '.join(sites['dropped'])}." if sites["dropped"] else ""
        lines.append(f"Sites: {sites['sites']}. Sums lost: {sites['lost_sums']}.{dropped}")
    return lines
