"""The one runner behind `hushtune run`, `dvc repro` and the Prefect tasks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from hushtune.base.arrays import Arrays
from hushtune.base.context import OnProgress
from hushtune.base.errors import Refused
from hushtune.base.files import Json
from hushtune.base.formats import arrays_from
from hushtune.base.locks import exclusive
from hushtune.engine import (
    billing,
    ingest,
    private_stage,
    public_stage,
    pulled,
    release_stage,
    unprotected,
    versioning,
)
from hushtune.engine.account import account_for, holder_of
from hushtune.engine.choosing import choose
from hushtune.engine.preflight import exposure, gate
from hushtune.engine.preflight.refusal import Asker
from hushtune.engine.preflight.waivers import Allowed
from hushtune.engine.receipts import clear_switched_off, read_receipt, stage_key, write_receipt
from hushtune.engine.site_setup import sites_of
from hushtune.engine.stage import INGEST, Kind, Stage, StageResult, imported
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import releases, snapshots, vault
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.ledger.accounts import Account, Bill
from hushtune.readers.sources import digest_of_source, located


@dataclass(frozen=True)
class _Run:
    """What holds from a run's first stage to its last."""

    stages: Sequence[Stage]
    asker: Asker = field(default_factory=Asker)
    snapshot: Snapshot | None = None
    cleared: str | None = None
    """The digest of the plan that has passed the preflight."""
    spend: bool = False
    on_progress: OnProgress | None = None


def run_stage(workspace: Workspace, name: str, on_progress: OnProgress | None = None) -> StageResult:
    if name in (stage.name for stage in workspace.pipeline.switched_off):
        with _sole_access(workspace):
            clear_switched_off(workspace)
        return StageResult(name, cached=True, off=True)
    stage = workspace.pipeline.stage(name)
    with _sole_access(workspace):
        if stage.kind is Kind.UNPROTECTED:
            gate.before_unprotected(workspace, Asker())
        return _run(workspace, stage, _Run(workspace.pipeline.stages, on_progress=on_progress))


def run(
    workspace: Workspace,
    until: str | None,
    spend: bool,
    allowed: Allowed,
    on_stage: Callable[[StageResult], None],
) -> None:
    stages = workspace.pipeline.until(until)
    with _sole_access(workspace):
        whole_run = _settle(workspace, _Run(stages, Asker(is_operator=True, allowed=allowed), spend=spend))
        for stage in stages:
            on_stage(_run(workspace, stage, replace(whole_run, asker=Asker(is_operator=True))))


def approve(workspace: Workspace, refresh: bool, allowed: Allowed) -> None:
    """Approves the plan once, and pins the workspace to the snapshot that the plan is for."""
    asker = Asker(is_operator=True, allowed=allowed, refresh=refresh)
    with _sole_access(workspace):
        if workspace.pipeline.is_unprotected:
            gate.before_unprotected(workspace, asker)
            return
        account = account_for(workspace)
        if account is None:
            pulled.check(workspace)
            raise Refused(f"This vault does not hold {workspace.settings.data.name}, so it cannot approve.")
        with vault.sole_access(account):
            snapshot = choose(workspace, account, refresh)
            # A refresh that is refused must leave the workspace on its old snapshot.
            if bill := billing.bill_for(workspace, account, snapshot):
                workspace.check_inputs(workspace.pipeline.stages)
                gate.before_charge(workspace, account, snapshot, bill, asker)
            elif allowed.checks:
                gate.before_public_use(workspace, account, asker)
            ingest.keep(workspace, account, snapshot, hold=refresh)
            if bill:
                account.approve(bill)


