"""The one runner behind `hushtune run`, `dvc repro` and the Prefect tasks."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from hushtune.data.sources import digest_of_source, located
from hushtune.data.tables import Arrays, arrays_from
from hushtune.errors import Refused
from hushtune.files import Json
from hushtune.means import OnProgress
from hushtune.privacy.ledger import Account, Bill
from hushtune.stages import (
    billing,
    intermediates,
    public,
    pulled,
    releases,
    snapshots,
    unprotected,
    vault,
    versioning,
)
from hushtune.stages.federated import sites_of
from hushtune.stages.receipts import read_receipt, stage_key, write_receipt
from hushtune.stages.snapshots import Snapshot
from hushtune.stages.stage import INGEST, Kind, Stage, StageResult, imported
from hushtune.stages.switches import clear_switched_off
from hushtune.stages.vetting import vet
from hushtune.stages.workspace import Workspace, exclusive


@dataclass(frozen=True)
class _Run:
    """What holds from a run's first stage to its last."""

    stages: Sequence[Stage]
    snapshot: Snapshot | None = None
    granted: str | None = None
    """The digest of the plan that `spend` approved."""
    on_progress: OnProgress | None = None


def run_stage(workspace: Workspace, name: str, on_progress: OnProgress | None = None) -> StageResult:
    if name in (stage.name for stage in workspace.pipeline.switched_off):
        with _sole_access(workspace):
            clear_switched_off(workspace)
        return StageResult(name, cached=True, off=True)
    stage = workspace.pipeline.stage(name)
    with _sole_access(workspace):
        return _run(workspace, stage, _Run(workspace.pipeline.stages, on_progress=on_progress))


def run(
    workspace: Workspace, until: str | None, spend: bool, on_stage: Callable[[StageResult], None]
) -> None:
    stages = workspace.pipeline.until(until)
    with _sole_access(workspace):
        whole_run = _settle(workspace, stages, spend)
        for stage in stages:
            on_stage(_run(workspace, stage, whole_run))


def approve(workspace: Workspace, refresh: bool) -> None:
    """Approves the plan once, and pins the workspace to the snapshot that the plan is for."""
    if workspace.pipeline.is_unprotected:
        unprotected.check_no_budget(workspace)
        return
    with _sole_access(workspace):
        account = vault.account_for(workspace)
        if account is None:
            pulled.check(workspace)
            raise Refused(f"This vault does not hold {workspace.settings.data.name}, so it cannot approve.")
        with vault.sole_access(account):
            snapshot = snapshots.choose(workspace, account, refresh)
            bill = billing.bill_for(workspace, account, snapshot)
            if bill:
                workspace.check_inputs(workspace.pipeline.stages)
                vet(workspace, account, snapshot, warn=False)
                # A refresh that the cap cannot pay for must leave the workspace on its old snapshot.
                account.check_cap(bill)
            snapshots.keep(workspace, account, snapshot, hold=refresh)
            if bill:
                account.approve(bill)


def stored_releases(workspace: Workspace) -> tuple[dict[str, Arrays], dict[str, Json]]:
    """The arrays and the description of the settings' releases, baselines aside. It draws nothing."""
    account = vault.account_for(workspace)
    if account is None:
        return pulled.load(workspace)
    planned = billing.needed_releases(workspace, account, snapshots.choose(workspace, account))
    needed = {name: r for name, r in planned.items() if not workspace.pipeline.stage(name).switch}
    if not all(release.sha256 for release in needed.values()):
        raise Refused("Nothing has been released for these settings yet. To see the cost: hushtune plan")
    arrays = {name: arrays_from(releases.stored_bytes(account, release)) for name, release in needed.items()}
    return arrays, {name: {"id": release.id, **release.description} for name, release in needed.items()}


def _sole_access(workspace: Workspace) -> AbstractContextManager[None]:
    return exclusive(workspace.scratch / "lock", "this workspace")


def _settle(workspace: Workspace, stages: Sequence[Stage], spend: bool) -> _Run:
    """Approves or refuses before the long private stages, and not after them."""
    if workspace.pipeline.is_unprotected:
        unprotected.check_no_budget(workspace)
        workspace.check_inputs(stages)
        return _Run(stages)
    account = vault.account_for(workspace)
    if account is None or not any(stage.kind is Kind.RELEASE for stage in stages):
        return _Run(stages)
    with vault.sole_access(account):
        snapshot = snapshots.choose(workspace, account)
        if (bill := billing.bill_for(workspace, account, snapshot)) is None:
            return _Run(stages, snapshot)
        workspace.check_inputs(stages)
        account.check(replace(bill, granted=spend))
        if spend:
            vet(workspace, account, snapshot)
        return _Run(stages, snapshot, bill.digest if spend else None)


def _run(workspace: Workspace, stage: Stage, whole_run: _Run) -> StageResult:
    if stage.kind is Kind.PUBLIC:
        result = public.run(workspace, stage, whole_run.on_progress)
    elif stage.kind is Kind.UNPROTECTED:
        result = unprotected.run(workspace, stage)
    else:
        result = _on_vault(workspace, stage, whole_run)
    clear_switched_off(workspace)
    if stage.name != INGEST:
        return result
    for_dvc = versioning.gaps_in_dvc_yaml(workspace) + versioning.beyond_dvc(workspace)
    is_real = not workspace.settings.data.private.startswith("data/sample_")
    exposed = versioning.exposure_warnings(workspace) if stage.kind is Kind.UNPROTECTED and is_real else ()
    return replace(result, notes=result.notes + exposed + workspace.remarks + for_dvc)


