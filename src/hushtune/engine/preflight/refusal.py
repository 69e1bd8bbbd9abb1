"""Turning the preflight's findings into one refusal, which says no more than its reader may know."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from hushtune.base.errors import BadInput, Refused
from hushtune.engine.findings import PreflightFinding
from hushtune.engine.preflight.waivers import WaiverRequest
from hushtune.privacy.boundary.checks import NOTICE, WARNING, Check

_WITHHELD = "The preflight refuses this run. To see why, on your own screen: hushtune plan"
_DO_NOT_SHARE = "This message reveals facts about your data, so do not share it."


def _warn(text: str) -> None:
    """Show a text as a Python warning."""
    warnings.warn(text, stacklevel=2)


@dataclass(frozen=True)
class PreflightContext:
    """Who meets the preflight, and what they have waived.

    By default it is an unattended run, whose logs are kept and shared.
    """

    is_operator: bool = False
    """Whether a person gave the command, and may be told what the records hold."""
    waiver_request: WaiverRequest = field(default_factory=WaiverRequest)
    is_dry_run: bool = False
    """As `plan` does: nothing is noted in the vault."""
    options: Mapping[str, int | None] = field(default_factory=dict)
    """Those of `approve`, which the advice repeats."""
    standing: str | None = None
    """The id of the standing approval that is being given. Its waivers hold for all its batches."""
    on_notice: Callable[[str], None] = _warn
    """Gets each notice, which an operator is shown whether or not the run is refused."""
    on_warning: Callable[[str], None] = _warn
    """Gets each warning, which an operator is shown only if nothing is refused."""

    def raise_if_unwaived(
        self,
        findings: Iterable[PreflightFinding],
        waived: Collection[tuple[str, str]],
        command: Callable[..., str],
    ) -> None:
        """Raise `Refused` or `BadInput` unless every finding is waived, or is only a warning or a notice.

        An operator is also shown the warnings and notices. An unattended run is told nothing that comes from
        the records. `waived` holds earlier waivers as (check, scope), and `command` spells a command of the
        workspace.
        """
        distinct = list(dict.fromkeys(findings))
        passing = (WARNING, NOTICE, *self.waiver_request.checks)
        unwaived = [f for f in distinct if f.check not in passing and (f.check.name, f.scope) not in waived]
        if self.is_operator:
            for finding in distinct:
                if finding.check is NOTICE:
                    self.on_notice(f"{finding.text} {_DO_NOT_SHARE}")
                elif finding.check is WARNING and not unwaived:
                    self.on_warning(f"{finding.text} {_DO_NOT_SHARE}")
        if not unwaived:
            return
        shown = [finding for finding in unwaived if self.is_operator or not finding.check.is_private]
        if not shown:
            raise Refused(_WITHHELD)
        checks = list(dict.fromkeys(finding.check for finding in shown))
        error = BadInput if any(check.is_bad_input for check in checks) else Refused
        raise error(" ".join([*map(_format_finding, shown), *self._build_ending(checks, command)]))

    def _build_ending(self, checks: list[Check], command: Callable[..., str]) -> list[str]:
        """Return a refusal's last sentences: whether it may be shared, and how it can be waived."""
        ending = []
        if any(check.is_private for check in checks):
            ending.append(_DO_NOT_SHARE)
        if all(check.can_be_waived for check in checks):
            names = [check.name for check in dict.fromkeys([*self.waiver_request.checks, *checks])]
            ending.append(f"If you know better: {command('approve', names, **self.options)}")
        return ending


def _format_finding(finding: PreflightFinding) -> str:
    """Return a finding's text, after its check's name if that check can be waived."""
    return f"[{finding.check.name}] {finding.text}" if finding.check.can_be_waived else finding.text