def stored_releases(workspace: Workspace) -> tuple[dict[str, Arrays], dict[str, Json]]:
    """The arrays and the description of the settings' releases, baselines aside. It draws nothing."""
    account = account_for(workspace)
    if account is None:
        return pulled.load(workspace)
    planned = billing.needed_releases(workspace, account, choose(workspace, account))
    needed = {name: r for name, r in planned.items() if not workspace.pipeline.stage(name).switch}
    if not all(release.sha256 for release in needed.values()):
        raise Refused("Nothing has been released for these settings yet. To see the cost: hushtune plan")
    arrays = {name: arrays_from(releases.stored_bytes(account, release)) for name, release in needed.items()}
    return arrays, {name: {"id": release.id, **release.description} for name, release in needed.items()}


@contextmanager
def _sole_access(workspace: Workspace) -> Iterator[None]:
    with exclusive(workspace.scratch / "lock", "this workspace"):
        exposure.hide_from_git(workspace.all_private, workspace.root)
        yield


def _settle(workspace: Workspace, whole_run: _Run) -> _Run:
    """Approves or refuses before the long private stages, and not after them."""
    if workspace.pipeline.is_unprotected:
        gate.before_unprotected(workspace, whole_run.asker)
        workspace.check_inputs(whole_run.stages)
        return whole_run
    account, bill = account_for(workspace), None
    if account and any(stage.kind is Kind.RELEASE for stage in whole_run.stages):
        with vault.sole_access(account):
            snapshot = choose(workspace, account)
            if bill := billing.bill_for(workspace, account, snapshot):
                bill = replace(bill, granted=whole_run.spend)
                workspace.check_inputs(whole_run.stages)
                gate.before_charge(workspace, account, snapshot, bill, whole_run.asker, pays=True)
            whole_run = replace(whole_run, snapshot=snapshot, cleared=bill.digest if bill else None)
    if bill is None and whole_run.asker.allowed.checks:
        gate.before_public_use(workspace, account, whole_run.asker)
    return whole_run


def _run(workspace: Workspace, stage: Stage, whole_run: _Run) -> StageResult:
    if stage.kind is Kind.PUBLIC:
        if stage.files and not public_stage.is_cached(workspace, stage):
            gate.before_public_use(workspace, holder_of(workspace), whole_run.asker)
        result = public_stage.run(workspace, stage, whole_run.on_progress)
    elif stage.kind is Kind.UNPROTECTED:
        result = unprotected.run(workspace, stage)
    else:
        result = _on_vault(workspace, stage, whole_run)
    clear_switched_off(workspace)
    if stage.name != INGEST:
        return result
    for_dvc = versioning.gaps_in_dvc_yaml(workspace) + versioning.beyond_dvc(workspace)
    return replace(result, notes=result.notes + workspace.remarks + for_dvc)


def _on_vault(workspace: Workspace, stage: Stage, whole_run: _Run) -> StageResult:
    account = account_for(workspace)
    if account is None:
        return _pass_through(workspace, stage, whole_run.asker)
    with vault.sole_access(account):
        if stage.name == INGEST:
            return _ingest(workspace, account, whole_run)
        snapshot = _ingested(workspace, account, whole_run)
        if stage.kind is Kind.PRIVATE:
            return _private(workspace, account, snapshot, stage)
        return _release(workspace, account, snapshot, stage, whole_run)


def _pass_through(workspace: Workspace, stage: Stage, asker: Asker) -> StageResult:
    pulled.check(workspace)
    if stage.name != INGEST:
        return StageResult(stage.name, cached=True)
    _note_optional_files(workspace, None, asker)
    return StageResult(stage.name, cached=True, notes=(pulled.NOTE,))


def _ingest(workspace: Workspace, account: Account, whole_run: _Run) -> StageResult:
    stage, chosen = workspace.pipeline.stage(INGEST), whole_run.snapshot
    snapshot = snapshots.as_known(account, chosen) if chosen else choose(workspace, account)
    cached = ingest.keep(workspace, account, snapshot)
    release_stage.publish_budget(workspace, account)
    _note_optional_files(workspace, account, whole_run.asker)
    write_receipt(workspace, stage, stage_key(workspace, stage), id=snapshot.id)
    # Only a new charge is refused for this: what was paid for replays.
    tracked = (finding.text for finding in exposure.tracked(workspace.all_private, workspace.root))
    return StageResult(stage.name, cached, (*snapshot.notes, *tracked))


