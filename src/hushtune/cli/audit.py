"""The `audit` command, and its table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from click import option

import hushtune
from hushtune.base.errors import HushtuneError
from hushtune.base.terminal import table
from hushtune.cli.options import JSON, commands, show

if TYPE_CHECKING:
    from hushtune.privacy.audit import Finding


@commands.command()
@JSON
@option("--trials", default=15_000, help="Runs on each side.")
def audit(trials: int, as_json: bool) -> None:
    """Test each mechanism's epsilon on made-up data; spends nothing."""
    show(findings := hushtune.audit(trials=trials), audit_lines(findings), as_json)
    if refuted := sorted({finding.mechanism for finding in findings if finding.refutes_claim}):
        raise HushtuneError(f"The audit refutes the claim of {', '.join(refuted)}. Release nothing with it.")


def audit_lines(findings: Sequence[Finding]) -> list[str]:
    rows = [("mechanism", "canary", "epsilon claimed", "95% lower bound", "")]
    for finding in findings:
        epsilons = f"{finding.epsilon_claimed:.2f}", f"{finding.epsilon_lower_bound:.2f}"
        rows.append(
            (finding.mechanism, finding.canary, *epsilons, "REFUTED" if finding.refutes_claim else "stands")
        )
    return [*table(rows), "", "A bound above its claim would refute it. A bound below it is no proof."]
