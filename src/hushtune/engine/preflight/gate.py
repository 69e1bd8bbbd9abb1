"""The preflight's gates, which a run passes before it spends or reads data with no budget.

An operator's command looks at the records. An unattended run never does: it is held to what an operator
approved, so that whether it goes on does not turn on any one unit.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from hushtune.base.errors import BadInput
from hushtune.base.files import hash_json
from hushtune.base.records import contains_all
from hushtune.engine import budgeted_data, ingest, restricted, site_setup
from hushtune.engine.account import find_spendable_account
from hushtune.engine.checks import NoBudgetCheck, SettingsCheck
from hushtune.engine.findings import PreflightFinding, PrivateData
from hushtune.engine.plan import RunPlan
from hushtune.engine.preflight import (
    batch_checks,
    budgets,
    exposure,
    private_data,
    public_inputs,
    regrouping,
    stores,
    waivers,
)
from hushtune.engine.preflight.public_inputs import PublicInput
from hushtune.engine.preflight.refusal import PreflightContext
from hushtune.engine.stage import Stage
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import snapshots, vault
from hushtune.privacy.boundary.checks import (
    CHECKS,
    OUTDATED,
    PUBLIC_INPUT,
    REPEATED_IDS,
    SETTINGS,
    STORE_OWNER,
    TOO_FEW_UNITS,
    WARNING,
)
from hushtune.privacy.boundary.guard import run_guarded_in_folder
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.boundary.vault import create_vault, vault_home
from hushtune.privacy.ledger import amendments, standing
from hushtune.privacy.ledger.accounts import Account, Bill, get_operator
from hushtune.readers.faults import skipping_faulty_rows
from hushtune.readers.sources import HubSource, get_location, source_exists

T = TypeVar("T")
_UNREAD = "The private file cannot be read here, so public inputs are compared with the vault's copies alone."
_NOTHING_TO_COMPARE = "This machine has neither the private file nor a copy to compare public inputs with."


def check_before_run(
    workspace: Workspace,
    plan: RunPlan | None,
    stages: Sequence[Stage],
    context: PreflightContext,
    pays: bool = False,
) -> None:
    """Run the checks that this run needs, and raise if one fails. `plan` is None if it draws no release."""
    if workspace.stages.is_unprotected:
        check_before_unprotected(workspace, context)
        workspace.check_inputs(stages)
    elif plan and plan.bill:
        workspace.check_inputs(stages)
        check_before_charge(plan, plan.bill, context, pays)
    elif context.is_operator:
        account = find_spendable_account(workspace)
        # With no budget there is nowhere to log or to pin, and only a waiver has to be told so.
        if account or context.waiver_request.checks:
            clear_public_inputs(workspace, account, context)


def check_before_charge(plan: RunPlan, bill: Bill, context: PreflightContext, pays: bool = False) -> None:
    """Raise `Refused` or `BadInput` unless the plan may be paid for. A run that `pays` needs an approval."""
    workspace, account = plan.workspace, plan.account
    _check_writable(workspace)
    account.check_cap(bill)
    context.raise_if_unwaived(batch_checks.find_outdated(plan), (), workspace.command)
    if account.is_sample:
        _read_unless_outdated(plan, is_approved=False)
        return
    is_approved = account.has_approved(bill)
    present = _read_unless_outdated(plan, is_approved) if context.is_operator else None
    if pays:
        account.check(bill)
    scope = bill.digest[:16]
    findings = [
        *exposure.find_tracked(workspace.all_private, workspace.root),
        *regrouping.find_in_settings(plan, bill),
    ]
    inputs = []
    if present:
        inputs = public_inputs.read_inputs(workspace, account.secret)
        findings += _examine_records(plan, present, inputs, bool(context.standing))
    else:
        public_inputs.require_pinned(workspace, account)
    scoped = (finding._replace(scope=finding.scope or scope) for finding in findings)
    waived = _read_plan_waivers(account, bill, scope, is_approved, is_standing=bool(context.standing))
    context.raise_if_unwaived(scoped, waived, workspace.command)
    if context.is_dry_run:
        return
    scopes = []
    # A standing approval only tries today's batch, and does not approve that plan.
    if not (context.standing and bill.batch):
        scopes.append(scope)
    if context.standing:
        scopes.append(context.standing)
    _record_waivers(account, context, inputs, scopes)
    public_inputs.pin_inputs(workspace, account, inputs)


def clear_public_inputs(
    workspace: Workspace, account: Account | None, context: PreflightContext
) -> list[str]:
    """Compare the public inputs that are not pinned with the private data, and pin them if they pass.

    Return their settings' names. It is for an operator's command alone.
    """
    if context.waiver_request.checks and account is None:
        raise BadInput("A waiver goes in the ledger, and this vault holds no budget for the data set.")
    if workspace.is_sample:
        return []
    inputs = public_inputs.read_inputs(workspace, account.secret if account else "")
    new = public_inputs.select_unpinned(workspace, account, inputs) if account else inputs
    held = _read_for_comparison(workspace, account) if new else []
    found = public_inputs.find_private_content(workspace, new, held)
    # With nothing private on it, a colleague's machine gets no vault.
    findings = _run_guarded(account, lambda: list(found)) if vault_home().exists() else list(found)
    context.raise_if_unwaived(findings, waivers.read_waivers(account) if account else (), workspace.command)
    if account and not context.is_dry_run:
        _record_waivers(account, context, inputs, scopes=[])
        public_inputs.pin_inputs(workspace, account, new)
    return [each.key for each in new]


def check_before_unprotected(workspace: Workspace, context: PreflightContext) -> None:
    """Raise `Refused` or `BadInput` unless the workspace may use its data with no differential privacy."""
    budgeted_data.check_no_budget(workspace)
    folder, files = restricted.workspace_data_folder(workspace), workspace.all_private
    if workspace.is_sample:
        context.raise_if_unwaived(
            stores.find_non_sample_data(workspace.settings.data.name, files), (), workspace.command
        )
        return
    for check in workspace.stages.select_checks(NoBudgetCheck):
        context.raise_if_unwaived(check.run(workspace.params), (), workspace.command)
    inputs, scope = public_inputs.read_inputs(workspace, ""), hash_json(list(map(str, files)))[:16]
    for source, texts in workspace.pipeline.layout.unprotected_texts(workspace.settings, workspace.root):
        if context.is_operator and not budgeted_data.is_cleared(source):
            _run_guarded(
                None,
                partial(budgeted_data.clear_for_unprotected_use, source, texts, pins=not context.is_dry_run),
            )
    held = _run_guarded(None, lambda: private_data.read_local(workspace)) if inputs else []
    # This data has no privacy claim, so any run may look at it. Other data sets' records do have one.
    found = public_inputs.find_private_content(workspace, inputs, held, with_budgets=context.is_operator)
    findings = [
        *(finding._replace(scope=scope) for finding in exposure.find_tracked(files, workspace.root)),
        *stores.find_other_owner(workspace),
        *_run_guarded(None, lambda: list(found)),
    ]
    context.raise_if_unwaived(findings, waivers.read_waivers(folder), workspace.command)
    if not context.is_dry_run:
        with restricted.lock_folder(folder):
            _record_waivers(folder, context, inputs, [scope])
            stores.claim_ownership(workspace, by_force=STORE_OWNER in context.waiver_request.checks)


def _read_plan_waivers(
    account: Account, bill: Bill, scope: str, is_approved: bool, is_standing: bool
) -> set[tuple[str, str]]:
    """Return the earlier waivers that still hold for the plan with this `scope`, as (check, scope).

    A plan's waiver goes with its approval, when that is used or revoked. A standing approval's waivers cover
    its batches, but not a new standing approval.
    """
    waived = {
        (check, given) for check, given in waivers.read_waivers(account) if given != scope or is_approved
    }
    approval = None if is_standing else standing.find_approval(account)
    if approval and approval.terms == bill.terms:
        waived |= {(check, scope) for check, given in waived if given == approval.id}
    return waived


def _read_unless_outdated(plan: RunPlan, is_approved: bool) -> Snapshot:
    """Return the private file as it is now, or raise `Refused` if it differs from the plan's snapshot.

    Once the plan is approved, the file may go on growing.
    """
    workspace, account, snapshot = plan.workspace, plan.account, plan.snapshot
    if snapshot.records is not None:
        return replace(snapshot, records=snapshot.file_records) if snapshot.batch else snapshot
    present = ingest.read_for_charge(workspace, account, snapshot)
    if present.content != snapshot.file and not (is_approved and _has_only_grown(plan, present)):
        command = workspace.command("approve", refresh=True, new_only=bool(snapshot.batch))
        text = (
            "The private file has changed since this workspace's snapshot, which may hold people who have "
            f"left it. A new charge reads the present file: {command}"
        )
        PreflightContext().raise_if_unwaived([PreflightFinding(OUTDATED, text)], (), workspace.command)
    return present


def _examine_records(
    plan: RunPlan, present: Snapshot, inputs: Sequence[PublicInput], is_standing: bool
) -> list[PreflightFinding]:
    """Return the findings of the exact checks on the records, and log that an operator ran them."""
    workspace, account = plan.workspace, plan.account
    amendments.append_to_log(account, "preflight", f"the records were examined, by {get_operator()}")
    findings = _run_guarded(account, lambda: list(_find_for_plan(workspace, account, present, inputs)))
    if plan.snapshot.batch:
        findings = [finding for finding in findings if finding.check is not TOO_FEW_UNITS]
        findings += _run_guarded(
            account, lambda: list(batch_checks.examine_batch(plan, present.records or [], is_standing))
        )
    if account.unit == "user":
        return findings
    if account.is_unit_asked_for or workspace.asks_for_unit:
        findings = [f._replace(check=WARNING) if f.check is REPEATED_IDS else f for f in findings]
    else:
        findings.append(_unit_not_chosen_finding(account))
    return findings + _run_guarded(account, lambda: list(regrouping.find_in_records(plan)))


def _unit_not_chosen_finding(account: Account) -> PreflightFinding:
    """Return the finding that a budget protects each record alone, though nobody has chosen that."""
    return PreflightFinding(
        REPEATED_IDS,
        f"The budget of {account.name} protects each record alone, and nobody has chosen that. If one person "
        "can have several records, set privacy.unit to user and data.user_column to their ids. If not, say "
        f"so: {account.opening_command} --unit record.",
    )


def _find_for_plan(
    workspace: Workspace, account: Account, present: Snapshot, inputs: Sequence[PublicInput]
) -> Iterator[PreflightFinding]:
    """Yield the findings on the settings, the private files, the public inputs and the remote sites."""
    yield from (
        PreflightFinding(SETTINGS, each.objection) for each in workspace.paid_values if each.objection
    )
    for check in workspace.stages.select_checks(SettingsCheck):
        yield from check.run(workspace.settings)
    # Only the file of a batch can be empty.
    held = private_data.read_local(workspace, present.records) if present.records else []
    if held:
        yield from private_data.screen_local(workspace, held)
    yield from public_inputs.find_private_content(workspace, inputs, held)
    nodes = site_setup.list_remote_sites(workspace) if workspace.stages.has_sites else []
    if nodes:
        screen = partial(private_data.screen_at_node, workspace.settings)
        with site_setup.open_sites(
            workspace, vault.account_folder(account), screen=screen, is_exact=True
        ) as sites:
            yield from (PreflightFinding(CHECKS[name], text) for name, text in sites.screen(nodes))


def _has_only_grown(plan: RunPlan, present: Snapshot) -> bool:
    """Return whether the private file still holds every record of the plan's snapshot."""
    workspace, account = plan.workspace, plan.account
    if (before := snapshots.read_verified_records(account, plan.snapshot)) is None:
        return False
    if not workspace.stages.has_sites:
        return contains_all(present.records or [], before)
    with site_setup.open_sites(workspace, vault.account_folder(account)) as sites:
        return sites.still_hold_records(before)


