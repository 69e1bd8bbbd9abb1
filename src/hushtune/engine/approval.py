"""`hushtune approve`: an operator's consent to a plan, to a schedule of batches, or to public inputs."""

from dataclasses import asdict, dataclass

from hushtune.base.errors import BadInput, Refused
from hushtune.base.files import random_id
from hushtune.engine import (
    batches,
    ingest,
    release_stage,
    schedule,
    snapshots,
    without_vault,
)
from hushtune.engine.locks import lock_account, lock_workspace
from hushtune.engine.plan import RunPlan
from hushtune.engine.preflight import gate
from hushtune.engine.preflight.batch_checks import recount_old_batches
from hushtune.engine.preflight.refusal import PreflightContext
from hushtune.engine.preflight.waivers import WaiverRequest
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.checks import CHANGED_UNITS
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.ledger import standing
from hushtune.privacy.ledger.accounts import Account
from hushtune.privacy.ledger.standing import StandingApproval


@dataclass(frozen=True)
class ApprovalOptions:
    """The options of `plan` and `approve` that say which snapshot to spend on, and how often."""

    refresh: bool = False
    new_only: bool = False
    standing: bool = False
    every: int | None = None

    def __post_init__(self) -> None:
        """Raise `BadInput` if the options do not go together."""
        if self.every is not None and not (self.standing and 0 <= self.every <= 36_500):
            raise BadInput("--every goes with --standing, and takes a number of days.")
        if self.standing and self.refresh and not self.new_only:
            raise BadInput(
                "A standing approval covers batches of new units, and never a refresh of the whole file. "
                "Give either --standing or --refresh."
            )

    def choose_snapshot(self, workspace: Workspace, account: Account) -> Snapshot:
        """Return the snapshot that these options ask for: the next batch, a refresh, or the usual one."""
        if self.new_only or self.standing:
            return snapshots.choose_batch(workspace, account)
        if self.refresh:
            return snapshots.choose_refresh(workspace, account)
        return snapshots.choose_for_run(workspace, account, is_operator=True)


def approve(
    workspace: Workspace, options: ApprovalOptions, waiver_request: WaiverRequest
) -> tuple[RunPlan | None, list[str]]:
    """Approve the plan for one run, and pin the workspace to the snapshot that the plan is for.

    Return the plan, which is None without a budget, and the notices that the operator should read. A standing
    approval pins no batch: the preflight tries today's, and each run takes its own.
    """
    if options.new_only or options.standing:
        batches.check_can_take_batches(workspace)
    approval_id = random_id() if options.standing else None
    notices: list[str] = []
    context = PreflightContext(
        True, waiver_request, options=asdict(options), standing=approval_id, on_notice=notices.append
    )
    with lock_workspace(workspace), lock_account(workspace) as account:
        if account is None:
            _check_needs_no_budget(workspace)
            gate.check_before_run(workspace, None, list(workspace.stages), context)
            return None, notices
        recount_old_batches(account)
        plan = RunPlan(workspace, account, options.choose_snapshot(workspace, account))
        is_checked = options.standing and CHANGED_UNITS not in waiver_request.checks and not account.is_sample
        if is_checked and plan.bill:
            schedule.check_room(plan, plan.bill)
        # A refresh that is refused must leave the workspace on its old snapshot.
        gate.check_before_run(workspace, plan, list(workspace.stages), context)
        release_stage.ensure_paid_copies(plan)
        ingest.record_final_newline(workspace, account)
        if not (options.standing and plan.snapshot.batch):
            snapshots.pin_snapshot(workspace, account, plan.snapshot)
            if plan.bill:
                # The run that spends must find a copy, since it may not compare the file with a lost one.
                ingest.ensure_copy(workspace, account, plan.snapshot)
                account.approve(plan.bill)
        if plan.bill and approval_id:
            last = plan.snapshot.batch.follows if plan.snapshot.batch else plan.snapshot.id
            standing.grant(
                account, StandingApproval(plan.settings_digest, options.every, last, approval_id), plan.bill
            )
        return plan, notices


def approve_inputs(workspace: Workspace, waiver_request: WaiverRequest) -> list[str]:
    """Compare the changed public inputs with the private data, and pin them. Return a line for each."""
    context = PreflightContext(True, waiver_request, options={"inputs": True})
    with lock_workspace(workspace), lock_account(workspace) as account:
        if workspace.stages.is_unprotected:
            gate.check_before_unprotected(workspace, context)
            return ["The workspace's files are cleared for runs."]
        if account is None and not workspace.is_sample:
            _check_needs_no_budget(workspace)
        # An input that cannot be read would be passed over, and seem to be pinned.
        workspace.check_inputs(stage for stage in workspace.stages if stage.files)
        pinned = gate.clear_public_inputs(workspace, account, context)
    if not pinned:
        return ["No public input has changed."]
    return [f"{key} passed the comparison, and is pinned." for key in pinned]


def _check_needs_no_budget(workspace: Workspace) -> None:
    """Raise `Refused` if the workspace needs a budget, which this vault has been found to lack."""
    if not workspace.stages.is_unprotected:
        without_vault.require_pulled_releases(workspace)
        raise Refused(f"This vault does not hold {workspace.settings.data.name}, so it cannot approve.")
