"""Running a release stage: the charge, the draw, and its files in out/."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, read_document, remove, write_document, write_durably
from hushtune.base.formats import arrays_from
from hushtune.engine import batches, ingest, private_stage, site_budget
from hushtune.engine.checks import ModelDryRun
from hushtune.engine.jobs import NO_SITES, Earlier, ReleaseJob
from hushtune.engine.plan import RunPlan
from hushtune.engine.receipts import write_receipt
from hushtune.engine.site_setup import sites_of
from hushtune.engine.stage import INGEST, PrivateStage, ReleaseStage, Stage, StageResult
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import newcomers, releases, snapshots, vault
from hushtune.privacy.boundary.statement import widened
from hushtune.privacy.ledger import marks
from hushtune.privacy.ledger.accounts import Bill, Release
from hushtune.privacy.ledger.reconciliation import public_part


def run(plan: RunPlan, stage: ReleaseStage) -> StageResult:
    """The plan has passed the preflight. Its first release stage to run pays for all that it lacks."""
    result = StageResult(stage.name, cached=plan.releases[stage.name].sha256 is not None)
    if (bill := plan.bill) and plan.is_unpaid():
        _charge(plan, bill)
        paid_for = ", ".join(release.description["stage"] for release in bill.releases)
        whom = f", on new {plan.account.unit}s only" * bool(bill.batch)
        cost = f"epsilon {bill.epsilon:g}, delta {bill.delta:g}"
        note = f"Charged {cost} to {plan.account.name} for {paid_for}{whom}."
        result = replace(result, notes=(note,), epsilon_charged=bill.epsilon)
    release = finished(plan, stage)
    publish_budget(plan)
    _export(plan, stage, release)
    write_receipt(plan.workspace, stage, id=release.id)
    return result


def publish_budget(plan: RunPlan) -> None:
    """Public stages cannot open the ledger, so the lock file carries its totals to them."""
    plan.workspace.update_pin(**public_part(plan.account))


def _charge(plan: RunPlan, bill: Bill) -> None:
    """Only once nothing else can go wrong. Embedding may have taken hours since the preflight."""
    account, snapshot = plan.account, plan.snapshot
    # A scheduled batch was read by this very run, and its file may since have been moved away.
    if not snapshot.batch or snapshots.is_approved(account, snapshot):
        ingest.require_file(plan.workspace)
    for release in (*plan.releases.values(), *plan.earlier.values()):
        if release.sha256:
            releases.stored_bytes(plan.account, release)
    for stage in plan.workspace.stages.of(ReleaseStage):
        if plan.releases[stage.name].charge is None:
            _prepare(plan, stage, bill)
    if marks.of_snapshot(account, snapshot.id) is None:
        newcomers.record_units(account, snapshot, ingest.records_of(plan.workspace, account, snapshot))
    account.charge(bill)
    publish_budget(plan)


def _prepare(plan: RunPlan, stage: ReleaseStage, bill: Bill) -> None:
    """Gets all that the release will read, so that whatever fails does so before the charge."""
    workspace = plan.workspace
    workspace.check_inputs([stage])
    models = plan.models(stage)
    for dry_run in stage.select_checks(ModelDryRun):
        dry_run.run(workspace.settings_for(stage), models)
    records = _records(plan, stage)
    if stage.at_sites:
        with sites_of(workspace, vault.folder_of(plan.account), stage, models=models) as sites:
            sites.hold(records, bill.as_charge())
    for parent in workspace.stages.parents(stage):
        if isinstance(parent, PrivateStage) and parent.name != INGEST:
            plan.pin_models(parent)
            private_stage.ensure(plan, parent)


def finished(plan: RunPlan, stage: ReleaseStage) -> Release:
    """One that was charged and never stored is computed under that charge. It gets no cluster: noise is
    drawn on the vault's host, or by each site on its own."""
    workspace, account = plan.workspace, plan.account
    if (release := plan.in_ledger(stage.name)) is None:
        raise RuntimeError(f"{stage.name} was not charged")
    if release.sha256 is not None:
        return release
    inputs = {p.name: _result_of(plan, p) for p in workspace.stages.parents(stage) if p.name != INGEST}
    records, models, compute = _records(plan, stage), plan.models(stage), _function_of(plan, stage)
    rounds = releases.StoredRounds(account, release, partial(publish_budget, plan)).next
    checkpoints = vault.stored_path(account, "checkpoints", release.id)
    charge = next(charge for charge in account.budget().charges if charge["id"] == release.charge)
    if stage.at_sites:
        site_budget.note_payers(workspace, charge)
    at_sites = sites_of(workspace, vault.folder_of(account), stage, release.id, models, charge)
    with at_sites if stage.at_sites else nullcontext(NO_SITES) as sites:
        job = ReleaseJob(
            workspace.settings_for(stage), inputs, {}, records, models, rounds, checkpoints, sites
        )
        release = releases.draw(account, release, lambda noise: compute(replace(job, noise=noise)))
    remove(checkpoints)
    return release


