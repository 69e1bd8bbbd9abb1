"""Plans and budgets as lines of text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hushtune.base.terminal import table

if TYPE_CHECKING:
    from hushtune import Budget, Plan
    from hushtune.base.files import Json
    from hushtune.privacy.audit import Finding


def budget_line(budget: Budget) -> str:
    column = f" in {budget.user_column!r}" if budget.user_column else ""
    return (
        f"{budget.name}: epsilon {budget.epsilon_spent:g} of {budget.epsilon_cap:g} spent, "
        f"delta {budget.delta_spent:g} of {budget.delta_cap:g}, protecting each {budget.unit}{column}."
    )


def budget_lines(budget: Budget) -> list[str]:
    rows = [("charged", "epsilon", "delta", "release", "id", "state", "settings")]
    for charge in budget.charges:
        cost = (charge["charged_at"], f"{charge['epsilon']:g}", f"{charge['delta']:g}")
        for release in (r for r in budget.releases if r["charge"] == charge["id"] and "round" not in r):
            state = "stored" if release["sha256"] else "unfinished"
            state = f"kept by {release['kept_by']}" if "kept_by" in release else state
            if rounds := sum(part.get("of") == release["id"] for part in budget.releases):
                state += f", {rounds} round{'s' * (rounds > 1)}"
            rows.append((*cost, release["stage"], release["id"][:8], state, _own_settings(release)))
            cost = ("", "", "")
    log = [("when", "action", "detail"), *((e["at"], e["action"], e["detail"]) for e in budget.log)]
    closed = [] if budget.state == "open" else [f"It was {budget.state}, and is closed here."]
    return [budget_line(budget), *closed, *(["", *table(rows)] if rows[1:] else []), "", *table(log)]


def audit_lines(findings: Sequence[Finding]) -> list[str]:
    rows = [("mechanism", "canary", "epsilon claimed", "95% lower bound", "")]
    for finding in findings:
        epsilons = f"{finding.epsilon_claimed:.2f}", f"{finding.epsilon_lower_bound:.2f}"
        rows.append(
            (finding.mechanism, finding.canary, *epsilons, "REFUTED" if finding.refutes_claim else "stands")
        )
    return [*table(rows), "", "A bound above its claim would refute it. A bound below it is no proof."]


def plan_lines(plan: Plan) -> list[str]:
    rows = [("stage", "kind", "action", "epsilon alone", "noise multipliers")]
    for stage in plan.stages:
        alone = "" if stage.epsilon_alone is None else f"{stage.epsilon_alone:g}"
        rows.append((stage.name, stage.kind, stage.action, alone, "; ".join(map(_noise, stage.events))))
    cost = "This run spends nothing."
    if plan.delta:
        cost = (
            f"This run spends epsilon {plan.epsilon:g} and delta {plan.delta:g}, for its releases together."
        )
    return [*table(rows), "", *([budget_line(plan.budget)] if plan.budget else []), cost, *plan.notes]


def _noise(event: Json) -> str:
    times = f" x {event['count']}" if event["count"] > 1 else ""
    rate = f" at rate {event['sampling_rate']:.3g}" if event["sampling_rate"] < 1 else ""
    return f"{event['name']} {event['noise_multiplier']:.4g}{times}{rate}"


def _own_settings(release: Json) -> str:
    own = {
        key.partition(".")[2]: value for key, value in release["settings"].items() if "privacy." not in key
    }
    # A schema or a workload is too long for a line. --json has them.
    return " ".join(f"{key}={'...' if isinstance(v, dict | list) else v}" for key, v in own.items())
