"""What a run would do and cost, as `hushtune plan` shows it. Making this spends nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial

from hushtune.base.errors import Refused
from hushtune.base.files import Json, read_document
from hushtune.base.settings import get_setting
from hushtune.engine import public_stage, schedule, without_vault
from hushtune.engine.account import find_spendable_account, find_workspace_account
from hushtune.engine.approval import ApprovalOptions
from hushtune.engine.forecast import Duration, Forecast
from hushtune.engine.plan import RunPlan, compute_cost
from hushtune.engine.preflight import exposure, gate, public_inputs
from hushtune.engine.preflight.batch_checks import recount_old_batches
from hushtune.engine.preflight.refusal import PreflightContext
from hushtune.engine.private_stage import result_path
from hushtune.engine.receipts import is_done, read_receipt
from hushtune.engine.stage import INGEST, PrivateStage, PublicStage, ReleaseStage
from hushtune.engine.unprotected_stage import is_current
from hushtune.engine.workspace import Workspace
from hushtune.privacy import composition
from hushtune.privacy.accounting import compute_epsilon, round_up
from hushtune.privacy.boundary import releases, snapshots
from hushtune.privacy.boundary.statement import UNPROVED_BATCHES
from hushtune.privacy.composition import Cost
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.ledger.accounts import Account, Budget

_UNITS = (30, 100, 300, 1000, 3000, 10_000)


@dataclass(frozen=True)
class PlannedStage:
    """What a run would do at one stage."""

    name: str
    kind: str
    action: str
    """'cached', 'run' (free), 'spend', or 'finish' (already paid for)."""
    epsilon_alone: float | None = None
    """A release's share. Together the releases cost less than the sum of these."""
    events: list[Json] = field(default_factory=list)
    duration: Duration | None = None
    """None if it is cached, or takes a few seconds."""
    about: str = ""
    """What the stage does in the workspace's recipe."""


@dataclass(frozen=True)
class Plan:
    """What a run would do and cost, as `plan` and `approve` return it."""

    data_set: str
    """The name of the data set whose budget would pay."""
    unit: str
    """Whom the budget protects: `user` or `record`. It is `none` without differential privacy."""
    epsilon: float
    """The epsilon that the run would be charged. It is 0 if every release is paid for."""
    delta: float
    """The delta that the run would be charged."""
    stages: list[PlannedStage]
    """Each stage in running order, with its `name`, `kind`, `about` (what it does) and `action`: `cached`,
    `run` (free), `spend`, or `finish` (already paid for)."""
    budget: Budget | None
    """The budget before the run, or None when this vault does not hold the data set."""
    refusal: str | None
    """Why the ledger or the preflight would refuse the run as things stand, or None. It can reveal facts
    about the private data."""
    notes: list[str]
    """What the operator should read. These too can reveal facts about the private data."""
    forecast: list[Forecast] = field(default_factory=list)
    """Forecasts for several numbers of units, since the true one is private. Empty if nothing would be
    spent."""
    new_only: bool = False
    """Whether the run would spend only on the units that no release has used."""
    epsilon_total: float | None = None
    """The epsilon that the data set would have spent in all after the run, if this vault holds its budget."""


def preview_run(
    workspace: Workspace,
    options: ApprovalOptions,
    approved: RunPlan | None = None,
    notices: Sequence[str] = (),
) -> Plan:
    """Return what a run would do and cost, with durations and a forecast. It spends nothing.

    `approved` is a plan that has just passed the preflight, which gave `notices`.
    """
    notes, recipe = list(notices), workspace.recipe
    context = PreflightContext(
        is_operator=True, is_dry_run=True, options=asdict(options), on_notice=notes.append
    )
    plan = _build_plan(workspace, options, context, approved)
    due = [stage.name for stage in plan.stages if stage.action != "cached"]
    durations = recipe.durations(workspace.settings, workspace.root) if due else {}
    if durations:
        notes += recipe.describe_needs(workspace.settings, workspace.root)
    stages = [
        replace(
            stage,
            about=workspace.stages[stage.name].about,
            duration=durations.get(stage.name) if stage.name in due else None,
        )
        for stage in plan.stages
    ]
    forecast = []
    if plan.delta and recipe.forecast:
        forecast = [recipe.forecast(workspace.settings, units) for units in _UNITS]
    return replace(plan, stages=stages, forecast=forecast, notes=[*plan.notes, *notes])


