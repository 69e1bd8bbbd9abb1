"""Batches of new units: reading the next one, and following the chain of snapshots that they form."""

from dataclasses import replace

from hushtune.base.errors import BadInput, Refused
from hushtune.engine import ingest
from hushtune.engine.plan import COST_KEYS, RunPlan
from hushtune.engine.stage import INGEST, ReleaseStage
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import newcomers, snapshots
from hushtune.privacy.boundary.guard import run_guarded
from hushtune.privacy.boundary.snapshots import Batch, Snapshot
from hushtune.privacy.ledger import inputs
from hushtune.privacy.ledger.accounts import Account


def can_take_batches(workspace: Workspace) -> bool:
    """Return whether every release can add a batch of new units, and the units have ids to tell them by."""
    return workspace.stages.takes_batches and workspace.unit_key is not None


def check_can_take_batches(workspace: Workspace) -> None:
    """Raise `BadInput`, with the reason, unless these settings can add a batch of new units to a release."""
    if workspace.stages.is_unprotected:
        raise BadInput("This workspace spends no budget, so it has no batches.")
    if unable := [
        s.name for s in workspace.stages.of(ReleaseStage) if not (s.merge_batch or s.frozen_across_batches)
    ]:
        raise BadInput(
            f"The {unable[0]} release cannot add new units to an earlier one. Batches are for preferences "
            "with the tuned recipe and no finetune, and for tables at one site."
        )
    if workspace.unit_key is None:
        raise BadInput(
            "A batch needs each record's own key, or an edited record would pass for a new one. Set "
            "data.record_column to a column of ids that never change. If the data set has spent without it, "
            "pay for the whole file once: hushtune approve --refresh"
        )


def read_next_batch(workspace: Workspace, account: Account, last: Snapshot, is_exact: bool) -> Snapshot:
    """Return a snapshot of the units in the private file that the chain which ends in `last` has not used.

    It stores nothing. With `is_exact`, a faulty row raises `BadInput`; otherwise it is left out.
    """
    check_can_take_batches(workspace)
    if (before := find_paid_plan(workspace, account, find_last_drawn(workspace, account, last))) is None:
        raise Refused(
            "A batch adds to paid releases, and keeps all their settings but privacy.epsilon and "
            "privacy.delta. This workspace has none. Undo the change, or pay for the whole "
            f"file: {workspace.command('approve', refresh=True)}"
        )
    used = run_guarded(account, INGEST, lambda: newcomers.collect_used_units(account, last))
    if last.key != workspace.unit_key or not used.is_complete:
        raise Refused(
            f"The vault does not know the ids that these releases of {account.name} have used, so it cannot "
            "tell who is new. Batches can follow once a charge has read the whole file with its ids: "
            f"{workspace.command('approve', refresh=True)}"
        )
    present = ingest.read_private_file(workspace, account, is_exact, may_be_empty=True)
    new = newcomers.select_unused_units(newcomers.derive_mark_key(account), present.records or [], used.marks)
    batch = Batch(last.id, {name: release.id for name, release in before.releases.items()}, present.content)
    snapshot = snapshots.build_snapshot(
        account, ingest.trim_batch(workspace, account, batch, new), last.key, batch
    )
    return replace(snapshot, file_records=present.records, stamp=present.stamp)


def find_chain_end(workspace: Workspace, account: Account, snapshot: Snapshot) -> Snapshot:
    """Return the last snapshot that follows from `snapshot` by paid batches and refreshes.

    Those that any workspace paid for count, if it had these settings.
    """
    in_chain = {snapshot.id}
    for later in snapshots.list_paid(account):
        if later.batch:
            is_next = later.batch.follows in in_chain and bool(
                RunPlan(workspace, account, later).base_releases
            )
        else:
            is_next = later.replaces in in_chain and find_paid_plan(workspace, account, later) is not None
        if is_next:
            snapshot = later
            in_chain.add(later.id)
    return snapshot


def find_last_drawn(workspace: Workspace, account: Account, snapshot: Snapshot) -> Snapshot:
    """Return the latest snapshot, up to this one in its chain, whose releases are all paid for.

    It steps back over batches that a restore gave up unfinished. Their units stay used.
    """
    for each in snapshots.trace_chain(account, snapshot):
        if not RunPlan(workspace, account, each).base_releases or find_paid_plan(workspace, account, each):
            return each
    return snapshot


def find_paid_plan(workspace: Workspace, account: Account, snapshot: Snapshot) -> RunPlan | None:
    """Return the plan that was paid for on the snapshot with these settings, or None.

    It may have had another epsilon and delta.
    """
    charges = inputs.find_charges(account, {snapshot.id})
    paid = [release.description["settings"] for release in account.releases() if release.charge in charges]
    costs = [{key: s[key] for key in COST_KEYS} for s in reversed(paid) if set(COST_KEYS) <= set(s)]
    for cost in [{}, *costs]:
        then = (
            Workspace.load(workspace.root, {**workspace.overrides, **cost}, workspace.paid_values)
            if cost
            else workspace
        )
        plan = RunPlan(then, account, snapshot)
        if not plan.is_unpaid():
            return plan
    return None
