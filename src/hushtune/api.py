"""The commands as Python functions. `overrides` maps keys of `params.yaml` to values, as `--set` does."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hushtune.base.context import OnProgress
from hushtune.base.errors import BadInput
from hushtune.base.files import read_document
from hushtune.engine import restricted, runner, site_budget, versioning
from hushtune.engine.account import find_workspace_account
from hushtune.engine.forecast import Forecast
from hushtune.engine.pipeline import PIPELINES, load_pipeline
from hushtune.engine.preflight import exposure
from hushtune.engine.preflight.batch_checks import recount_old_batches
from hushtune.engine.preflight.waivers import WaiverRequest
from hushtune.engine.preview import Plan, build_empty_plan, preview_run
from hushtune.engine.reports.text import format_batches_page, format_budget_page
from hushtune.engine.runner import ApprovalOptions
from hushtune.engine.stage import ReleaseStage, StageResult
from hushtune.engine.workspace import Workspace
from hushtune.operations import forecasting, forgetting, migrations, scaffold
from hushtune.operations import upgrade as upgrading
from hushtune.operations.forgetting import Erasure
from hushtune.operations.inspection import InspectedFile
from hushtune.pipelines.preferences import export as exporting
from hushtune.pipelines.preferences.agreement import Score
from hushtune.pipelines.preferences.api import require_preference_settings
from hushtune.pipelines.preferences.benchmark import sweep
from hushtune.pipelines.preferences.rewards.evaluation import score_file
from hushtune.pipelines.preferences.settings import Embed
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.vault import create_vault
from hushtune.privacy.ledger import accounts, amendments, reconciliation
from hushtune.privacy.ledger.accounts import Budget
from hushtune.readers.layouts.mapping import validate_columns
from hushtune.readers.sources import FileOrFrame, resolve_source

PathName = str | os.PathLike[str]
Overrides = Mapping[str, Any] | None


def init(folder: PathName, *, pipeline: str = "preferences", profile: str = "laptop") -> Path:
    """Writes a workspace with a sample, and sets up Git and DVC. It overwrites nothing."""
    return scaffold.create_workspace(Path(folder).resolve(), load_pipeline(pipeline), profile)


def upgrade(workspace: PathName = ".") -> list[Path]:
    """Brings `dvc.yaml`, the flow, the tasks and the keys of `params.yaml` up to date. It spends nothing.

    Returns the files that it wrote. Those under .hushtune/replaced are copies of what it replaced.
    """
    loaded = migrations.load(workspace)
    if account := find_workspace_account(loaded):
        with vault.lock_account(account):
            recount_old_batches(account)
    return upgrading.upgrade(loaded)


def open_budget(
    name: str, *, epsilon: float, delta: float, unit: str | None = None, workspace: PathName = "."
) -> Budget:
    """Creates the data set's cap, and never resets one. Until the first charge it can change the unit.

    `unit` may be left out for a sample, a budget that exists, or the data set that `workspace` names.
    """
    accounts.check_terms(name, epsilon, delta, unit or "record")
    is_asked_for, unit = unit is not None, unit or _infer_unit(name, workspace)
    create_vault()
    if restricted.find_data_set_folders(name):
        warnings.warn(
            f"{name} has been used with no differential privacy, and a budget does not cover what came out "
            f"then. That use is refused from now on. To delete what it stored: hushtune vault purge {name}",
            stacklevel=2,
        )
    account = accounts.open_account(vault.ledger_path(), name, float(epsilon), float(delta), unit)
    with suppress(BadInput):
        # A workspace is often committed right after this step.
        exposure.hide_from_git((loaded := Workspace.load(workspace)).all_private, loaded.root)
    return amendments.set_unit(account, unit, is_asked_for).budget()


def show_budget(name: str) -> Budget:
    return vault.require_account(name).budget()


def raise_budget(
    name: str, *, reason: str, epsilon: float | None = None, delta: float | None = None
) -> Budget:
    """Raises the cap to the given values, and logs the reason."""
    account = vault.require_account(name)
    amendments.raise_cap(account, epsilon, delta, reason)
    return account.budget()


def revoke_approvals(name: str) -> int:
    """Withdraws the data set's unused and standing approvals, and returns how many there were."""
    return amendments.revoke_approvals(vault.require_account(name))


