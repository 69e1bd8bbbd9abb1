"""A run's result in a few lines. Prefect's UI gets the figures only under a budget."""

from pathlib import Path

from hushtune.base.files import Json, read_document
from hushtune.base.terminal import format_table
from hushtune.engine.reports.text import format_interval, format_percent, format_verdict_page
from hushtune.pipelines.federate.report import METRIC_NAMES
from hushtune.pipelines.federate.settings import NOTICE, Settings


def summarize_run(results: Path) -> list[str]:
    """Return the lines that end a run on the terminal: the scores, the results' paths and their privacy."""
    folder = results / "report" if results.name == "out" else results
    metrics = read_document(folder / "metrics.json")
    places = [f"Models: {folder / 'models'}", f"Report: {folder / 'report.html'}"]
    return [*_tabulate_scores(metrics), *_describe_faults(metrics), "", *places, metrics["notice"]]


def build_prefect_pages(stage: str, settings: Settings, root: Path) -> dict[str, str]:
    """Return the Markdown pages that Prefect shows after a stage, by name. Only `report` has one."""
    if stage != "report":
        return {}
    if not settings.is_private:
        page = f"# The sites' models\n\n{NOTICE}\n\nSo the figures stay in `restricted/report.html`."
        return {"federate": page}
    metrics = read_document(root / "out/report/metrics.json")
    lines = [*_tabulate_scores(metrics), *_describe_faults(metrics)]
    return {"federate": format_verdict_page("The sites' models", lines, root / "out/report/report.html")}


def _tabulate_scores(metrics: Json) -> list[str]:
    """Return a table of each site's score, beside its untrained score if the metrics have that."""
    header = ["site", "measure", "score", "95% interval"]
    if any("start" in site for site in metrics["sites"].values()):
        header.append("untrained")
    rows = []
    for name, site in sorted(metrics["sites"].items()):
        row = [
            name,
            METRIC_NAMES[site["metric"]],
            format_percent(site["value"]),
            format_interval(site["interval"]),
        ]
        if "start" in site:
            row.append(format_percent(site["start"]))
        rows.append(row)
    return format_table([header, *rows])


def _describe_faults(metrics: Json) -> list[str]:
    """Return a sentence each on the sites that were left out of a round, restarted, or never trained."""
    lines = []
    left_out = sorted({f"{case['site']} ({case['why']})" for case in metrics["left_out"]})
    if left_out:
        lines.append(f"Left out of a round or more: {', '.join(left_out)}.")
    if metrics["restarted"]:
        lines.append(f"Lost their own parts, and began them anew: {', '.join(metrics['restarted'])}.")
    if untrained := metrics.get("untrained"):
        lines.append(f"Missed every round of their task, so do not use their models: {', '.join(untrained)}.")
    return lines
