"""A run's result in a few lines. Prefect's UI gets the figures only under a budget."""

from pathlib import Path

from hushtune.base.files import Json, read_document
from hushtune.base.terminal import format_table
from hushtune.engine.reports.text import format_interval, format_percent, format_verdict_page
from hushtune.pipelines.federate.report import METRICS
from hushtune.pipelines.federate.settings import NOTICE, Settings


def lines(results: Path) -> list[str]:
    folder = results / "report" if results.name == "out" else results
    metrics = read_document(folder / "metrics.json")
    places = [f"Models: {folder / 'models'}", f"Report: {folder / 'report.html'}"]
    return [*_findings(metrics), "", *places, metrics["notice"]]


def highlights(stage: str, settings: Settings, root: Path) -> dict[str, str]:
    if not settings.is_private:
        page = f"# The sites' models\n\n{NOTICE}\n\nSo the figures stay in `restricted/report.html`."
        return {"federate": page} if stage == "report" else {}
    if stage == "report":
        found = _findings(read_document(root / "out/report/metrics.json"))
        return {"federate": format_verdict_page("The sites' models", found, root / "out/report/report.html")}
    return {}


def _findings(metrics: Json) -> list[str]:
    rows: list[tuple[str, ...]] = [
        (name, METRICS[site["metric"]], format_percent(site["value"]), format_interval(site["interval"]))
        for name, site in sorted(metrics["sites"].items())
    ]
    header: tuple[str, ...] = ("site", "measure", "score", "95% interval")
    if starts := [site["start"] for _, site in sorted(metrics["sites"].items()) if "start" in site]:
        header = (*header, "untrained")
        rows = [(*row, format_percent(start)) for row, start in zip(rows, starts, strict=True)]
    found = format_table([header, *rows])
    if cases := sorted({f"{case['site']} ({case['why']})" for case in metrics["left_out"]}):
        found.append(f"Left out of a round or more: {', '.join(cases)}.")
    if metrics["restarted"]:
        found.append(f"Lost their own parts, and began them anew: {', '.join(metrics['restarted'])}.")
    if untrained := metrics.get("untrained"):
        found.append(f"Missed every round of their task, so do not use their models: {', '.join(untrained)}.")
    return found