def forget(name: str, *, user: str | int, workspace: PathName = ".") -> Erasure:
    """Erases a user from the vault, and leaves them out of later releases. It spends nothing."""
    return forgetting.forget(name, user, Path(workspace))


def reconcile_budget(workspace: PathName = ".") -> Budget:
    """After a restore, enters the charges that the workspace has seen and the ledger lacks."""
    loaded = Workspace.load(workspace)
    account = vault.require_account(loaded.settings.data.name)
    with vault.lock_account(account):
        reconciliation.catch_up(account, loaded.read_lock_entry())
    site_budget.reconcile_site_budgets(loaded, account)
    return account.budget()


def forecast(units: int, *, epsilon: float | None = None, workspace: PathName = ".") -> list[Forecast]:
    """What so many users or records can buy in each pipeline, by default at several epsilons.

    It reads no private data, and needs neither a budget nor a workspace.
    """
    return forecasting.compute_forecasts(units, epsilon, Path(workspace))


def plan(
    workspace: PathName = ".", *, overrides: Overrides = None, refresh: bool = False, new_only: bool = False
) -> Plan:
    """What is cached, what would run and what it would cost. It spends nothing."""
    return preview_run(migrations.load(workspace, overrides), ApprovalOptions(refresh, new_only))


def approve(
    workspace: PathName = ".",
    *,
    overrides: Overrides = None,
    refresh: bool = False,
    new_only: bool = False,
    standing: bool = False,
    every: int | None = None,
    inputs: bool = False,
    allow: Sequence[str] = (),
    reason: str | None = None,
) -> Plan:
    """Approves the plan for one run. `refresh` moves to the private file's present content.

    `new_only` spends on the units that no release has used, and folds them into the present results.
    `standing` lets later runs do so, once a day or once in `every` days, until it is revoked.
    `inputs` approves no spending: it compares changed public inputs with the private data, and pins them.
    `allow` waives checks of the preflight, by name. The ledger logs it with `reason`, which is published.
    """
    loaded, asked = migrations.load(workspace, overrides), ApprovalOptions(refresh, new_only, standing, every)
    if not inputs:
        return preview_run(
            loaded, ApprovalOptions(), *runner.approve(loaded, asked, WaiverRequest.of(allow, reason))
        )
    if asked != ApprovalOptions():
        raise BadInput(
            "--inputs approves no spending, so it goes with no --refresh, --new-only or --standing."
        )
    return build_empty_plan(loaded, runner.approve_inputs(loaded, WaiverRequest.of(allow, reason)))


def run(
    workspace: PathName = ".",
    *,
    overrides: Overrides = None,
    until: str | None = None,
    spend: bool = False,
    allow: Sequence[str] = (),
    reason: str | None = None,
    on_stage: Callable[[StageResult], None] = lambda result: None,
) -> list[StageResult]:
    """Runs the pipeline, or `until` and what it needs, and updates `dvc.lock`. `spend` approves first.

    `allow` and `reason` are as for `approve`. With neither they nor `spend` it is safe to run unattended.
    """
    loaded, results = migrations.load(workspace, overrides), []

    def collect(result: StageResult) -> None:
        results.append(result)
        on_stage(result)

    try:
        runner.run(loaded, until, spend, WaiverRequest.of(allow, reason), collect)
    finally:
        for problem in record_in_dvc(workspace) if results else ():
            warnings.warn(problem, stacklevel=2)
    return results


def run_stage(stage: str, workspace: PathName = ".", *, on_progress: OnProgress | None = None) -> StageResult:
    """One stage, as DVC and Prefect call it. It takes no overrides and can grant no approval.

    `on_progress` hears a label, the count that is done and the total, from public stages only.
    """
    return runner.run_stage(migrations.load(workspace), stage, on_progress)


