"""The preflight's three gates: before a charge, before a public input is used, and with no budget."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from hushtune.base.errors import BadInput
from hushtune.base.files import digest_of
from hushtune.base.records import holds_all
from hushtune.engine import ingest, overlap, restricted, site_setup
from hushtune.engine.account import account_for
from hushtune.engine.findings import Finding, PrivateData
from hushtune.engine.plan import RunPlan
from hushtune.engine.preflight import batches, exposure, private_data, public_inputs, stores, waivers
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
    STORE_OWNER,
    TOO_FEW_UNITS,
    WARNING,
)
from hushtune.privacy.boundary.guard import guarded_in
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.boundary.vault import create_vault, vault_home
from hushtune.privacy.ledger import standing
from hushtune.privacy.ledger.accounts import Account, Bill
from hushtune.readers.sources import OnHub, is_there, place_of

T = TypeVar("T")


def before_run(
    workspace: Workspace, plan: RunPlan | None, stages: Sequence[Stage], asker: Asker, pays: bool = False
) -> None:
    """The gate that the run needs. `plan` is left out if the run draws no release."""
    if workspace.stages.is_unprotected:
        before_unprotected(workspace, asker)
        workspace.check_inputs(stages)
    elif plan and plan.bill:
        workspace.check_inputs(stages)
        before_charge(plan, plan.bill, asker, pays)
    elif asker.allowed.checks:
        before_public_use(workspace, account_for(workspace), asker)


def before_charge(plan: RunPlan, bill: Bill, asker: Asker, pays: bool = False) -> None:
    """Raises unless the plan may be paid for. A run that `pays` needs its approval too."""
    workspace, account = plan.workspace, plan.account
    _check_writable(workspace)
    account.check_cap(bill)
    is_approved = account.has_approved(bill)
    present = check_not_outdated(plan, is_approved)
    if account.is_sample:
        before_public_use(workspace, account, asker)
        return
    if pays:
        # Or a run that nobody approved would tell its log whether the records pass.
        account.check(bill)
    scope, inputs = bill.digest[:16], public_inputs.read(workspace, account.secret)
    findings = _guarded(account, lambda: list(_of_plan(workspace, account, present, inputs)))
    if bill.batch:
        findings = [finding for finding in findings if finding.check is not TOO_FEW_UNITS]
        findings += _guarded(account, lambda: list(batches.findings(plan, present.records or [])))
        # A schedule's log may be that of `hushtune run`.
        findings = [finding for finding in findings if not (pays and finding.check is WARNING)]
    if account.is_unit_asked_for or workspace.asks_for_unit:
        findings = [finding for finding in findings if finding.check is not REPEATED_IDS]
    # A plan's waiver goes with its approval, when that is used or revoked.
    waived = {(check, given) for check, given in waivers.given(account) if given != scope or is_approved}
    if not asker.standing and (approval := standing.of(account)) and approval.terms == bill.terms:
        waived |= {(check, scope) for check, given in waived if given == approval.id}
    asker.hear((f._replace(scope=f.scope or scope) for f in findings), waived, workspace.command)
    if not asker.only_looks:
        _record(account, asker, inputs, *[scope] * (not (asker.standing and bill.batch)), asker.standing)
        public_inputs.clear(workspace, account, inputs)


def check_not_outdated(plan: RunPlan, is_approved: bool) -> Snapshot:
    """A new charge reads the present file, which it returns. Once approved, the file may go on growing."""
    workspace, account, snapshot = plan.workspace, plan.account, plan.snapshot
    Asker().hear(batches.outdated(plan), (), workspace.command)
    try:
        is_fresh = snapshot.records is not None and not snapshot.batch
        present = snapshot if is_fresh else ingest.from_file(workspace, account, bool(snapshot.batch))
    except BadInput as error:
        raise type(error)(f"{error} A new charge reads the present file.") from None
    if present.content != snapshot.file and not (
        is_approved and _has_only_grown(workspace, account, snapshot, present)
    ):
        command = workspace.command("approve", refresh=True, new_only=bool(snapshot.batch))
        text = (
            "The private file has changed since this workspace's snapshot, which may hold people who have "
            f"left it. A new charge reads the present file: {command}"
        )
        Asker().hear([Finding(OUTDATED, text)], (), workspace.command)
    return present


def before_public_use(workspace: Workspace, account: Account | None, asker: Asker) -> None:
    """Public inputs are compared with the private data once for each content, and before each charge."""
    if asker.allowed.checks and account is None:
        raise BadInput("A waiver goes in the ledger, and this vault holds no budget for the data set.")
    inputs = public_inputs.read(workspace, account.secret if account else "")
    new = public_inputs.uncleared(workspace, account, inputs) if account else inputs
    held = _readable(workspace, account) if new else []
    found = public_inputs.findings(workspace, new, held)
    # With nothing private on it, a colleague's machine gets no vault.
    findings = _guarded(account, lambda: list(found)) if vault_home().exists() else list(found)
    asker.hear(findings, waivers.given(account) if account else (), workspace.command)
    if account and not asker.only_looks:
        _record(account, asker, inputs)
        public_inputs.clear(workspace, account, new if held else [])


def before_unprotected(workspace: Workspace, asker: Asker) -> None:
    overlap.check_no_budget(workspace)
    folder, files = restricted.folder_of(workspace), workspace.all_private
    if (name := workspace.settings.data.name).startswith("sample-"):
        asker.hear(stores.beyond_sample(name, files), (), workspace.command)
        return
    asker.hear(workspace.pipeline.preflight.unprotected(workspace.params), (), workspace.command)
    inputs, scope = public_inputs.read(workspace, ""), digest_of(list(map(str, files)))[:16]
    held = _guarded(None, lambda: private_data.here(workspace)) if inputs else []
    findings = [
        *(finding._replace(scope=scope) for finding in exposure.tracked(files, workspace.root)),
        *stores.of_another_workspace(workspace),
        *_guarded(None, lambda: list(public_inputs.findings(workspace, inputs, held))),
    ]
    asker.hear(findings, waivers.given(folder), workspace.command)
    if not asker.only_looks:
        with restricted.sole_access(folder):
            _record(folder, asker, inputs, scope)
            stores.claim(workspace, by_force=STORE_OWNER in asker.allowed.checks)


def _of_plan(
    workspace: Workspace, account: Account, present: Snapshot, inputs: Sequence[PublicInput]
) -> Iterator[Finding]:
    yield from workspace.pipeline.preflight.in_settings(workspace.settings)
    yield from exposure.tracked(workspace.all_private, workspace.root)
    # Only the file of a batch can be empty.
    if held := private_data.here(workspace, present.records) if present.records else []:
        yield from private_data.screened_here(workspace, held)
    yield from public_inputs.findings(workspace, inputs, held)
    if workspace.stages.has_sites and (nodes := site_setup.sites_with_nodes(workspace)):
        screen = partial(private_data.screened_at_node, workspace.settings)
        with site_setup.sites_of(workspace, vault.folder_of(account), screen=screen) as sites:
            yield from (Finding(CHECKS[name], text) for name, text in sites.screen(nodes))


def _has_only_grown(workspace: Workspace, account: Account, snapshot: Snapshot, present: Snapshot) -> bool:
    before = snapshots.stored_records(account, snapshot) if snapshot.records is None else snapshot.records
    if before is None:
        return False
    if not workspace.stages.has_sites:
        return holds_all(present.records or [], before)
    with site_setup.sites_of(workspace, vault.folder_of(account)) as sites:
        return sites.still_have(before)


def _readable(workspace: Workspace, account: Account | None) -> list[PrivateData]:
    """A file that cannot be read stops the run, unless the vault has a copy to compare with."""
    # A colleague's machine is not to fetch the private data.
    is_remote = isinstance(place_of(workspace.private), OnHub)
    if account is None and (is_remote or not any(map(is_there, workspace.all_private))):
        return []
    try:
        return _guarded(account, lambda: private_data.here(workspace))
    except BadInput:
        if account and snapshots.paid(account):
            return []
        raise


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