def _on_vault(workspace: Workspace, stage: Stage, whole_run: _Run) -> StageResult:
    account = vault.account_for(workspace)
    if account is None:
        return _pass_through(workspace, stage)
    with vault.sole_access(account):
        if stage.name == INGEST:
            return _ingest(workspace, account, whole_run.snapshot)
        snapshot = _ingested(workspace, account)
        if stage.kind is Kind.PRIVATE:
            return _private(workspace, account, snapshot, stage)
        return _release(workspace, account, snapshot, stage, whole_run)


def _pass_through(workspace: Workspace, stage: Stage) -> StageResult:
    pulled.check(workspace)
    if stage.name != INGEST:
        return StageResult(stage.name, cached=True)
    _note_optional_files(workspace)
    return StageResult(stage.name, cached=True, notes=(pulled.NOTE,))


def _ingest(workspace: Workspace, account: Account, chosen: Snapshot | None = None) -> StageResult:
    stage = workspace.pipeline.stage(INGEST)
    snapshot = snapshots.as_known(account, chosen) if chosen else snapshots.choose(workspace, account)
    cached = snapshots.keep(workspace, account, snapshot)
    releases.publish_budget(workspace, account)
    _note_optional_files(workspace)
    write_receipt(workspace, stage, stage_key(workspace, stage), id=snapshot.id)
    warnings = () if account.is_sample else versioning.exposure_warnings(workspace)
    return StageResult(stage.name, cached, snapshot.notes + warnings)


def _note_optional_files(workspace: Workspace) -> None:
    """DVC has no optional dependency. It sees this file change through the lock file."""
    name = workspace.settings.data.public_test
    workspace.update_pin(public_test=digest_of_source(located(name, workspace.root)) if name else None)


def _ingested(workspace: Workspace, account: Account) -> Snapshot:
    """The snapshot that ingest chose. When ingest has not run for these settings, it runs first."""
    stage = workspace.pipeline.stage(INGEST)
    receipt, snapshot = read_receipt(workspace, stage), snapshots.pinned(workspace, account)
    if snapshot is None or (receipt.get("id"), receipt.get("key")) != (
        snapshot.id,
        stage_key(workspace, stage),
    ):
        _ingest(workspace, account)
        snapshot = snapshots.pinned(workspace, account)
    assert snapshot is not None
    return snapshot


def _private(workspace: Workspace, account: Account, snapshot: Snapshot, stage: Stage) -> StageResult:
    # With every release that is made from it stored, nothing will read the result.
    needed = billing.needed_releases(workspace, account, snapshot)
    needless = all(
        r.sha256 for name, r in needed.items() if stage.name in workspace.pipeline.stage(name).after
    )
    cached = needless or intermediates.ensure(workspace, account, snapshot, stage)
    receipt_id = intermediates.receipt_id(workspace, account, snapshot, stage)
    write_receipt(workspace, stage, stage_key(workspace, stage), id=receipt_id)
    return StageResult(stage.name, cached)


def _release(
    workspace: Workspace, account: Account, snapshot: Snapshot, stage: Stage, whole_run: _Run
) -> StageResult:
    bill = _charge(workspace, account, snapshot, whole_run)
    cached = billing.needed_releases(workspace, account, snapshot)[stage.name].sha256 is not None
    release = releases.finish(workspace, account, snapshot, stage)
    releases.publish_budget(workspace, account)
    releases.export(workspace, account, stage, release)
    write_receipt(workspace, stage, stage_key(workspace, stage), id=release.id)
    if bill is None:
        return StageResult(stage.name, cached)
    paid_for = ", ".join(release.description["stage"] for release in bill.releases)
    note = f"Charged epsilon {bill.epsilon:g}, delta {bill.delta:g} to {account.name} for {paid_for}."
    return StageResult(stage.name, cached, (note,), bill.epsilon)


def _charge(workspace: Workspace, account: Account, snapshot: Snapshot, whole_run: _Run) -> Bill | None:
    """The first release stage to run pays for all that the run lacks, once nothing else can go wrong."""
    bill = billing.bill_for(workspace, account, snapshot)
    if bill is None:
        return None
    bill = replace(bill, granted=bill.digest == whole_run.granted)
    workspace.check_inputs(whole_run.stages)
    account.check(bill)
    for release in billing.needed_releases(workspace, account, snapshot).values():
        if release.sha256:
            releases.stored_bytes(account, release)
    for release in bill.releases:
        _prepare(workspace, account, snapshot, workspace.pipeline.stage(release.description["stage"]), bill)
    account.charge(bill)
    releases.publish_budget(workspace, account)
    return bill


def _prepare(workspace: Workspace, account: Account, snapshot: Snapshot, stage: Stage, bill: Bill) -> None:
    """Gets all that the release will read, so that whatever fails does so before the charge."""
    workspace.check_inputs([stage])
    models = intermediates.fetch_models(workspace, account, stage)
    if stage.rehearsal:
        imported(stage.rehearsal)(workspace.settings_for(stage), models)
    for parent in workspace.pipeline.parents(stage):
        if parent.name == INGEST:
            records = snapshots.records_of(workspace, account, snapshot)
            if stage.at_sites:
                with sites_of(workspace, vault.folder_of(account), stage, models=models) as sites:
                    sites.hold(records, {"epsilon": bill.epsilon, "delta": bill.delta})
        elif parent.kind is Kind.PRIVATE:
            intermediates.remember_revisions(workspace, account, parent)
            intermediates.ensure(workspace, account, snapshot, parent)
