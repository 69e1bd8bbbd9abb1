"""A run's result in a few lines, for the terminal and for Prefect's UI. It comes from out/ alone."""

from pathlib import Path

from hushtune.base.files import Json, read_document
from hushtune.engine.reports.text import format_verdict_page
from hushtune.pipelines.text.settings import Settings


def lines(out: Path) -> list[str]:
    found = _findings(read_document(out / "metrics.json"))
    return [*found, f"Texts: {out / 'texts.jsonl'}", f"Report: {out / 'report.html'}"]


def highlights(stage: str, settings: Settings, root: Path) -> dict[str, str]:
    if stage == "report":
        found = _findings(read_document(root / "out/metrics.json"))
        return {"texts": format_verdict_page("Synthetic texts", found, root / "out/report.html")}
    return {}


def _findings(metrics: Json) -> list[str]:
    weights = ", ".join(f"{name} {entry['weight']:.0%}" for name, entry in metrics["generators"].items())
    found = [f"{metrics['texts']:,} synthetic texts. The generators' last weights: {weights}."]
    if not metrics["votes_are_clear"]:
        found.append("The release cannot be told from its noise, so the private texts steered little.")
    if "distance" in metrics:
        accuracy = "" if metrics["accuracy"] is None else f"accuracy {metrics['accuracy']:.1%}, "
        found.append(f"Against the public test texts: {accuracy}distance {metrics['distance']:.3f}.")
    if sites := metrics.get("federation"):
        dropped = f" Dropped out: {', '.join(sites['dropped'])}." if sites["dropped"] else ""
        found.append(f"Sites: {sites['sites']}. Sums lost: {sites['lost_sums']}.{dropped}")
    return found
