"""A report's files. Its page has no scripts, and a pipeline's template extends `base.html.jinja`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from hushtune.base.files import Json, write_document
from hushtune.engine.reports.explanation import explain_privacy
from hushtune.engine.reports.text import describe_room, format_interval, format_percent

REPORT_FILES = ("metrics.json", "summary.json", "privacy.json", "report.html")


def render_report(package: str, **values: Any) -> str:
    """Return the HTML of the `report.html.jinja` in `package`, filled in with `values`."""
    loader = ChoiceLoader([PackageLoader(package, "."), PackageLoader("hushtune.engine.reports", ".")])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    pages.filters |= {
        "percent": format_percent,
        "span": format_interval,
        "room": describe_room,
        "reply": _render_reply,
        "number": lambda value: f"{value:.4g}",
    }
    pages.filters["in_plain_words"] = explain_privacy
    return pages.get_template("report.html.jinja").render(**values)


def _render_reply(text: str) -> str:
    """Return the HTML of a model's Markdown, as a chat shows it. Tags, links and images stay text."""
    from markdown_it import MarkdownIt

    rules = ["heading", "list", "emphasis", "backticks", "fence", "newline"]
    return str(MarkdownIt("zero", {"breaks": True}).enable(rules).render(text))


def write_report(folder: Path, metrics: Json, privacy: Json, page: str, figures: Json) -> None:
    """Write a report's four files into `folder`: its page, metrics, summary and privacy statement.

    `figures` are the few that tell runs apart. DVC shows them, beside what the data set has spent.
    """
    spent = {"epsilon": privacy["epsilon"], "epsilon_total": (privacy["budget"] or {}).get("epsilon_spent")}
    summary = {name: round(value, 4) for name, value in (spent | figures).items() if value is not None}
    # With no format version, which DVC would show as a metric.
    (folder / "summary.json").write_text(f"{json.dumps(summary, indent=2)}\n")
    write_document(folder / "metrics.json", metrics)
    write_document(folder / "privacy.json", privacy)
    (folder / "report.html").write_text(page, "utf-8")


def with_interval(name: str, value: float | None, interval: Sequence[float] | None) -> Json:
    """Return a figure and its interval under the keys NAME, NAME_low and NAME_high. DVC drops a list."""
    return {name: value} | dict(zip((f"{name}_low", f"{name}_high"), interval or (), strict=False))
