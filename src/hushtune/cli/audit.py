"""The `audit` command, and its tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from click import option

import hushtune
from hushtune.base.errors import HushtuneError
from hushtune.base.terminal import format_table
from hushtune.cli.options import JSON, commands, print_result
from hushtune.privacy.audit.findings import COINS, CURVE, NOISE, REPLAY, AuditFinding

_HEADINGS = {
    CURVE: "Curve: telling each mechanism's output with a canary from its output without",
    COINS: "Coins: guessing which canaries were in a raw file, from its release",
    REPLAY: "Replay: whole histories with a canary and without, and what the canary bore in them",
    NOISE: "Noise: what the calls in those histories drew, against what they were charged",
}


@commands.command()
@JSON
@option(
    "--trials",
    default=15_000,
    help="How many runs on each side of an experiment, and coin flips for each release. More give tighter "
    "bounds.",
)
@option(
    "--pipeline",
    "pipelines",
    multiple=True,
    metavar="NAME",
    help="Audit only this pipeline: preferences, tables, text or federate. Repeatable; by default all.",
)
def audit(trials: int, pipelines: Sequence[str], as_json: bool) -> None:
    """Test the privacy claim on made-up data; spends nothing.

    It looks for planted canaries in the output of each mechanism and of whole runs, and exits with status 1
    if it finds more than the claim allows. It touches no vault and downloads nothing.
    """
    findings = hushtune.audit(trials=trials, pipelines=pipelines)
    print_result(findings, _format_findings(findings), as_json)
    if refuted := sorted({finding.mechanism for finding in findings if finding.refutes_claim}):
        raise HushtuneError(f"The audit refutes the claim of {', '.join(refuted)}. Release nothing with it.")


def _format_findings(findings: Sequence[AuditFinding]) -> Iterator[str]:
    """Yield the lines that `audit` prints: a table for each kind of audit, and then any faults."""
    header = ("mechanism", "canary", "mu claimed", "lower bound", "epsilon claimed", "lower bound", "")
    for kind, some in groupby(findings, lambda finding: finding.audit):
        yield from (_HEADINGS[kind], "", *format_table([header, *map(_format_row, some)]), "")
    for finding in findings:
        if finding.faults:
            yield from (f"{finding.mechanism}, {finding.canary}:", *(f"  {f}" for f in finding.faults), "")
    yield "A bound above its claim would refute it. A bound below it is no proof."


def _format_row(finding: AuditFinding) -> tuple[str, ...]:
    """Return the cells of one audit's row: what was claimed, what was measured, and the verdict."""
    return (
        f"{finding.mechanism} {finding.step}".rstrip(),
        finding.canary,
        f"{finding.mu_claimed:.3f}",
        f"{finding.mu_lower_bound:.3f}",
        f"{finding.epsilon_claimed:.2f}",
        f"{finding.epsilon_lower_bound:.2f}",
        "REFUTED" if finding.refutes_claim else "stands",
    )
