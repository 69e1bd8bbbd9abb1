"""A standing approval: it covers every batch of new units on the same terms, until it is withdrawn."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

from hushtune.privacy.ledger import accounts, database, inputs
from hushtune.privacy.ledger.accounts import Account, Bill, get_operator, log

ALARM = "alarm"
"""The log's action when the noisy check finds that ids have changed."""
_GRANTED = "standing,"


@dataclass(frozen=True)
class StandingApproval:
    """An operator's approval of every later batch of one chain, on the same settings."""

    terms: str
    days: int | None
    """The fewest between two charges of the chain. With None, the approval pays for one run a day."""
    snapshot: str
    """The end of its chain when it was given. It pays for no other chain."""
    id: str
    covers_check: bool = True
    """Whether it was given with the cost of the noisy check of ids, which format 2 did not have."""


def describe_frequency(days: int | None) -> str:
    """Return in words how often a standing approval pays."""
    if days == 0:
        return "every run"
    return "one run a day" if days in (None, 1) else f"one run in {days} days"


def find_approval(account: Account) -> StandingApproval | None:
    """Return the data set's standing approval, or None."""
    with database.transaction(account.path) as db:
        rows = account.rows(db, "approvals")
    for row in rows:
        if row["terms"]:
            return StandingApproval(
                row["terms"], row["days"], row["snapshot"], row["plan"], bool(row["reading"])
            )
    return None


def grant(account: Account, standing: StandingApproval, bill: Bill) -> None:
    """Record a standing approval in place of any other, since two would split the new units between them."""
    with database.transaction(account.path, write=True) as db:
        account.check_open(account.row(db))
        db.execute("DELETE FROM approvals WHERE data_set = ? AND terms IS NOT NULL", (account.id,))
        row = standing.id, account.id, standing.snapshot, standing.terms, standing.days, bill.reading
        db.execute("INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?)", row)
        cost = f"epsilon {bill.epsilon}, delta {bill.delta}"
        detail = (
            f"{_GRANTED} for new units at {describe_frequency(standing.days)}: {cost}, by {get_operator()}"
        )
        log(db, account.id, "approve", detail)


def is_due(account: Account, standing: StandingApproval, chain: Collection[str]) -> bool:
    """Return whether the approval is for this chain of snapshots, and enough days have passed."""
    budget, today = account.budget(), date.fromisoformat(accounts.now()[:10])
    charges, days = budget.charges, standing.days
    if days is None:
        charges, days = charges[budget.count_charges_before("approve", _GRANTED)[-1] :], 1
    own = inputs.find_charges(account, chain)
    waited = [(today - date.fromisoformat(c["charged_at"])).days for c in charges if c["id"] in own]
    return standing.snapshot in chain and (days == 0 or all(each >= days for each in waited))


def halt(account: Account) -> None:
    """Stop the schedule until an operator approves it again."""
    with database.transaction(account.path, write=True) as db:
        log(db, account.id, ALARM, "the noisy check found that ids have changed")


def is_halted(account: Account) -> bool:
    """Return whether scheduled batches are stopped, because a noisy check found that ids have changed.

    A new standing approval starts them again.
    """
    for entry in reversed(account.budget().log):
        if entry["action"] == ALARM:
            return True
        if entry["action"] == "approve" and entry["detail"].startswith(_GRANTED):
            return False
    return False
