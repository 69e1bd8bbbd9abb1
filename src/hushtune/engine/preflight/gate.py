"""The preflight's gates. An operator's command looks at the records. An unattended run never does: it is
held to what an operator approved, so that whether it goes on does not turn on any one unit."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from hushtune.base.errors import BadInput
from hushtune.base.files import digest_of
from hushtune.base.records import holds_all
from hushtune.engine import ingest, overlap, restricted, site_setup
from hushtune.engine.account import account_for
from hushtune.engine.checks import NoBudgetCheck, SettingsCheck
from hushtune.engine.findings import Finding, PrivateData
from hushtune.engine.plan import RunPlan
from hushtune.engine.preflight import (
    batches,
    budgets,
    exposure,
    private_data,
    public_inputs,
    shared_ids,
    stores,
    waivers,
)
from hushtune.engine.preflight.public_inputs import PublicInput
from hushtune.engine.preflight.refusal import Asker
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
from hushtune.privacy.boundary.guard import guarded_in
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.boundary.vault import create_vault, vault_home
from hushtune.privacy.ledger import amendments, standing
from hushtune.privacy.ledger.accounts import Account, Bill, operator
from hushtune.readers.faults import skipping_faulty_rows
from hushtune.readers.sources import OnHub, is_there, place_of

T = TypeVar("T")
_UNREAD = "The private file cannot be read here, so public inputs are compared with the vault's copies alone."
_NOTHING_TO_COMPARE = "This machine has neither the private file nor a copy to compare public inputs with."


def before_run(
    workspace: Workspace, plan: RunPlan | None, stages: Sequence[Stage], asker: Asker, pays: bool = False
) -> None:
    """Pass the gate that the run needs. `plan` is left out if the run draws no release."""
    if workspace.stages.is_unprotected:
        before_unprotected(workspace, asker)
        workspace.check_inputs(stages)
    elif plan and plan.bill:
        workspace.check_inputs(stages)
        before_charge(plan, plan.bill, asker, pays)
    elif asker.is_operator:
        account = account_for(workspace)
        # With no budget there is nowhere to log or to pin, and only a waiver has to be told so.
        if account or asker.allowed.checks:
            clear_public_inputs(workspace, account, asker)


def before_charge(plan: RunPlan, bill: Bill, asker: Asker, pays: bool = False) -> None:
    """Raise unless the plan may be paid for. A run that `pays` needs its approval too."""
    workspace, account = plan.workspace, plan.account
    _check_writable(workspace)
    account.check_cap(bill)
    asker.hear(batches.outdated(plan), (), workspace.command)
    if account.is_sample:
        _read_unless_outdated(plan, is_approved=False)
        return
    is_approved = account.has_approved(bill)
    present = _read_unless_outdated(plan, is_approved) if asker.is_operator else None
    if pays:
        account.check(bill)
    scope = bill.digest[:16]
    findings, inputs = list(exposure.tracked(workspace.all_private, workspace.root)), []
    if present:
        inputs = public_inputs.read(workspace, account.secret)
        findings += _examine(plan, present, inputs, bool(asker.standing))
    else:
        public_inputs.require_pinned(workspace, account)
    # A plan's waiver goes with its approval, when that is used or revoked.
    waived = {(check, given) for check, given in waivers.given(account) if given != scope or is_approved}
    if not asker.standing and (approval := standing.of(account)) and approval.terms == bill.terms:
        waived |= {(check, scope) for check, given in waived if given == approval.id}
    asker.hear((f._replace(scope=f.scope or scope) for f in findings), waived, workspace.command)
    if not asker.only_looks:
        _record(account, asker, inputs, *[scope] * (not (asker.standing and bill.batch)), asker.standing)
        public_inputs.pin(workspace, account, inputs)


def clear_public_inputs(workspace: Workspace, account: Account | None, asker: Asker) -> list[str]:
    """Compare the public inputs that are not pinned with the private data, and pin them if they pass.
    Return their settings' names. It is for an operator's command alone."""
    if asker.allowed.checks and account is None:
        raise BadInput("A waiver goes in the ledger, and this vault holds no budget for the data set.")
    if workspace.is_sample:
        return []
    inputs = public_inputs.read(workspace, account.secret if account else "")
    new = public_inputs.unpinned(workspace, account, inputs) if account else inputs
    held = _readable(workspace, account) if new else []
    found = public_inputs.findings(workspace, new, held)
    # With nothing private on it, a colleague's machine gets no vault.
    findings = _guarded(account, lambda: list(found)) if vault_home().exists() else list(found)
    asker.hear(findings, waivers.given(account) if account else (), workspace.command)
    if account and not asker.only_looks:
        _record(account, asker, inputs)
        public_inputs.pin(workspace, account, new)
    return [each.key for each in new]


def before_unprotected(workspace: Workspace, asker: Asker) -> None:
    overlap.check_no_budget(workspace)
    folder, files = restricted.folder_of(workspace), workspace.all_private
    if workspace.is_sample:
        asker.hear(stores.beyond_sample(workspace.settings.data.name, files), (), workspace.command)
        return
    for check in workspace.stages.select_checks(NoBudgetCheck):
        asker.hear(check.run(workspace.params), (), workspace.command)
    inputs, scope = public_inputs.read(workspace, ""), digest_of(list(map(str, files)))[:16]
    for source, texts in workspace.pipeline.layout.unprotected_texts(workspace.settings, workspace.root):
        if asker.is_operator and not overlap.is_cleared(source):
            _guarded(None, partial(overlap.clear_texts, source, texts, pins=not asker.only_looks))
    held = _guarded(None, lambda: private_data.here(workspace)) if inputs else []
    # This data has no privacy claim, so any run may look at it. Other data sets' records do have one.
    found = public_inputs.findings(workspace, inputs, held, with_budgets=asker.is_operator)
    findings = [
        *(finding._replace(scope=scope) for finding in exposure.tracked(files, workspace.root)),
        *stores.of_another_workspace(workspace),
        *_guarded(None, lambda: list(found)),
    ]
    asker.hear(findings, waivers.given(folder), workspace.command)
    if not asker.only_looks:
        with restricted.sole_access(folder):
            _record(folder, asker, inputs, scope)
            stores.claim(workspace, by_force=STORE_OWNER in asker.allowed.checks)


def _read_unless_outdated(plan: RunPlan, is_approved: bool) -> Snapshot:
    """Return the present file, which a new charge reads. Once approved, the file may go on growing."""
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
        Asker().hear([Finding(OUTDATED, text)], (), workspace.command)
    return present


def _examine(
    plan: RunPlan, present: Snapshot, inputs: Sequence[PublicInput], is_standing: bool
) -> list[Finding]:
    """Run the exact checks, and log that an operator did."""
    workspace, account = plan.workspace, plan.account
    amendments.note(account, "preflight", f"the records were examined, by {operator()}")
    findings = _guarded(account, lambda: list(_of_plan(workspace, account, present, inputs)))
    if plan.snapshot.batch:
        findings = [finding for finding in findings if finding.check is not TOO_FEW_UNITS]
        findings += _guarded(
            account, lambda: list(batches.findings(plan, present.records or [], is_standing))
        )
    if account.unit == "user":
        return findings
    if account.is_unit_asked_for or workspace.asks_for_unit:
        findings = [f._replace(check=WARNING) if f.check is REPEATED_IDS else f for f in findings]
    else:
        findings.append(_unit_not_chosen(account))
    return findings + _guarded(account, lambda: list(_regrouped(plan)))


def _regrouped(plan: RunPlan) -> Iterator[Finding]:
    """Charges add up only if they protect the same records, which keys that group rows differently do not."""
    keys = {snapshot.key for snapshot in (*snapshots.paid(plan.account), plan.snapshot)}
    columns = sorted(key.removeprefix("record:") for key in keys if key) if len(keys) > 1 else []
    for column in columns:
        ids = list(shared_ids.ids_in(plan.workspace.private, column))
        if len(set(ids)) < len(ids):
            yield Finding(
                REPEATED_IDS,
                f"Several rows share a key in {column!r}, and not every charge of this budget takes them as "
                "one record, so their epsilons would not add up. Use a key that is unique to each row.",
            )


def _unit_not_chosen(account: Account) -> Finding:
    return Finding(
        REPEATED_IDS,
        f"The budget of {account.name} protects each record alone, and nobody has chosen that. If one person "
        "can have several records, set privacy.unit to user and data.user_column to their ids. If not, say "
        f"so: {account.opening_command} --unit record.",
    )


def _of_plan(
    workspace: Workspace, account: Account, present: Snapshot, inputs: Sequence[PublicInput]
) -> Iterator[Finding]:
    yield from (Finding(SETTINGS, each.objection) for each in workspace.paid_values if each.objection)
    for check in workspace.stages.select_checks(SettingsCheck):
        yield from check.run(workspace.settings)
    # Only the file of a batch can be empty.
    if held := private_data.here(workspace, present.records) if present.records else []:
        yield from private_data.screened_here(workspace, held)
    yield from public_inputs.findings(workspace, inputs, held)
    if workspace.stages.has_sites and (nodes := site_setup.sites_with_nodes(workspace)):
        screen = partial(private_data.screened_at_node, workspace.settings)
        with site_setup.sites_of(workspace, vault.folder_of(account), screen=screen, is_exact=True) as sites:
            yield from (Finding(CHECKS[name], text) for name, text in sites.screen(nodes))


def _has_only_grown(plan: RunPlan, present: Snapshot) -> bool:
    workspace, account = plan.workspace, plan.account
    if (before := snapshots.stored_records(account, plan.snapshot)) is None:
        return False
    if not workspace.stages.has_sites:
        return holds_all(present.records or [], before)
    with site_setup.sites_of(workspace, vault.folder_of(account)) as sites:
        return sites.still_have(before)


def _readable(workspace: Workspace, account: Account | None) -> list[PrivateData]:
    """A faulty row is left out. A file that cannot be read stops the command, unless the vault has a copy."""
    # A colleague's machine is not to fetch the private data.
    is_remote = isinstance(place_of(workspace.private), OnHub)
    is_missing = not any(map(is_there, workspace.all_private))
    if account is None and (is_remote or is_missing):
        return []

    def read() -> list[PrivateData]:
        with skipping_faulty_rows():
            return private_data.here(workspace)

    try:
        held = _guarded(account, read)
    except BadInput:
        if account is None or not any(budgets.copies_of(account)):
            raise
        held = []
    if account and not held:
        warnings.warn(_UNREAD if any(budgets.copies_of(account)) else _NOTHING_TO_COMPARE, stacklevel=2)
    return held


def _guarded(account: Account | None, work: Callable[[], T]) -> T:
    create_vault()
    return guarded_in(vault.folder_of(account) if account else vault_home(), "preflight", work)


def _record(holder: Account | Path, asker: Asker, inputs: Sequence[PublicInput], *scopes: str | None) -> None:
    """Whether or not the check found anything: that would be a fact about the records."""
    for check in asker.allowed.checks:
        for each in [given.scope for given in inputs] if check is PUBLIC_INPUT else filter(None, scopes):
            waivers.record(holder, check, each, asker.allowed.reason)


def _check_writable(workspace: Workspace) -> None:
    out = workspace.root / "out"
    folders = [workspace.root, workspace.root / ".hushtune", out, *filter(Path.is_dir, out.rglob("*"))]
    for folder in folders:
        if os.path.lexists(folder) and not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise BadInput(f"{folder} is not a folder that can be written, so nothing was spent.")
