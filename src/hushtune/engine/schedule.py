"""What a standing approval asks of a batch that no operator has looked at."""

from functools import partial

from hushtune.base.errors import Refused
from hushtune.engine.plan import RunPlan
from hushtune.engine.preflight import batch_checks, public_inputs, waivers
from hushtune.engine.preflight.refusal import PreflightContext
from hushtune.engine.stage import INGEST
from hushtune.privacy.boundary import id_check, signatures
from hushtune.privacy.boundary.checks import CHANGED_UNITS
from hushtune.privacy.boundary.guard import run_guarded
from hushtune.privacy.ledger import standing
from hushtune.privacy.ledger.accounts import Account, Bill
from hushtune.privacy.ledger.standing import StandingApproval


def find_unpaid_id_check(plan: RunPlan, bill: Bill) -> Bill | None:
    """Return the bill of the noisy check of ids, if the standing approval has yet to pay for one."""
    approval = standing.find_approval(plan.account)
    if (
        approval is None
        or approval.terms != plan.settings_digest
        or not _needs_id_check(plan.account, approval)
    ):
        return None
    return id_check.build_bill_if_unpaid(plan.account, bill)


def check_room(plan: RunPlan, bill: Bill) -> None:
    """Raise `Refused` unless the cap has room for `bill`, and for the noisy check if that is unpaid."""
    check = id_check.build_bill_if_unpaid(plan.account, bill)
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


def describe_id_check(check: Bill) -> str:
    """Return the sentence that tells an operator what the noisy check of ids will cost."""
    return (
        f"The first scheduled batch also charges epsilon {check.epsilon:g}, once and to every unit, for a "
        "noisy check that halts the schedule if the ids change."
    )


def admit_scheduled_batch(plan: RunPlan) -> Bill | None:
    """Let a scheduled batch go ahead, or raise `Refused`. Return the check's bill if that was paid now."""
    account, bill, approval = plan.account, plan.bill, standing.find_approval(plan.account)
    new, file = plan.snapshot.records or [], plan.snapshot.file_records or []
    assert bill is not None and approval is not None
    if standing.is_halted(account):
        raise _halted_error(plan)
    public_inputs.require_pinned(plan.workspace, account)
    lacking = run_guarded(account, INGEST, lambda: list(batch_checks.find_in_whole_file(plan)))
    PreflightContext().raise_if_unwaived(lacking, (), plan.workspace.command)
    if not _needs_id_check(account, approval):
        return None
    if not approval.covers_check:
        raise Refused(
            "A schedule now pays once for a noisy check that the ids have not changed, and the standing "
            "approval is from before that. To see the cost and renew it, with the same --every: "
            f"{plan.workspace.command('approve', standing=True)}"
        )
    check_room(plan, bill)
    if check := id_check.build_bill_if_unpaid(account, bill):
        id_check.start(account, check)
    compare = partial(batch_checks.compare_with_used, plan, new, file)
    if id_check.raises_alarm(account, signatures.estimate_changed_ids(run_guarded(account, INGEST, compare))):
        raise _halted_error(plan)
    return check


def _needs_id_check(account: Account, approval: StandingApproval) -> bool:
    """Return whether scheduled batches get the noisy check of ids: on real data, unless it was waived."""
    return not account.is_sample and (CHANGED_UNITS.name, approval.id) not in waivers.read_waivers(account)


def _halted_error(plan: RunPlan) -> Refused:
    """Return the refusal for a schedule that the noisy check of ids has halted."""
    return Refused(
        f"[{CHANGED_UNITS.name}] A noisy check has found that many {plan.account.unit}s who look new were "
        "used before under other ids, so the schedule is halted. Export the file with the ids that it had, "
        f"and approve it again: {plan.workspace.command('approve', standing=True)}"
    )