def highlights(stage: str, workspace: PathName = ".") -> dict[str, str]:
    """Markdown pages, by name, on what a finished stage made. They are public."""
    loaded = migrations.load(workspace)
    paying = [each.name for each in loaded.stages.of(ReleaseStage) if not each.switch]
    if [stage] == paying[-1:] and (budget := loaded.read_lock_entry().get("budget")):
        return {"budget": format_budget_page(loaded.settings.data.name, budget)}
    pages, metrics = (
        loaded.pipeline.highlights(stage, loaded.settings, loaded.root),
        loaded.root / "out/metrics.json",
    )
    return pages | (
        format_batches_page(read_document(metrics)) if stage == "report" and metrics.exists() else {}
    )


def record_in_dvc(workspace: PathName = ".") -> tuple[str, ...]:
    """Updates `dvc.lock` after stages were run by something other than DVC. Returns any warning."""
    return versioning.record_in_dvc(Path(workspace).resolve(), migrations.load)


def check(
    file: FileOrFrame,
    workspace: PathName = ".",
    *,
    columns: Mapping[str, Any] | None = None,
    user_column: str | None = None,
    prompts: FileOrFrame = None,
    as_prompts: bool = False,
    encoding: str | None = None,
) -> str:
    """How the file is read, and what is in it. It is exact, and not private. It needs no workspace."""
    given = InspectedFile.of(
        file, Path(workspace), validate_columns(columns, "columns"), as_prompts, encoding
    )
    return "\n".join(given.findings(user_column, prompts))


def score(
    file: FileOrFrame, workspace: PathName = ".", *, encoding: str | None = None, overrides: Overrides = None
) -> Score:
    """The released rewards, and the synthetic pairs if they are made, against labelled pairs. It spends
    nothing, and stores nothing."""
    require_preference_settings(loaded := migrations.load(workspace, overrides), "score")
    return score_file(loaded.given(file, encoding), loaded)


def export(
    folder: PathName, workspace: PathName = ".", *, formats: Sequence[str] = (), overrides: Overrides = None
) -> list[Path]:
    """Writes the pairs, the reward or the model into a new folder, with a card and the privacy statement.

    `formats` are reward, or model, or for the pairs any of trl, trl-conversational, openai and csv. The
    default is those four. It spends nothing.
    """
    return exporting.export_results(migrations.load(workspace, overrides), Path(folder), formats)


def benchmark(
    file: FileOrFrame,
    *,
    public: bool,
    user_column: str | None = None,
    group_column: str | None = None,
    draws: int = 3,
    model: str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> list[sweep.Point]:
    """Cross-validated agreement across epsilons, recipes and ablations. `public` declares that the file is:
    the figures are exact, and nothing is charged. `user_column` makes the user the unit."""
    if not public:
        raise BadInput("A benchmark's figures are not private. If the file is public, say so with --public.")
    source, mapping = resolve_source(file, encoding=encoding), validate_columns(columns, "columns")
    return sweep.run_benchmark(source, user_column, group_column, draws, model or Embed().model, mapping)


def _infer_unit(name: str, workspace: PathName) -> str:
    account = accounts.find_account(vault.ledger_path(), name)
    problem = "no workspace here has that data.name"
    if account and account.unit == "user" and account.is_unit_asked_for:
        return account.unit
    try:
        loaded = Workspace.load(workspace) if (Path(workspace) / "params.yaml").exists() else None
        if loaded and name in loaded.settings.payers():
            return loaded.settings.privacy.unit
    except BadInput as error:
        problem = f"params.yaml cannot say ({error})"
    if account:
        return account.unit
    if (sample_of := name.removeprefix("sample-")) != name and sample_of in PIPELINES:
        return load_pipeline(sample_of).sample.unit
    raise BadInput(
        f"A budget protects each user or each record, and for {name} {problem}. Set data.name and "
        "privacy.unit first, or add --unit user or --unit record."
    )
