"""Figures as text, and pieces of the Markdown that Prefect's UI shows."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from hushtune.base.files import Json
from hushtune.privacy import composition

REPORT_URL = "HUSHTUNE_REPORT_URL"


def format_percent(share: float | None) -> str:
    """Return a share as a percentage with one decimal, or "n/a" for None."""
    return "n/a" if share is None else f"{100 * share:.1f}%"


def format_rate(rate: float, interval: Sequence[float]) -> str:
    """Return a rate as a percentage, followed by its interval."""
    return f"{format_percent(rate)} {format_interval(interval)}"


def format_interval(interval: Sequence[float] | None) -> str:
    """Return an interval of shares as percentages in brackets, such as "(41.0 to 59.0)"."""
    return "(no interval)" if interval is None else f"({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"


def format_budget_page(name: str, budget: Json) -> str:
    """Return a Markdown page with what a budget has spent, what is left, and its cap."""
    rows = []
    for symbol, kind in (("ε", "epsilon"), ("δ", "delta")):
        spent, cap = budget[f"{kind}_spent"], budget[f"{kind}_cap"]
        rows.append(f"| {symbol} | {spent:g} | {cap - spent:g} | {cap:g} |")
    head = [f"# The budget of `{name}`", "", "| | Spent | Left | Cap |", "|---|---|---|---|"]
    return "\n".join([*head, *rows, "", describe_room(budget)])


def describe_room(budget: Json) -> str:
    """Say how many more runs like the largest so far fit under a budget's cap, or nothing if none has run."""
    whole = [charge for charge in budget.get("charges", ()) if "batch" not in charge]
    if not whole or "rule" not in budget:
        return ""
    largest = max(whole, key=lambda charge: charge["epsilon"])
    cap = composition.Cost(budget["epsilon_cap"], budget["delta_cap"])
    count = composition.count_repeats_that_fit(budget["charges"], largest, cap, budget["rule"])
    amount = {0: "no further run", 1: "1 more run", composition.MOST_COUNTED: f"{count} or more further runs"}
    room = f"The cap has room for {amount.get(count, f'{count} more runs')} at epsilon {largest['epsilon']:g}"
    seems_too_many = count * largest["epsilon"] > cap.epsilon - budget["epsilon_spent"]
    return f"{room}, since runs add up to less than their sum." if seems_too_many else f"{room}."


def format_batches_page(
    metrics: Json, more_columns: Mapping[str, Sequence[str]] | None = None
) -> dict[str, str]:
    """Return a Markdown table of a release's batches under the key "batches", if there is more than one.

    `more_columns` holds a pipeline's own columns by heading, each with a cell for every batch.
    """
    batches = metrics.get("history")
    if not batches:
        return {}
    columns = {
        "Batch": [str(number) for number in range(1, len(batches) + 1)],
        "Day": [batch["day"] for batch in batches],
        "ε": [f"{batch['epsilon']:g}" for batch in batches],
        "New units, with noise": [f"{batch['units']:,}" for batch in batches],
        "Weight now": [format_percent(batch["share"]) for batch in batches],
        **(more_columns or {}),
    }
    rows = [list(columns), ["---"] * len(columns), *zip(*columns.values(), strict=True)]
    lines = ["# Batches", "", "Each is of the units that were new at the time.", ""]
    lines += [f"| {' | '.join(row)} |" for row in rows]
    return {"batches": "\n".join(lines)}


def escape_markdown(text: str) -> str:
    """Return Markdown that shows just this text, on one line. A model's links, images and tags stay text."""
    line = " ".join(map(_escape_word, text.split()))
    # At the start, these would begin a list.
    return re.sub(r"^(\d*)([-+.)])", r"\1\\\2", line)


def _escape_word(word: str) -> str:
    """Return Markdown that shows just this word."""
    # An address becomes a link even when it is escaped, though not in a code span.
    if re.search(r"(?i)://|www\.|@", word):
        fence = "`" * (1 + max(map(len, re.findall("`+", word)), default=0))
        return f"{fence} {word} {fence}"
    return re.sub(r"[\\`*_\[\]<>&|~#$]", r"\\\g<0>", word)


def format_verdict_page(title: str, lines: Iterable[str], report: Path) -> str:
    """Return a Markdown page with a title, the lines of a run's verdict, and a link to its report."""
    return "\n\n".join([f"# {title}", *map(escape_markdown, lines), format_report_link(report)])


def format_report_link(report: Path) -> str:
    """Return a line of Markdown that says where the report is, with a link if it has an address.

    A browser follows no link from a page to a file, so `hushtune serve` gives the report an address.
    """
    address, path = os.environ.get(REPORT_URL), escape_markdown(str(report))
    return (
        f"**[Open the latest report]({address})**, which is {path}"
        if address
        else f"**The report** is {path}"
    )