def _note_optional_files(workspace: Workspace, account: Account | None, asker: Asker) -> None:
    """DVC has no optional dependency. It sees this file change through the lock file."""
    name = workspace.settings.data.public_test
    digest = digest_of_source(located(name, workspace.root)) if name else None
    if digest and digest != workspace.pin().get("public_test"):
        # The lock file is committed, so the digest must not be one of private records.
        gate.before_public_use(workspace, account, asker)
    workspace.update_pin(public_test=digest)


def _ingested(workspace: Workspace, account: Account, whole_run: _Run) -> Snapshot:
    """The snapshot that ingest chose. When ingest has not run for these settings, it runs first."""
    stage = workspace.pipeline.stage(INGEST)
    receipt, snapshot = read_receipt(workspace, stage), ingest.pinned(workspace, account)
    if snapshot is None or (receipt.get("id"), receipt.get("key")) != (
        snapshot.id,
        stage_key(workspace, stage),
    ):
        _ingest(workspace, account, whole_run)
        snapshot = ingest.pinned(workspace, account)
    assert snapshot is not None
    return snapshot


def _private(workspace: Workspace, account: Account, snapshot: Snapshot, stage: Stage) -> StageResult:
    # With every release that is made from it stored, nothing will read the result.
    needed = billing.needed_releases(workspace, account, snapshot)
    needless = all(
        r.sha256 for name, r in needed.items() if stage.name in workspace.pipeline.stage(name).after
    )
    cached = needless or private_stage.ensure(workspace, account, snapshot, stage)
    receipt_id = private_stage.receipt_id(workspace, account, snapshot, stage)
    write_receipt(workspace, stage, stage_key(workspace, stage), id=receipt_id)
    return StageResult(stage.name, cached)


def _release(
    workspace: Workspace, account: Account, snapshot: Snapshot, stage: Stage, whole_run: _Run
) -> StageResult:
    bill = _charge(workspace, account, snapshot, whole_run)
    cached = billing.needed_releases(workspace, account, snapshot)[stage.name].sha256 is not None
    release = release_stage.finish(workspace, account, snapshot, stage)
    release_stage.publish_budget(workspace, account)
    release_stage.export(workspace, account, stage, release)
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
    bill = replace(bill, granted=whole_run.spend and bill.digest == whole_run.cleared)
    workspace.check_inputs(whole_run.stages)
    if bill.digest == whole_run.cleared:
        # Embedding may have taken hours.
        gate.check_not_outdated(workspace, account, snapshot, is_approved=True)
    else:
        gate.before_charge(workspace, account, snapshot, bill, whole_run.asker, pays=True)
    for release in billing.needed_releases(workspace, account, snapshot).values():
        if release.sha256:
            releases.stored_bytes(account, release)
    for release in bill.releases:
        _prepare(workspace, account, snapshot, workspace.pipeline.stage(release.description["stage"]), bill)
    account.charge(bill)
    release_stage.publish_budget(workspace, account)
    return bill


def _prepare(workspace: Workspace, account: Account, snapshot: Snapshot, stage: Stage, bill: Bill) -> None:
    """Gets all that the release will read, so that whatever fails does so before the charge."""
    workspace.check_inputs([stage])
    models = private_stage.fetch_models(workspace, account, stage)
    if stage.rehearsal:
        imported(stage.rehearsal)(workspace.settings_for(stage), models)
    for parent in workspace.pipeline.parents(stage):
        if parent.name == INGEST:
            records = ingest.records_of(workspace, account, snapshot)
            if stage.at_sites:
                with sites_of(workspace, vault.folder_of(account), stage, models=models) as sites:
                    sites.hold(records, {"epsilon": bill.epsilon, "delta": bill.delta})
        elif parent.kind is Kind.PRIVATE:
            private_stage.remember_revisions(workspace, account, parent)
            private_stage.ensure(workspace, account, snapshot, parent)
