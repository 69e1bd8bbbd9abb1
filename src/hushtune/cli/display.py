"""Plans and budgets as lines of text."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from textwrap import wrap
from typing import TYPE_CHECKING

from hushtune.base.terminal import format_table

if TYPE_CHECKING:
    from hushtune import Budget, Forecast, Plan
    from hushtune.base.files import Json


def format_budget_line(budget: Budget) -> str:
    """Return one line with what a budget has spent, its cap and its unit."""
    column = f" in {budget.user_column!r}" if budget.user_column else ""
    return (
        f"{budget.name}: epsilon {budget.epsilon_spent:g} of {budget.epsilon_cap:g} spent, "
        f"delta {budget.delta_spent:g} of {budget.delta_cap:g}, protecting each {budget.unit}{column}."
    )


def format_budget(budget: Budget) -> list[str]:
    """Return the lines of `budget show`: the totals, a table of charges and releases, and the log."""
    rows = [("charged", "epsilon", "delta", "release", "id", "state", "settings")]
    for charge in budget.charges:
        cost = (charge["charged_at"], f"{charge['epsilon']:g}", f"{charge['delta']:g}")
        releases = [r for r in budget.releases if r["charge"] == charge["id"] and "round" not in r]
        if not releases:
            rows.append((*cost, "none", "", ", ".join(event["name"] for event in charge["events"]), ""))
        for release in releases:
            state = "stored" if release["sha256"] else "unfinished"
            state = f"kept by {release['kept_by']}" if "kept_by" in release else state
            if "batch" in charge:
                state += ", new units"
            if rounds := sum(part.get("of") == release["id"] for part in budget.releases):
                state += ", 1 round" if rounds == 1 else f", {rounds} rounds"
            rows.append(
                (*cost, release["stage"], release["id"][:8], state, _format_release_settings(release))
            )
            cost = ("", "", "")
    log = [("when", "action", "detail"), *((e["at"], e["action"], e["detail"]) for e in budget.log)]
    closed = [] if budget.state == "open" else [f"It was {budget.state}, and is closed here."]
    head = [format_budget_line(budget), *_format_totals(budget), *closed]
    return [*head, *(["", *format_table(rows)] if rows[1:] else []), "", *format_table(log)]


def _format_totals(budget: Budget) -> list[str]:
    """Return the lines on a budget's room, its total as Gaussian DP, and any recounted batches."""
    from hushtune.engine.reports.text import describe_room
    from hushtune.privacy.boundary.statement import UNPROVED_BATCHES
    from hushtune.privacy.composition import has_unproved_batches

    lines = list(filter(None, [describe_room(vars(budget))]))
    if budget.mu_spent:
        slack = f", but for a chance of {budget.mu_slack:g}" if budget.mu_slack else ""
        lines.append(f"As Gaussian DP, that is mu {budget.mu_spent:g}{slack}.")
    if has_unproved_batches(budget.charges):
        lines.append(UNPROVED_BATCHES)
    return lines


def format_plan(plan: Plan) -> list[str]:
    """Return the lines that show a plan: its stages, duration, forecast, cost and notes."""
    rows = [("stage", "kind", "action", "epsilon alone", "time")]
    for stage in plan.stages:
        alone = "" if stage.epsilon_alone is None else f"{stage.epsilon_alone:g}"
        rows.append(
            (
                stage.name,
                stage.kind,
                stage.action,
                alone,
                _format_duration(*stage.duration) if stage.duration else "",
            )
        )
    descriptions = [(stage.name, stage.about) for stage in plan.stages]
    lines = [*format_table([("stage", "what it does"), *descriptions]), "", *format_table(rows), ""]
    if durations := [stage.duration for stage in plan.stages if stage.duration]:
        lines += [
            f"On two CPU cores it takes roughly {_format_duration(*map(sum, zip(*durations, strict=True)))}.",
            "",
        ]
    if plan.forecast:
        buys = [(f"{each.units:,}", each.outlook, each.text) for each in plan.forecast]
        lines += [
            *_format_wrapped_table(
                [(f"{plan.unit}s", "outlook", f"at epsilon {plan.forecast[0].epsilon:g}"), *buys]
            ),
            "",
        ]
    cost = f"This run spends epsilon {plan.epsilon:g} and delta {plan.delta:g}, for its releases together."
    if plan.new_only:
        cost += f" Only {plan.unit}s that these releases have not used bear it."
    if plan.budget and plan.budget.charges:
        cost += f" The data set's total would be epsilon {plan.epsilon_total:g}."
    lines += [format_budget_line(plan.budget)] if plan.budget else []
    return [*lines, cost if plan.delta else "This run spends nothing.", *plan.notes]


def format_forecasts(forecasts: Sequence[Forecast]) -> list[str]:
    """Return the lines of `forecast`: for each pipeline, a table of outlooks by epsilon."""
    lines = []
    for pipeline, some in groupby(forecasts, lambda forecast: forecast.pipeline):
        rows = [(f"{each.epsilon:g}", each.outlook, each.text) for each in some]
        lines += [
            *_format_wrapped_table(
                [("epsilon", "outlook", f"{pipeline}, with {forecasts[0].units:,} units"), *rows]
            ),
            "",
        ]
    return [*lines, "A unit is a user or a record, as privacy.unit says. A hopeless plan is refused."]


def _format_wrapped_table(rows: Sequence[tuple[str, str, str]]) -> list[str]:
    """Return the lines of a table of three columns, of which the last is prose and is wrapped."""
    cells = []
    for first, second, prose in rows:
        for number, line in enumerate(wrap(prose, 90)):
            cells.append((first, second, line) if number == 0 else ("", "", line))
    return format_table(cells)


def _format_duration(fixed: float, per_1000_records: float) -> str:
    """Return a stage's duration in words: a fixed part, and a part for each 1,000 records."""
    parts = []
    if fixed >= 1 or not per_1000_records:
        parts.append(_format_seconds(fixed))
    if per_1000_records:
        parts.append(f"{_format_seconds(per_1000_records)} for each 1,000 records")
    return ", and ".join(parts)


def _format_seconds(seconds: float) -> str:
    """Return a number of seconds, rounded, in seconds, minutes or hours."""
    if seconds < 60:
        return f"{max(1, round(seconds, -1 if seconds > 10 else 0)):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} h"


def _format_release_settings(release: Json) -> str:
    """Return a release's settings as KEY=VALUE on one line, without those of the privacy section."""
    own = {
        key.partition(".")[2]: value for key, value in release["settings"].items() if "privacy." not in key
    }
    # A schema or a workload is too long for a line. --json has them.
    return " ".join(f"{key}={'...' if isinstance(v, dict | list) else v}" for key, v in own.items())
