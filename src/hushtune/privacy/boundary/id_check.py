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


def unpaid_bill(account: Account, batch: Bill) -> Bill | None:
    """Return what the check would cost beside such batches, or None if one is paid for and running."""
    if _running(account):
        return None
    epsilon = round_up(_SHARE * batch.epsilon * (1 - 1e-9))
    events = [sparse_vector.cost(EVENT, epsilon).to_json()]
    return Bill("", None, batch.user_column, epsilon, 0.0, (), granted=True, other_events=events)


def start(account: Account, bill: Bill) -> None:
    """Draw the secret threshold and charge for it. The threshold counts only once its charge is entered."""
    check = AboveThreshold.start(bill.epsilon, Noise())
    state = {"number": _times_charged(account) + 1, "epsilon": check.epsilon, "noise": check.threshold_noise}
    vault.store(_path(account), json.dumps(state).encode())
    account.charge(bill)


def raises_alarm(account: Account, changed_ids: int) -> bool:
    """Put the exact count to the running check. An alarm uses the check up, and halts the schedule."""
    if (check := _running(account)) is None:
        raise RuntimeError("the check of ids was not charged")
    if not check.is_above(changed_ids):
        return False
    standing.halt(account)
    remove(_path(account))
    return True


def _running(account: Account) -> AboveThreshold | None:
    """No backup or move holds the threshold, since a copy could not know of a later alarm."""
    try:
        state = json.loads(_path(account).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    times = _times_charged(account)
    charges_before_alarm = max(account.budget().charges_before(standing.ALARM), default=0)
    if state["number"] != times or _times_charged(account, charges_before_alarm) == times:
        return None
    return AboveThreshold(state["epsilon"], state["noise"], Noise())


def _times_charged(account: Account, among_first: int | None = None) -> int:
    charges = account.budget().charges[:among_first]
    return sum(event["name"] == EVENT for charge in charges for event in charge["events"])


def _path(account: Account) -> Path:
    return vault.folder_of(account) / "id_check.json"
