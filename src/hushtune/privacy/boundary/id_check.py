"""A schedule's noisy check that the ids have not changed. It is charged once, and lasts until its alarm."""

import json
from pathlib import Path

from hushtune.base.files import remove
from hushtune.privacy.accounting import round_up
from hushtune.privacy.boundary import vault
from hushtune.privacy.ledger import standing
from hushtune.privacy.ledger.accounts import Account, Bill
from hushtune.privacy.mechanisms import sparse_vector
from hushtune.privacy.mechanisms.sparse_vector import AboveThreshold
from hushtune.privacy.noise import Noise

EVENT = "id_check"
# Of a batch's epsilon. At epsilon 2 the check notices about 400 changed ids.
_SHARE = 0.05


def build_bill_if_unpaid(account: Account, batch: Bill) -> Bill | None:
    """Return what the check would cost beside such batches, or None if one is paid for and running."""
    if _load_running_check(account):
        return None
    epsilon = round_up(_SHARE * batch.epsilon * (1 - 1e-9))
    events = [sparse_vector.build_event(EVENT, epsilon).to_json()]
    return Bill("", None, batch.user_column, epsilon, 0.0, (), granted=True, other_events=events)


def start(account: Account, bill: Bill) -> None:
    """Draw the secret threshold and charge for it. The threshold counts only once its charge is entered."""
    check = AboveThreshold.start(bill.epsilon, Noise())
    state = {"number": _count_charges(account) + 1, "epsilon": check.epsilon, "noise": check.threshold_noise}
    vault.store(_state_path(account), json.dumps(state).encode())
    account.charge(bill)


def raises_alarm(account: Account, changed_ids: int) -> bool:
    """Put the exact count to the running check. An alarm uses the check up, and halts the schedule."""
    if (check := _load_running_check(account)) is None:
        raise RuntimeError("the check of ids was not charged")
    if not check.is_above(changed_ids):
        return False
    standing.halt(account)
    remove(_state_path(account))
    return True


def _load_running_check(account: Account) -> AboveThreshold | None:
    """Return the check that is paid for and has raised no alarm, or None.

    No backup or move holds the threshold, since a copy could not know of a later alarm.
    """
    try:
        state = json.loads(_state_path(account).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    times = _count_charges(account)
    charges_before_alarm = max(account.budget().count_charges_before(standing.ALARM), default=0)
    if state["number"] != times or _count_charges(account, charges_before_alarm) == times:
        return None
    return AboveThreshold(state["epsilon"], state["noise"], Noise())


def _count_charges(account: Account, among_first: int | None = None) -> int:
    """Count how often the check has been charged, among all charges or the first so many."""
    charges = account.budget().charges[:among_first]
    return sum(event["name"] == EVENT for charge in charges for event in charge["events"])


def _state_path(account: Account) -> Path:
    """Return where the vault keeps the check's secret threshold."""
    return vault.account_folder(account) / "id_check.json"
