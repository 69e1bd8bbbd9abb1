"""What a run would do and cost. Making a plan spends nothing and writes nothing in the workspace."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hushtune.base.errors import Refused
from hushtune.base.files import Json, read_document
from hushtune.base.settings import value_of
from hushtune.engine import billing, private_stage, public_stage, pulled, unprotected
from hushtune.engine.account import account_for
from hushtune.engine.choosing import choose
from hushtune.engine.preflight import exposure, gate
from hushtune.engine.preflight.refusal import Asker
from hushtune.engine.receipts import is_done, read_receipt
from hushtune.engine.stage import INGEST, Kind, Stage
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import releases, snapshots
from hushtune.privacy.boundary.releases import events_of
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.ledger.accounts import Account, Budget


@dataclass(frozen=True)
class PlannedStage:
    name: str
    kind: str
    action: str
    """'cached', 'run' (free), 'spend', or 'finish' (already paid for)."""
    epsilon_alone: float | None = None
    """A release's share. Together the releases cost less than the sum of these."""
    events: list[Json] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    data_set: str
    unit: str
    epsilon: float
    """What the run would be charged."""
    delta: float
    stages: list[PlannedStage]
    budget: Budget | None
    """None when this vault does not hold the data set."""
    refusal: str | None
    """Why the ledger or the preflight would refuse the run as things stand."""
    notes: list[str]


def make_plan(workspace: Workspace, refresh: bool = False, is_cleared: bool = False) -> Plan:
    """`is_cleared` says that it has just passed the preflight."""
    exposure.hide_from_git(workspace.all_private, workspace.root)
    workspace.check_inputs(workspace.pipeline.stages)
    asker = Asker(is_operator=True, only_looks=True, refresh=refresh)
    if workspace.pipeline.is_unprotected:
        return _unprotected_plan(workspace, asker)
    account = account_for(workspace)
    return (
        _plan_with_vault(workspace, account, asker, is_cleared)
        if account
        else _plan_without_vault(workspace, asker)
    )


def _plan_with_vault(workspace: Workspace, account: Account, asker: Asker, is_cleared: bool) -> Plan:
    snapshot = choose(workspace, account, asker.refresh)
    needed = billing.needed_releases(workspace, account, snapshot)
    bill = billing.bill_for(workspace, account, snapshot)
    priced = needed | {release.description["stage"]: release for release in (bill.releases if bill else ())}
    lacking = [workspace.pipeline.stage(name) for name, release in needed.items() if not release.sha256]

    def planned(stage: Stage) -> PlannedStage:
        if stage.kind is Kind.RELEASE:
            release = priced[stage.name]
            action = "cached" if release.sha256 else "finish" if release.charge else "spend"
            return _planned_release(workspace, stage, action, events_of(release))
        if stage.name == INGEST:
            stored = snapshots.is_kept(account, snapshot)
        else:
            stored = private_stage.path_of(workspace, account, snapshot, stage).exists()
        wanted = any(stage in workspace.pipeline.until(release.name) for release in lacking)
        return PlannedStage(stage.name, stage.kind, "run" if wanted and not stored else "cached")

    stages = [planned(stage) for stage in workspace.pipeline.of_kind(Kind.PRIVATE, Kind.RELEASE)]
    exported = {
        n for n, r in needed.items() if read_receipt(workspace, workspace.pipeline.stage(n)).get("id") == r.id
    }
    stages += _public_stages(workspace, exported)
    refusal = None
    try:
        for release in needed.values():
            if release.sha256:
                releases.stored_bytes(account, release)
        if bill and not is_cleared:
            gate.before_charge(workspace, account, snapshot, bill, asker)
        if bill:
            account.check(replace(bill, advice=workspace.command("approve", asker.refresh)))
        else:
            _check_public_inputs(workspace, account, stages, asker)
    except Refused as error:
        refusal = str(error)
    cost = (bill.epsilon, bill.delta) if bill else (0.0, 0.0)
    notes = [*snapshot.notes, *workspace.remarks]
    return Plan(account.name, account.unit, *cost, stages, account.budget(), refusal, notes)


def _check_public_inputs(
    workspace: Workspace, account: Account | None, stages: Sequence[PlannedStage], asker: Asker
) -> None:
    if any(stage.action == "run" and workspace.pipeline.stage(stage.name).files for stage in stages):
        gate.before_public_use(workspace, account, asker)


def _plan_without_vault(workspace: Workspace, asker: Asker) -> Plan:
    privacy, pipeline = workspace.settings.privacy, workspace.pipeline
    refusal: str | None
    try:
        pulled.check(workspace)
    except Refused as error:
        events = billing.planned_events(workspace)
        cost = billing.cost_of(workspace, events, list(events)), privacy.delta
        refusal, notes, actions = str(error), [], ("run", "spend")
    else:
        events = {stage.name: _pulled_events(workspace, stage) for stage in pipeline.of_kind(Kind.RELEASE)}
        refusal, notes, cost, actions = None, [pulled.NOTE], (0.0, 0.0), ("cached", "cached")
    stages = [PlannedStage(stage.name, stage.kind, actions[0]) for stage in pipeline.of_kind(Kind.PRIVATE)]
    stages += [_planned_release(workspace, pipeline.stage(name), actions[1], events[name]) for name in events]
    stages += _public_stages(workspace, set() if refusal else set(events))
    try:
        _check_public_inputs(workspace, None, stages, asker)
    except Refused as error:
        refusal = " ".join(filter(None, (refusal, str(error))))
    return Plan(
        workspace.settings.data.name, privacy.unit, *cost, stages, None, refusal, [*notes, *workspace.remarks]
    )


def _unprotected_plan(workspace: Workspace, asker: Asker) -> Plan:
    current, refusal = [], None
    try:
        gate.before_unprotected(workspace, asker)
        current = unprotected.current_stages(workspace)
    except Refused as error:
        refusal = str(error)
    stages = [
        PlannedStage(stage.name, stage.kind, "cached" if stage.name in current else "run")
        for stage in workspace.pipeline.stages
    ]
    return Plan(workspace.settings.data.name, "none", 0.0, 0.0, stages, None, refusal, [*workspace.remarks])


def _pulled_events(workspace: Workspace, stage: Stage) -> list[GaussianEvent]:
    return [GaussianEvent.from_json(e) for e in read_document(workspace.root / stage.outputs[1])["events"]]


def _planned_release(
    workspace: Workspace, stage: Stage, action: str, events: Sequence[GaussianEvent]
) -> PlannedStage:
    from hushtune.privacy.accounting import epsilon_of, round_up

    near = value_of(workspace.settings, stage.epsilon)
    alone = round_up(epsilon_of(events, workspace.settings.privacy.delta, near))
    return PlannedStage(stage.name, stage.kind, action, alone, [event.to_json() for event in events])


def _public_stages(workspace: Workspace, settled: set[str]) -> list[PlannedStage]:
    """A stage is known to be cached only when its parents' files in out/ are the ones it will get."""
    planned = []
    for stage in workspace.pipeline.of_kind(Kind.PUBLIC):
        known = set(stage.after) <= settled
        cached = known and public_stage.is_cached(workspace, stage)
        if cached and is_done(workspace, stage):
            settled = settled | {stage.name}
        planned.append(PlannedStage(stage.name, stage.kind, "cached" if cached else "run"))
    return planned