def build_empty_plan(workspace: Workspace, notes: list[str]) -> Plan:
    """Return a plan with no stages and no cost, as the result of a command that approves no spending."""
    account, settings = find_workspace_account(workspace), workspace.settings
    budget = account.budget() if account else None
    return Plan(settings.data.name, settings.privacy.unit, 0.0, 0.0, [], budget, None, notes)


def _build_plan(
    workspace: Workspace, options: ApprovalOptions, context: PreflightContext, approved: RunPlan | None
) -> Plan:
    """Return the plan's stages, cost and any refusal, without durations or a forecast."""
    exposure.hide_from_git(workspace.all_private, workspace.root)
    workspace.check_inputs(workspace.stages)
    if workspace.stages.is_unprotected:
        return _plan_without_budget(workspace, context)
    if (account := find_spendable_account(workspace)) is None:
        return _plan_without_vault(workspace, context)
    recount_old_batches(account)
    plan = approved or RunPlan(workspace, account, options.choose_snapshot(workspace, account))
    exported = {
        n for n, r in plan.releases.items() if read_receipt(workspace, workspace.stages[n]).get("id") == r.id
    }
    stages = [*_plan_vault_stages(plan), *_plan_public_stages(workspace, exported)]
    refusal = _catch_refusal(partial(_check_plan, plan, context, is_cleared=approved is not None))
    cost = (plan.bill.epsilon, plan.bill.delta) if plan.bill else (0.0, 0.0)
    notes = [*plan.snapshot.notes, *plan.snapshot.exact_notes, *workspace.list_remarks()]
    budget, due = account.budget(), [plan.bill.as_charge()] if plan.bill else []
    check = schedule.find_unpaid_id_check(plan, plan.bill) if plan.bill else None
    if check:
        due.append(check.as_charge() | {"id": "check"})
        notes.append(schedule.describe_id_check(check))
    if composition.has_unproved_batches(budget.charges):
        notes.append(UNPROVED_BATCHES)
    total = composition.compute_total(
        [*budget.charges, *due], Cost(budget.epsilon_cap, budget.delta_cap)
    ).epsilon
    made = Plan(account.name, account.unit, *cost, stages, budget, refusal, notes)
    return replace(made, new_only=bool(plan.bill and plan.bill.batch), epsilon_total=total)


def _plan_vault_stages(plan: RunPlan) -> Iterator[PlannedStage]:
    """Yield what a run would do at each private stage and each release stage."""
    stages = plan.workspace.stages
    wanted = {
        s.name for name, release in plan.releases.items() if not release.sha256 for s in stages.until(name)
    }
    for stage in stages.of(PrivateStage):
        is_ingest = stage.name == INGEST
        stored = (
            snapshots.is_stored_or_paid(plan.account, plan.snapshot)
            if is_ingest
            else result_path(plan, stage).exists()
        )
        yield PlannedStage(stage.name, stage.kind, "run" if stage.name in wanted and not stored else "cached")
    priced = plan.releases | {r.description["stage"]: r for r in (plan.bill.releases if plan.bill else ())}
    for each in stages.of(ReleaseStage):
        release = priced[each.name]
        action = "cached" if release.sha256 else "finish" if release.charge else "spend"
        yield _plan_release(plan.workspace, each, action, releases.parse_events(release))


def _check_plan(plan: RunPlan, context: PreflightContext, is_cleared: bool) -> None:
    """Raise `Refused` if a stored release is lost, or if the ledger or the preflight would stop the run.

    With `is_cleared`, the plan has just passed the preflight, which is not repeated.
    """
    for release in plan.releases.values():
        if release.sha256:
            releases.read_stored_bytes(plan.account, release)
    if plan.bill is None:
        _check_public_inputs(plan.workspace, plan.account, context)
        return
    if is_cleared:
        return
    gate.check_before_charge(plan, plan.bill, context)
    plan.account.check(replace(plan.bill, advice=plan.workspace.command("approve", (), **context.options)))


