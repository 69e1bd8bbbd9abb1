"""What an operator has waived, and why. It is kept in a log, and only ever added to."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.checks import CHECKS, Check
from hushtune.privacy.ledger import amendments
from hushtune.privacy.ledger.accounts import Account, Waiver, get_operator, now, validate_reason

WAIVABLE = [name for name, check in CHECKS.items() if check.can_be_waived]
LOG = "waivers.json"


@dataclass(frozen=True)
class WaiverRequest:
    """The checks that one command waives with --allow, and its --reason."""

    checks: tuple[Check, ...] = ()
    reason: str = ""

    @classmethod
    def parse(cls, names: Sequence[str], reason: str | None) -> "WaiverRequest":
        """Return the request to waive the named checks.

        Raise `BadInput` for a wrong name or a missing reason.
        """
        names, reason = [names] if isinstance(names, str) else names, validate_reason(reason)
        if others := [name for name in names if name not in WAIVABLE]:
            raise BadInput(f"There is no waiver for {others[0]!r}. Choose from: {', '.join(WAIVABLE)}.")
        if bool(names) != bool(reason):
            raise BadInput("--allow and --reason go together. The reason is logged, and is published.")
        return cls(tuple(CHECKS[name] for name in dict.fromkeys(names)), reason)


def read_waivers(holder: Account | Path) -> set[tuple[str, str]]:
    """Return the check and the scope of each waiver that has been logged for an account or a folder.

    Data with no budget has no ledger, so its folder in the vault keeps them.
    """
    waivers = holder.budget().waivers if isinstance(holder, Account) else _read_folder_log(holder)
    return {(waiver.check, waiver.scope) for waiver in waivers}


def record_waiver(holder: Account | Path, check: Check, scope: str, reason: str) -> None:
    """Log a waiver, with the operator's login, in the account's ledger or in the folder's own log."""
    waiver = Waiver(check.name, scope, get_operator(), reason, now())
    if isinstance(holder, Account):
        amendments.append_to_log(holder, "waive", waiver.detail)
    else:
        vault.store(
            holder / LOG, json.dumps([w._asdict() for w in (*_read_folder_log(holder), waiver)]).encode()
        )


def _read_folder_log(folder: Path) -> list[Waiver]:
    """Return the waivers in the log of an unprotected data set's folder."""
    return [Waiver(**w) for w in json.loads((folder / LOG).read_bytes())] if (folder / LOG).exists() else []
