"""Running a release stage: the charge, the draw, and its files in out/."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, read_document, remove, write_document, write_durably
from hushtune.base.formats import decode_arrays
from hushtune.engine import batches, ingest, private_stage, site_budget
from hushtune.engine.checks import ModelDryRun
from hushtune.engine.jobs import NO_SITES, BaseRelease, ReleaseJob
from hushtune.engine.plan import RunPlan
from hushtune.engine.receipts import write_receipt
from hushtune.engine.site_setup import open_sites
from hushtune.engine.stage import INGEST, PrivateStage, ReleaseStage, Stage, StageResult
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import newcomers, releases, snapshots, vault
from hushtune.privacy.boundary.statement import extend_statement
from hushtune.privacy.ledger import marks
from hushtune.privacy.ledger.accounts import Bill, Release
from hushtune.privacy.ledger.reconciliation import build_public_summary


def run(plan: RunPlan, stage: ReleaseStage) -> StageResult:
    """Draw or replay a release, and export it to out/.

    The plan has passed the preflight. Its first release stage to run pays for all that it lacks.
    """
    result = StageResult(stage.name, cached=plan.releases[stage.name].sha256 is not None)
    bill = plan.bill
    if bill and plan.is_unpaid():
        _prepare_and_charge(plan, bill)
        paid_for = ", ".join(release.description["stage"] for release in bill.releases)
        whom = f", on new {plan.account.unit}s only" if bill.batch else ""
        cost = f"epsilon {bill.epsilon:g}, delta {bill.delta:g}"
        note = f"Charged {cost} to {plan.account.name} for {paid_for}{whom}."
        result = replace(result, notes=(note,), epsilon_charged=bill.epsilon)
    release = ensure_drawn(plan, stage)
    publish_budget(plan)
    _export_release(plan, stage, release)
    write_receipt(plan.workspace, stage, id=release.id)
    return result


def publish_budget(plan: RunPlan) -> None:
    """Copy the budget's totals into the lock file, for the public stages, which cannot open the ledger."""
    plan.workspace.update_lock_entry(**build_public_summary(plan.account))


def _prepare_and_charge(plan: RunPlan, bill: Bill) -> None:
    """Prepare all that the plan's releases will read, and then charge its bill to the ledger.

    The charge comes only once nothing else can go wrong. Embedding may have taken hours since the preflight.
    """
    account, snapshot = plan.account, plan.snapshot
    # A scheduled batch was read by this very run, and its file may since have been moved away.
    if not snapshot.batch or snapshots.is_approved(account, snapshot):
        ingest.require_private_file(plan.workspace)
    for release in (*plan.releases.values(), *plan.base_releases.values()):
        if release.sha256:
            releases.read_stored_bytes(plan.account, release)
    for stage in plan.workspace.stages.of(ReleaseStage):
        if plan.releases[stage.name].charge is None:
            _prepare_release(plan, stage, bill)
    if marks.read_marks(account, snapshot.id) is None:
        newcomers.record_used_units(
            account, snapshot, ingest.load_snapshot_records(plan.workspace, account, snapshot)
        )
    account.charge(bill)
    publish_budget(plan)


def _prepare_release(plan: RunPlan, stage: ReleaseStage, bill: Bill) -> None:
    """Fetch and compute all that a release will read, so that whatever fails does so before the charge."""
    workspace = plan.workspace
    # The charge covers every release, even if the run stops before this one.
    workspace.check_inputs([stage])
    models = plan.fetch_models(stage)
    for dry_run in stage.select_checks(ModelDryRun):
        dry_run.run(workspace.settings_for(stage), models)
    records = _load_records(plan, stage)
    if stage.at_sites:
        with open_sites(workspace, vault.account_folder(plan.account), stage, models=models) as sites:
            sites.hold(records, bill.as_charge())
    for parent in workspace.stages.parents(stage):
        if isinstance(parent, PrivateStage) and parent.name != INGEST:
            plan.pin_models(parent)
            private_stage.ensure_result_for_new_charge(plan, parent)


