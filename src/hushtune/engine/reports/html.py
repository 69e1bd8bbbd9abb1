"""`report.html`: one page, with no scripts. A pipeline's template extends `base.html.jinja`."""

from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from hushtune.engine.reports.explanation import explanation
from hushtune.engine.reports.figures import percent, span


def render(package: str, **values: Any) -> str:
    loader = ChoiceLoader([PackageLoader(package, "."), PackageLoader("hushtune.engine.reports", ".")])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    pages.filters |= {"percent": percent, "span": span, "number": lambda value: f"{value:.4g}"}
    pages.filters["in_plain_words"] = explanation
    return pages.get_template("report.html.jinja").render(**values)