def finish_earlier(plan: RunPlan) -> bool:
    """Draw what the releases before a batch still lack, as after a kill. Return whether any was lacking."""
    if (before := _unfinished_before(plan)) is None:
        return False
    for stage in before.workspace.stages.of(ReleaseStage):
        finished(before, stage)
    return True


def ensure_paid_copies(plan: RunPlan) -> None:
    """Copy again the lost snapshots that charged and unfinished releases need. It is for an operator."""
    for each in filter(None, (_unfinished_before(plan), plan)):
        is_unfinished = any(release.charge and not release.sha256 for release in each.releases.values())
        if is_unfinished and snapshots.is_paid(each.account, each.snapshot):
            ingest.ensure_copy(each.workspace, each.account, each.snapshot)


def _unfinished_before(plan: RunPlan) -> RunPlan | None:
    """Return the plan that a batch follows, if that has a release which was charged and never stored."""
    if all(release.sha256 for release in plan.earlier.values()):
        return None
    workspace, account = plan.workspace, plan.account
    last = batches.last_drawn(workspace, account, snapshots.chain_of(account, plan.snapshot)[1])
    return batches.paid_plan(workspace, account, last)


def _function_of(plan: RunPlan, stage: ReleaseStage) -> Callable[[ReleaseJob], Arrays]:
    if not (plan.earlier and (fold := stage.fold)):
        return stage.run
    release = plan.earlier[stage.name]
    earlier = Earlier(arrays_from(releases.stored_bytes(plan.account, release)), releases.events_of(release))
    return lambda job: fold(job, earlier)


def _records(plan: RunPlan, stage: Stage) -> list[Json]:
    return (
        list(ingest.records_of(plan.workspace, plan.account, plan.snapshot)) if INGEST in stage.after else []
    )


def _result_of(plan: RunPlan, parent: Stage) -> Arrays:
    if isinstance(parent, PrivateStage):
        return private_stage.load(plan, parent)
    assert isinstance(parent, ReleaseStage)
    return arrays_from(releases.stored_bytes(plan.account, finished(plan, parent)))


def _export(plan: RunPlan, stage: Stage, release: Release) -> None:
    """Writes the release, and its excerpt of the ledger. Neither ever changes."""
    workspace, account = plan.workspace, plan.account
    content, facts = releases.stored_bytes(account, release), releases.excerpt_of(account, release)
    weights, excerpt = (workspace.root / name for name in stage.outputs)
    if not (weights.is_file() and weights.read_bytes() == content):
        _widen_statements(workspace, facts)
        # Later releases make no sense beside another result of the stage, and the vault replays them.
        for later in workspace.stages.after(stage):
            for name in (later.receipt, *later.outputs) if isinstance(later, ReleaseStage) else ():
                remove(workspace.root / name)
        write_durably(weights, content)
    write_document(excerpt, facts)


def _widen_statements(workspace: Workspace, excerpt: Json) -> None:
    """The last results stay in out/ until new ones replace them. Meanwhile its statement covers both."""
    for name in (name for stage in workspace.stages for name in stage.outputs):
        if name.endswith("/privacy.json"):
            with suppress(FileNotFoundError, BadInput, KeyError):
                path = workspace.root / name
                write_document(path, widened(read_document(path), excerpt, workspace.pin().get("budget")))