def ensure_drawn(plan: RunPlan, stage: ReleaseStage) -> Release:
    """Return the stage's charged release, drawing and storing it first if the vault lacks it.

    One that was charged and never stored is computed under that charge. It gets no cluster: noise is drawn on
    the vault's host, or by each site on its own.
    """
    workspace, account = plan.workspace, plan.account
    if (release := plan.find_in_ledger(stage.name)) is None:
        raise RuntimeError(f"{stage.name} was not charged")
    if release.sha256 is not None:
        return release
    inputs = {
        p.name: _load_parent_result(plan, p) for p in workspace.stages.parents(stage) if p.name != INGEST
    }
    records, models, compute = (
        _load_records(plan, stage),
        plan.fetch_models(stage),
        _select_function(plan, stage),
    )
    rounds = releases.StoredRounds(account, release, partial(publish_budget, plan)).next
    checkpoints = vault.stored_path(account, "checkpoints", release.id)
    charge = next(charge for charge in account.budget().charges if charge["id"] == release.charge)
    if stage.at_sites:
        site_budget.record_payers(workspace, charge)
    at_sites = open_sites(workspace, vault.account_folder(account), stage, release.id, models, charge)
    with at_sites if stage.at_sites else nullcontext(NO_SITES) as sites:
        job = ReleaseJob(
            workspace.settings_for(stage), inputs, {}, records, models, rounds, checkpoints, sites
        )
        release = releases.draw(account, release, lambda noise: compute(replace(job, noise=noise)))
    remove(checkpoints)
    return release


def finish_base_releases(plan: RunPlan) -> bool:
    """Draw what the releases before a batch still lack, as after a kill. Return whether any was lacking."""
    if (before := _find_unfinished_base_plan(plan)) is None:
        return False
    for stage in before.workspace.stages.of(ReleaseStage):
        ensure_drawn(before, stage)
    return True


def ensure_paid_copies(plan: RunPlan) -> None:
    """Copy again the lost snapshots that charged and unfinished releases need. It is for an operator."""
    for each in filter(None, (_find_unfinished_base_plan(plan), plan)):
        is_unfinished = any(release.charge and not release.sha256 for release in each.releases.values())
        if is_unfinished and snapshots.is_paid(each.account, each.snapshot):
            ingest.ensure_copy(each.workspace, each.account, each.snapshot)


def _find_unfinished_base_plan(plan: RunPlan) -> RunPlan | None:
    """Return the plan that a batch follows, if that has a release which was charged and never stored."""
    if all(release.sha256 for release in plan.base_releases.values()):
        return None
    workspace, account = plan.workspace, plan.account
    last = batches.find_last_drawn(workspace, account, snapshots.trace_chain(account, plan.snapshot)[1])
    return batches.find_paid_plan(workspace, account, last)


def _select_function(plan: RunPlan, stage: ReleaseStage) -> Callable[[ReleaseJob], Arrays]:
    """Return the function that computes the release: the stage's own, or for a batch its merging one."""
    merge_batch = stage.merge_batch
    if not (plan.base_releases and merge_batch):
        return stage.run
    release = plan.base_releases[stage.name]
    earlier = BaseRelease(
        decode_arrays(releases.read_stored_bytes(plan.account, release)), releases.parse_events(release)
    )
    return lambda job: merge_batch(job, earlier)


def _load_records(plan: RunPlan, stage: Stage) -> list[Json]:
    """Return the snapshot's records if the stage reads them, and else none."""
    return (
        list(ingest.load_snapshot_records(plan.workspace, plan.account, plan.snapshot))
        if INGEST in stage.after
        else []
    )


def _load_parent_result(plan: RunPlan, parent: Stage) -> Arrays:
    """Return the arrays of a private or a release stage, computing or drawing them if they are missing."""
    if isinstance(parent, PrivateStage):
        return private_stage.load_result(plan, parent)
    assert isinstance(parent, ReleaseStage)
    return decode_arrays(releases.read_stored_bytes(plan.account, ensure_drawn(plan, parent)))


def _export_release(plan: RunPlan, stage: Stage, release: Release) -> None:
    """Write a release and its excerpt of the ledger to out/. Neither ever changes."""
    workspace, account = plan.workspace, plan.account
    content, facts = releases.read_stored_bytes(account, release), releases.build_excerpt(account, release)
    weights, excerpt = (workspace.root / name for name in stage.outputs)
    if not (weights.is_file() and weights.read_bytes() == content):
        _widen_statements(workspace, facts)
        # Later releases make no sense beside another result of the stage, and the vault replays them.
        for later in workspace.stages.after(stage):
            if isinstance(later, ReleaseStage):
                for name in (later.receipt, *later.outputs):
                    remove(workspace.root / name)
        write_durably(weights, content)
    write_document(excerpt, facts)


def _widen_statements(workspace: Workspace, excerpt: Json) -> None:
    """Rewrite each privacy statement in out/ so that it also covers the release with this excerpt.

    The last results stay in out/ until new ones replace them. Meanwhile the statement covers both.
    """
    for name in (name for stage in workspace.stages for name in stage.outputs):
        if name.endswith("/privacy.json"):
            with suppress(FileNotFoundError, BadInput, KeyError):
                path = workspace.root / name
                write_document(
                    path,
                    extend_statement(read_document(path), excerpt, workspace.read_lock_entry().get("budget")),
                )