def _read_for_comparison(workspace: Workspace, account: Account | None) -> list[PrivateData]:
    """Read the private data on this machine, to compare public inputs with.

    A faulty row is left out. A file that cannot be read stops the command, unless the vault has a copy.
    """
    # A colleague's machine is not to fetch the private data.
    is_remote = isinstance(get_location(workspace.private), HubSource)
    is_missing = not any(map(source_exists, workspace.all_private))
    if account is None and (is_remote or is_missing):
        return []

    def read_sound_rows() -> list[PrivateData]:
        with skipping_faulty_rows():
            return private_data.read_local(workspace)

    try:
        held = _run_guarded(account, read_sound_rows)
    except BadInput:
        if account is None or not any(budgets.read_copies(account)):
            raise
        held = []
    if account and not held:
        warnings.warn(_UNREAD if any(budgets.read_copies(account)) else _NOTHING_TO_COMPARE, stacklevel=2)
    return held


def _run_guarded(account: Account | None, work: Callable[[], T]) -> T:
    """Run `work` so that the details of an unexpected error go to the vault's private log alone."""
    create_vault()
    return run_guarded_in_folder(
        vault.account_folder(account) if account else vault_home(), "preflight", work
    )


def _record_waivers(
    holder: Account | Path, context: PreflightContext, inputs: Sequence[PublicInput], scopes: Sequence[str]
) -> None:
    """Log each waiver that the command gave, for each scope that it covers.

    It is logged whether or not the check found anything: that would be a fact about the records.
    """
    request = context.waiver_request
    for check in request.checks:
        covered = [each.scope for each in inputs] if check is PUBLIC_INPUT else scopes
        for scope in covered:
            waivers.record_waiver(holder, check, scope, request.reason)


def _check_writable(workspace: Workspace) -> None:
    """Raise `BadInput` unless the workspace and all the folders under out/ can be written."""
    out = workspace.root / "out"
    folders = [workspace.root, workspace.root / ".hushtune", out, *filter(Path.is_dir, out.rglob("*"))]
    for folder in folders:
        if os.path.lexists(folder) and not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise BadInput(f"{folder} is not a folder that can be written, so nothing was spent.")