def _check_public_inputs(workspace: Workspace, account: Account | None, context: PreflightContext) -> None:
    """Raise `Refused` if a public input holds private data, or has yet to be pinned by an operator."""
    gate.clear_public_inputs(workspace, account, context)
    if account:
        public_inputs.require_pinned(workspace, account)


def _plan_without_vault(workspace: Workspace, context: PreflightContext) -> Plan:
    """Return the plan of a workspace whose budget this vault does not hold, from the releases in out/."""
    settings, released = workspace.settings, workspace.stages.of(ReleaseStage)
    if refusal := _catch_refusal(partial(without_vault.require_pulled_releases, workspace)):
        events = workspace.recipe.events(settings)
        cost = compute_cost(workspace, events, list(events)), settings.privacy.delta
        private_action, release_action = "run", "spend"
    else:
        excerpts = {stage.name: read_document(workspace.root / stage.outputs[1]) for stage in released}
        events = {name: list(map(GaussianEvent.from_json, each["events"])) for name, each in excerpts.items()}
        cost = 0.0, 0.0
        private_action = release_action = "cached"
    stages = [
        PlannedStage(stage.name, stage.kind, private_action) for stage in workspace.stages.of(PrivateStage)
    ]
    stages += [_plan_release(workspace, stage, release_action, events[stage.name]) for stage in released]
    stages += _plan_public_stages(workspace, set() if refusal else set(events))
    notes = workspace.list_remarks()
    if not refusal:
        notes = [without_vault.NOTE, *notes]
    refusals = filter(
        None, (refusal, _catch_refusal(partial(_check_public_inputs, workspace, None, context)))
    )
    return Plan(
        settings.data.name, settings.privacy.unit, *cost, stages, None, " ".join(refusals) or None, notes
    )


def _plan_without_budget(workspace: Workspace, context: PreflightContext) -> Plan:
    """Return the plan of a workspace that uses no differential privacy, and so costs nothing."""
    done: list[str] = []
    refusal = _catch_refusal(partial(gate.check_before_unprotected, workspace, context)) or _catch_refusal(
        lambda: done.extend(workspace.stages.list_done(partial(is_current, workspace)))
    )
    stages = [PlannedStage(s.name, s.kind, "cached" if s.name in done else "run") for s in workspace.stages]
    return Plan(
        workspace.settings.data.name, "none", 0.0, 0.0, stages, None, refusal, workspace.list_remarks()
    )


def _catch_refusal(check: Callable[[], None]) -> str | None:
    """Call `check`, and return the message of the refusal that it raises, or None."""
    try:
        check()
    except Refused as error:
        return str(error)
    return None


def _plan_release(
    workspace: Workspace, stage: ReleaseStage, action: str, events: Sequence[GaussianEvent]
) -> PlannedStage:
    """Return a release stage's row in the plan, with the epsilon that its events would cost alone."""
    near = get_setting(workspace.settings, stage.epsilon)
    alone = round_up(compute_epsilon(events, workspace.settings.privacy.delta, near))
    return PlannedStage(stage.name, stage.kind, action, alone, [event.to_json() for event in events])


def _plan_public_stages(workspace: Workspace, settled: set[str]) -> Iterator[PlannedStage]:
    """Yield whether each public stage is cached or would run.

    A stage is known to be cached only when its parents' files in out/ are the ones it will get. `settled`
    names the stages of which that is known.
    """
    for stage in workspace.stages.of(PublicStage):
        cached = set(stage.after) <= settled and public_stage.is_cached(workspace, stage)
        if cached and is_done(workspace, stage):
            settled = settled | {stage.name}
        yield PlannedStage(stage.name, stage.kind, "cached" if cached else "run")
