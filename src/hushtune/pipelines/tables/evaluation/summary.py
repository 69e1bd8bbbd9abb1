"""A run's result in a few lines, for the terminal and for Prefect's UI. It comes from out/ alone."""

from pathlib import Path

from hushtune.base.files import Json, read_document
from hushtune.engine.reports.text import format_verdict_page
from hushtune.pipelines.tables.settings import Settings

_CASES = {
    "below": "were under the schema's min",
    "above": "were over the schema's max",
    "empty": "were empty, which the schema did not allow",
    "unknown": "held a value that the schema lacked",
}
_FATES = {
    "bound": "They count as that bound",
    "missing": "They count as missing",
    None: "Their rows are left out",
}


def summarize_run(out: Path) -> list[str]:
    """Return the lines that end a run: its results, and where the rows and the report are."""
    return [
        *_describe_results(read_document(out / "metrics.json")),
        f"Rows: {out / 'rows.csv'}",
        f"Report: {out / 'report.html'}",
    ]


def build_highlights(stage: str, settings: Settings, root: Path) -> dict[str, str]:
    """Return the Markdown pages that Prefect's UI shows for a finished stage. Only `report` has one."""
    if stage == "report":
        found = _describe_results(read_document(root / "out/metrics.json"))
        return {"rows": format_verdict_page("Synthetic rows", found, root / "out/report.html")}
    return {}


def describe_lost_columns(metrics: Json) -> list[str]:
    """Return a line that names the synthetic columns which are empty, constant or mostly (other), if any."""
    lost = ", ".join(f"{name!r} is {how}" for name, how in metrics.get("lost_columns", {}).items())
    return [f"These synthetic columns say next to nothing: {lost}."] if lost else []


def describe_outside_cells(metrics: Json) -> list[str]:
    """Return a line for each kind of cell in the batches that did not fit the schema, by the noisy counts."""
    return [
        f"In the batches, about {found['noisy_cells']:,} or more cells of {found['column']!r} "
        f"{_CASES[found['case']]}. {_FATES[found['counted_as']]}."
        for found in metrics.get("outside", ())
    ]


def _describe_holdout(held: Json) -> str:
    """Return a line with the error against the held-out rows, and the AUC on them if there is one."""
    line = (
        f"Against about {held['noisy_rows']:,} held-out rows: error {held['error']:.3f}, where noise and "
        f"sampling alone would give {held['expected']:.3f}."
    )
    if auc := held["auc"]:
        low, high = auc["interval"]
        line += f" The model's AUC on them is {auc['value']:.2f} ({low:.2f} to {high:.2f})."
    return line


def list_cautions(metrics: Json) -> list[str]:
    """Return a warning if the rows were drawn for a condition, or their means are far from the test rows'."""
    if metrics.get("given"):
        return ["These rows were drawn for rows.given, so they are unlike the whole table, and not tested."]
    means = (
        f"{name!r} ({sides['synthetic']['mean']:.4g} against {sides['real']['mean']:.4g})"
        for name, sides in metrics.get("numbers", {}).items()
        if name in metrics["drifted"]
    )
    return [f"These means are far from the test rows': {', '.join(means)}."] if metrics.get("drifted") else []


def _describe_results(metrics: Json) -> list[str]:
    """Turn `metrics.json` into sentences: the size, any warnings, the errors and the traffic."""
    found = [f"{metrics['rows']:,} synthetic rows, from {metrics['marginals']} noisy marginals."]
    if metrics["expected_noise"] is None or metrics["expected_noise"] > 0.5:
        found.append("The noise is large beside the counts, so these rows say little.")
    found += describe_lost_columns(metrics) + list_cautions(metrics) + describe_outside_cells(metrics)
    if metrics.get("widened"):
        found.append(f"Batches have widened the schema of {', '.join(map(repr, metrics['widened']))}.")
    if "holdout" in metrics:
        found.append(_describe_holdout(metrics["holdout"]))
    if "workload_error" in metrics:
        auc = "" if metrics["auc"] is None else f", AUC {metrics['auc']:.3f}"
        if auc and metrics.get("real_auc"):
            auc += f" (real rows: {metrics['real_auc']:.3f})"
        found.append(f"Against the public test rows: workload error {metrics['workload_error']:.3f}{auc}.")
    if sites := metrics.get("federation"):
        dropped = f" Dropped out: {', '.join(sites['dropped'])}." if sites["dropped"] else ""
        found.append(f"Sites: {sites['sites']}. Bytes sent: {metrics['bytes_sent']:,}.{dropped}")
    return found
