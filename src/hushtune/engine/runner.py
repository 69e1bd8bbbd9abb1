"""The one runner behind `hushtune run`, `dvc repro` and the Prefect tasks."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from hushtune.base.context import OnProgress
from hushtune.engine import (
    dvc_file,
    ingest,
    private_stage,
    public_stage,
    release_stage,
    schedule,
    snapshots,
    unprotected_stage,
    without_vault,
)
from hushtune.engine.account import find_workspace_account
from hushtune.engine.checks import DryRun
from hushtune.engine.locks import lock_account, lock_workspace
from hushtune.engine.plan import RunPlan
from hushtune.engine.preflight import exposure, gate, public_inputs
from hushtune.engine.preflight.batch_checks import recount_old_batches
from hushtune.engine.preflight.refusal import PreflightContext
from hushtune.engine.preflight.waivers import WaiverRequest
from hushtune.engine.receipts import clear_switched_off, write_receipt
from hushtune.engine.stage import (
    INGEST,
    PrivateStage,
    PublicStage,
    ReleaseStage,
    Stage,
    StageResult,
    UnprotectedStage,
)
from hushtune.engine.workspace import Workspace
from hushtune.privacy import composition
from hushtune.privacy.boundary.guard import tell_operator
from hushtune.privacy.boundary.statement import UNPROVED_BATCHES
from hushtune.privacy.ledger.accounts import Account
from hushtune.readers.sources import hash_source, resolve_source


def run_stage(workspace: Workspace, name: str, on_progress: OnProgress | None = None) -> StageResult:
    """Run one stage unattended, as DVC and Prefect do, and return what it did."""
    if name in workspace.stages.off:
        with lock_workspace(workspace):
            clear_switched_off(workspace)
        return StageResult(name, cached=True, off=True)
    results: list[StageResult] = []
    # DVC and Prefect go on to the other stages, so a charge waits until those can run too.
    whole = _Run(workspace, list(workspace.stages), on_progress=on_progress)
    whole.run([workspace.stages[name]], results.append)
    return results[0]


def run(
    workspace: Workspace,
    until: str | None,
    spend: bool,
    waiver_request: WaiverRequest,
    on_stage: Callable[[StageResult], None],
) -> None:
    """Run the pipeline's stages, or only `until` and those that it needs, and report each to `on_stage`.

    It is an operator's command only if it approves or waives: cron may be calling it.
    """
    stages = workspace.stages.until(until)
    context = PreflightContext(
        is_operator=spend or bool(waiver_request.checks), waiver_request=waiver_request
    )
    account = find_workspace_account(workspace) if context.is_operator else None
    if account:

        def tell(text: str) -> None:
            """Show a finding to the operator alone. It tells of the records, and a run's output is kept."""
            tell_operator(account, [text])

        context = replace(context, on_notice=tell, on_warning=tell)
    _Run(workspace, stages, context, spend).run(stages, on_stage)


