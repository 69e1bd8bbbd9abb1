"""What a standing approval asks of a batch that no operator has looked at."""

from functools import partial

from hushtune.base.errors import Refused
from hushtune.engine.plan import RunPlan
from hushtune.engine.preflight import batches, public_inputs, waivers
from hushtune.engine.preflight.refusal import Asker
from hushtune.engine.stage import INGEST
from hushtune.privacy.boundary import id_check, signatures
from hushtune.privacy.boundary.checks import CHANGED_UNITS
from hushtune.privacy.boundary.guard import guarded
from hushtune.privacy.ledger import standing
from hushtune.privacy.ledger.accounts import Account, Bill
from hushtune.privacy.ledger.standing import Standing


def pending_check(plan: RunPlan, bill: Bill) -> Bill | None:
    """Return the bill of the noisy check of ids, if the standing approval has yet to pay for one."""
    approval = standing.of(plan.account)
    if approval is None or approval.terms != plan.terms or not _is_checked(plan.account, approval):
        return None
    return id_check.unpaid_bill(plan.account, bill)


def check_room(plan: RunPlan, bill: Bill) -> None:
    """Raise `Refused` unless the cap has room for `bill`, and for the noisy check if that is unpaid."""
    check = id_check.unpaid_bill(plan.account, bill)
    plan.account.check_cap(bill)
    try:
        plan.account.check_cap(bill, after=[check] if check else [])
    except Refused:
        assert check is not None
        waiver = plan.workspace.command("approve", [CHANGED_UNITS.name], standing=True)
        raise Refused(
            f"A schedule pays epsilon {check.epsilon:g}, once, for a noisy check that the ids have not "
            f"changed, and the cap of {plan.account.name} has no room for that beside this plan. Lower "
            f"privacy.epsilon, or have the cap raised. If the ids cannot change: {waiver}"
        ) from None


def describe(check: Bill) -> str:
    return (
        f"The first scheduled batch also charges epsilon {check.epsilon:g}, once and to every unit, for a "
        "noisy check that halts the schedule if the ids change."
    )


def admit(plan: RunPlan) -> Bill | None:
    """Let a scheduled batch go ahead, or raise `Refused`. Return the check's bill if that was paid now."""
    account, bill, approval = plan.account, plan.bill, standing.of(plan.account)
    new, file = plan.snapshot.records or [], plan.snapshot.file_records or []
    assert bill is not None and approval is not None
    if standing.is_halted(account):
        raise _alarm(plan)
    public_inputs.require_pinned(plan.workspace, account)
    lacking = guarded(account, INGEST, lambda: list(batches.in_whole_file(plan)))
    Asker().hear(lacking, (), plan.workspace.command)
    if not _is_checked(account, approval):
        return None
    if not approval.covers_check:
        raise Refused(
            "A schedule now pays once for a noisy check that the ids have not changed, and the standing "
            "approval is from before that. To see the cost and renew it, with the same --every: "
            f"{plan.workspace.command('approve', standing=True)}"
        )
    check_room(plan, bill)
    if check := id_check.unpaid_bill(account, bill):
        id_check.start(account, check)
    compare = partial(batches.compare_with_used, plan, new, file)
    if id_check.raises_alarm(account, signatures.excess(guarded(account, INGEST, compare))):
        raise _alarm(plan)
    return check


def _is_checked(account: Account, approval: Standing) -> bool:
    return not account.is_sample and (CHANGED_UNITS.name, approval.id) not in waivers.given(account)


def _alarm(plan: RunPlan) -> Refused:
    return Refused(
        f"[{CHANGED_UNITS.name}] A noisy check has found that many {plan.account.unit}s who look new were "
        "used before under other ids, so the schedule is halted. Export the file with the ids that it had, "
        f"and approve it again: {plan.workspace.command('approve', standing=True)}"
    )