@dataclass(frozen=True)
class _Run:
    """One run of some of a workspace's stages."""

    workspace: Workspace
    whole: Sequence[Stage]
    """The stages whose inputs must be sound before a charge."""
    context: PreflightContext = field(default_factory=PreflightContext)
    spend: bool = False
    on_progress: OnProgress | None = None

    def run(self, stages: Sequence[Stage], on_stage: Callable[[StageResult], None]) -> None:
        """Pass the preflight, run the stages in order, and report each to `on_stage`.

        The data set stays locked from the plan to the last release, and is free during public stages.
        """
        workspace, private = self.workspace, [s for s in stages if not isinstance(s, PublicStage)]
        with lock_workspace(workspace):
            with lock_account(workspace, is_needed=bool(private)) as account:
                plan = self._plan_after_earlier(account, stages[0]) if account else None
                # It approves or refuses before the long private stages, and not after them.
                due = plan if any(isinstance(stage, ReleaseStage) for stage in stages) else None
                gate.check_before_run(workspace, due, self.whole, self.context, pays=True)
                for stage in private:
                    on_stage(self._finish_stage(self._run_private(stage, plan)))
            for stage in stages:
                if isinstance(stage, PublicStage):
                    on_stage(self._finish_stage(self._run_public(stage)))

    def _plan_after_earlier(self, account: Account, first: Stage) -> RunPlan:
        """Return the run's plan, once the releases that a batch adds to are all stored."""
        plan = self._make_plan(account, first)
        if self.context.is_operator:
            release_stage.ensure_paid_copies(plan)
        # A batch is taken anew, since those releases say which of its fields to keep.
        return self._make_plan(account, first) if release_stage.finish_base_releases(plan) else plan

    def _make_plan(self, account: Account, first: Stage) -> RunPlan:
        """Return the plan for a run that begins at the stage `first`.

        A later stage works on the snapshot that ingest chose. If ingest has not run, it runs first.
        """
        workspace = self.workspace
        if self.context.is_operator:
            recount_old_batches(account)
        chosen = None if first.name == INGEST else snapshots.find_last_ingested(workspace, account)
        if chosen:
            return RunPlan(workspace, account, chosen, self.spend)
        # Only a run that begins at ingest draws a batch, so that none of its later stages draws another.
        choose = snapshots.choose_for_run if first.name == INGEST else snapshots.choose
        snapshot = choose(workspace, account, self.context.is_operator)
        plan = RunPlan(workspace, account, snapshot, self.spend)
        if first.name != INGEST:
            self._run_ingest(plan)
        return plan

    def _run_private(self, stage: Stage, plan: RunPlan | None) -> StageResult:
        """Run a stage that is not public: ingest, a private stage, a release or an unprotected stage."""
        if isinstance(stage, UnprotectedStage):
            return unprotected_stage.run(self.workspace, stage)
        if plan is None:
            return self._pass_through(stage)
        if isinstance(stage, ReleaseStage):
            if plan.is_unpaid():
                self.workspace.check_inputs(self.whole)
                self._dry_run_public_stages()
            return release_stage.run(plan, stage)
        assert isinstance(stage, PrivateStage)
        if stage.name == INGEST:
            return self._run_ingest(plan)
        result = private_stage.run(plan, stage)
        if not result.cached:
            # The stage may have taken hours, in which a public input may have changed.
            self.workspace.forget_passed_checks()
        return result

    def _dry_run_public_stages(self) -> None:
        """Try the public stages' work on a small scale, so that what would fail does so before a charge."""
        for stage in self.whole:
            for dry_run in stage.select_checks(DryRun):
                dry_run.run(self.workspace.settings_for(stage))

    def _run_public(self, stage: PublicStage) -> StageResult:
        """Run and time a public stage, once the public files that it reads are known to be pinned."""
        if self.workspace.public_files(stage) and not public_stage.is_cached(self.workspace, stage):
            public_inputs.require_pinned(self.workspace, find_workspace_account(self.workspace), stage.files)
        start, result = time.monotonic(), public_stage.run(self.workspace, stage, self.on_progress)
        return replace(result, seconds=time.monotonic() - start)

    def _pass_through(self, stage: Stage) -> StageResult:
        """Report a private or release stage as cached, with no vault, if out/ holds the pulled releases."""
        without_vault.require_pulled_releases(self.workspace)
        if stage.name != INGEST:
            return StageResult(stage.name, cached=True)
        self._record_optional_files(None)
        return StageResult(stage.name, cached=True, notes=(without_vault.NOTE,))

    def _run_ingest(self, plan: RunPlan) -> StageResult:
        """Store the plan's snapshot and pin the workspace to it. A scheduled batch is checked first."""
        workspace, account, snapshot = self.workspace, plan.account, plan.snapshot
        notes, check = list(snapshot.notes), None
        # A batch that a run has just read is a scheduled one.
        if snapshot.file_records is not None:
            try:
                check = schedule.admit_scheduled_batch(plan)
            finally:
                release_stage.publish_budget(plan)
        cached = snapshots.pin_snapshot(workspace, account, snapshot)
        if cached and self.context.is_operator and plan.bill:
            ingest.ensure_copy(workspace, account, snapshot)
        release_stage.publish_budget(plan)
        tell_operator(account, snapshot.exact_notes)
        self._record_optional_files(account)
        write_receipt(workspace, workspace.stages[INGEST], id=snapshot.id)
        if check:
            notes.append(
                f"Charged epsilon {check.epsilon:g}, once, for a noisy check that ids do not change."
            )
        if composition.has_unproved_batches(account.budget().charges):
            notes.append(UNPROVED_BATCHES)
        # Only a new charge is refused for this: what was paid for replays.
        notes += [finding.text for finding in exposure.find_tracked(workspace.all_private, workspace.root)]
        return StageResult(INGEST, cached, tuple(notes), check.epsilon if check else 0.0)

    def _record_optional_files(self, account: Account | None) -> None:
        """Write the digest of each optional public file, such as `data.public_test`, into the lock file.

        DVC has no optional dependency. It sees these files change through the lock file.
        """
        workspace, digests = self.workspace, {}
        for field_name in workspace.settings.data.optional_files:
            key, name = f"data.{field_name}", getattr(workspace.settings.data, field_name)
            digest = digests[field_name] = hash_source(resolve_source(name, workspace.root)) if name else None
            if digest and digest != workspace.read_lock_entry().get(field_name):
                # The lock file is committed, so the digest must not be one of private records.
                workspace.check_inputs(stage for stage in workspace.stages if key in stage.files)
                public_inputs.require_pinned(workspace, account, needed=[key])
        workspace.update_lock_entry(**digests)

    def _finish_stage(self, result: StageResult) -> StageResult:
        """Clear the stages that are switched off, and add the remarks on the settings to ingest's result."""
        clear_switched_off(self.workspace)
        if result.stage != INGEST:
            return result
        remarks = *self.workspace.list_remarks(), *dvc_file.list_remarks(self.workspace)
        return replace(result, notes=result.notes + remarks)
