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
from hushtune.engine import approval, restricted, runner, site_budget, versioning
from hushtune.engine.account import find_workspace_account
from hushtune.engine.approval import ApprovalOptions
from hushtune.engine.forecast import Forecast
from hushtune.engine.pipeline import PIPELINES, load_pipeline
from hushtune.engine.preflight import exposure
from hushtune.engine.preflight.batch_checks import recount_old_batches
from hushtune.engine.preflight.waivers import WaiverRequest
from hushtune.engine.preview import Plan, build_empty_plan, preview_run
from hushtune.engine.reports.text import format_batches_page, format_budget_page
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
from hushtune.pipelines.preferences.settings import AUTO
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.vault import create_vault
from hushtune.privacy.ledger import accounts, amendments, reconciliation
from hushtune.privacy.ledger.accounts import Budget
from hushtune.readers.layouts.mapping import validate_columns
from hushtune.readers.sources import FileOrFrame, resolve_source

PathName = str | os.PathLike[str]
Overrides = Mapping[str, Any] | None


def init(folder: PathName, *, pipeline: str = "preferences", profile: str = "laptop") -> Path:
    """Create a workspace with a sample, and set up Git and DVC in it.

    It overwrites nothing.

    Args:
        folder: Where to create it. The folder is made if it does not exist.
        pipeline: `preferences`, `text`, `tables`, `datastore` or `federate`.
        profile: `laptop` for small models, or `server` for larger ones. Only `preferences` has `server`.

    Returns:
        The workspace's absolute path.

    Raises:
        BadInput: The pipeline or the profile is unknown, the folder already has a workspace's files or cannot
            be written, or Git is not installed.
        HushtuneError: The files are written, but Git or DVC failed.
    """
    return scaffold.create_workspace(Path(folder).resolve(), load_pipeline(pipeline), profile)


def upgrade(workspace: PathName = ".") -> list[Path]:
    """Bring a workspace's `dvc.yaml`, flow, tasks and `params.yaml` up to date with this version.

    It spends nothing. Keys that `params.yaml` lacks are added, with values under which the paid releases
    replay.

    Args:
        workspace: The workspace's folder.

    Returns:
        The files that it wrote. Those under `.hushtune/replaced` are copies of what it replaced.

    Raises:
        BadInput: `params.yaml` or `dvc.yaml` is not valid.
    """
    loaded = migrations.load(workspace)
    if account := find_workspace_account(loaded):
        with vault.lock_account(account):
            recount_old_batches(account)
    return upgrading.upgrade(loaded)


def open_budget(
    name: str, *, epsilon: float, delta: float, unit: str | None = None, workspace: PathName = "."
) -> Budget:
    """Create a data set's privacy budget: the cap on what all its runs may spend together.

    It never resets a budget. Until the first charge, calling it again can change the unit.

    Args:
        name: The data set's name, as `data.name` has it.
        epsilon: The cap on epsilon.
        delta: The cap on delta.
        unit: Whom the budget protects: `user` or `record`. It may be left out for a sample, for a budget that
            exists, and for the data set that `workspace` names.
        workspace: The workspace whose `privacy.unit` stands in for `unit`. Its private file is also kept out
            of Git.

    Returns:
        The budget, with its cap and what it has spent.

    Raises:
        BadInput: The name, the cap or the unit is not valid, or no unit is given and none can be inferred.
        Refused: The budget exists with another cap, or has spent under another unit.
    """
    accounts.check_terms(name, epsilon, delta, unit or "record")
    is_asked_for = unit is not None
    unit = unit or _infer_unit(name, workspace)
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
        loaded = Workspace.load(workspace)
        exposure.hide_from_git(loaded.all_private, loaded.root)
    return amendments.set_unit(account, unit, is_asked_for).budget()


def show_budget(name: str) -> Budget:
    """Return a data set's budget from the ledger.

    Args:
        name: The data set's name, as `data.name` has it.

    Returns:
        The cap, what is spent, and every charge, release and entry of the log.

    Raises:
        Refused: This vault has no budget of that name.
    """
    return vault.require_account(name).budget()


def raise_budget(
    name: str, *, reason: str, epsilon: float | None = None, delta: float | None = None
) -> Budget:
    """Raise a budget's cap, and log the reason in the ledger.

    Args:
        name: The data set's name, as `data.name` has it.
        reason: Why the cap is raised.
        epsilon: The new cap on epsilon. None keeps the present one.
        delta: The new cap on delta. None keeps the present one.

    Returns:
        The budget with its new cap.

    Raises:
        BadInput: The reason is empty, or the values do not raise the cap.
        Refused: This vault has no budget of that name.
    """
    account = vault.require_account(name)
    amendments.raise_cap(account, epsilon, delta, reason)
    return account.budget()


def revoke_approvals(name: str) -> int:
    """Withdraw a data set's unused approvals, and any standing approval.

    Args:
        name: The data set's name, as `data.name` has it.

    Returns:
        The number of approvals that were withdrawn.

    Raises:
        Refused: This vault has no budget of that name.
    """
    return amendments.revoke_approvals(vault.require_account(name))


def forget(name: str, *, user: str | int, workspace: PathName = ".") -> Erasure:
    """Erase a user from the vault's copies of a data set, and leave them out of later releases.

    It spends nothing. The releases that were already made stay, and so does the private file.

    Args:
        name: The data set's name, as `data.name` has it.
        user: The user's id, as `data.user_column` has it.
        workspace: The data set's workspace. It gets a keyed list of those to forget, so that a vault restored
            from an older backup forgets them too.

    Returns:
        What was erased, and what stays.

    Raises:
        BadInput: The data set does not protect users, or `user` is not an id.
        Refused: This vault has no budget of that name.
    """
    return forgetting.forget(name, user, Path(workspace))


def reconcile_budget(workspace: PathName = ".") -> Budget:
    """Enter in the ledger the charges that a workspace's lock file has seen and the ledger lacks.

    Call it in each workspace after the vault was restored from a backup.

    Args:
        workspace: The workspace's folder.

    Returns:
        The budget, with those charges.

    Raises:
        BadInput: The folder has no valid `params.yaml`.
        Refused: This vault has no budget for the workspace's data set.
    """
    loaded = Workspace.load(workspace)
    account = vault.require_account(loaded.settings.data.name)
    with vault.lock_account(account):
        reconciliation.catch_up(account, loaded.read_lock_entry())
    site_budget.reconcile_site_budgets(loaded, account)
    return account.budget()


def forecast(units: int, *, epsilon: float | None = None, workspace: PathName = ".") -> list[Forecast]:
    """Estimate how useful each pipeline's results would be with so many users or records.

    It reads no private data, and needs neither a budget nor a workspace.

    Args:
        units: The number of users or records that would be protected.
        epsilon: The epsilon that a run would spend. None tries several.
        workspace: A folder. If it is a workspace, its pipeline comes first and has its settings.

    Returns:
        A forecast for each pipeline that has a budget, at each epsilon.

    Raises:
        BadInput: `units` or `epsilon` is out of range, or the folder's `params.yaml` is not valid.
    """
    return forecasting.compute_forecasts(units, epsilon, Path(workspace))


def plan(
    workspace: PathName = ".", *, overrides: Overrides = None, refresh: bool = False, new_only: bool = False
) -> Plan:
    """Work out which stages are cached, which would run, and what a run would cost.

    It spends and approves nothing. It is an operator's command: the preflight looks at the exact records, so
    keep the plan's notes and refusal out of shared logs.

    Args:
        workspace: The workspace's folder.
        overrides: Values that replace those of `params.yaml` for this call, by dotted key, as `--set` does.
        refresh: Plan for the private file as it is now, and not for the workspace's snapshot of it.
        new_only: Plan a batch, which spends only on the units that no release has used.

    Returns:
        The plan. If the ledger or the preflight would refuse the run, its `refusal` says why.

    Raises:
        BadInput: The settings, the private file or a public input is not valid.
        Refused: No plan can be made, as when the ledger is behind the lock file.
    """
    return preview_run(
        migrations.load(workspace, overrides).for_one_command(), ApprovalOptions(refresh, new_only)
    )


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
    """Run the preflight, and approve the plan so that one later run may spend on it.

    It spends nothing itself. It is an operator's command: its notes and refusals can reveal facts about the
    private data.

    Args:
        workspace: The workspace's folder.
        overrides: Values that replace those of `params.yaml` for this call, by dotted key, as `--set` does.
            The run must be given the same.
        refresh: Move to the private file as it is now, at a new charge.
        new_only: Spend only on the units that no release has used, and merge them into the present results.
        standing: Let later runs add the new units in that way, until the approval is revoked.
        every: With `standing`, the least number of days between batches. None is once a day, and 0 is every
            run.
        inputs: Approve no spending. Only compare changed public inputs with the private data, and pin them.
        allow: The names of the preflight's checks to waive.
        reason: Why they are waived. It is logged, and published in the privacy statement.

    Returns:
        The plan that was approved. With `inputs` it has no stages, and its notes say what was pinned.

    Raises:
        BadInput: The settings or an input is not valid, or the options do not go together.
        Refused: The preflight refuses the plan, the cap has no room for it, or this vault does not hold the
            budget.
    """
    loaded = migrations.load(workspace, overrides).for_one_command()
    options = ApprovalOptions(refresh, new_only, standing, every)
    if inputs and options != ApprovalOptions():
        raise BadInput("--inputs approves no spending, so it takes no --refresh, --new-only or --standing.")
    waiver_request = WaiverRequest.parse(allow, reason)
    if inputs:
        return build_empty_plan(loaded, approval.approve_inputs(loaded, waiver_request))
    approved, notices = approval.approve(loaded, options, waiver_request)
    return preview_run(loaded, ApprovalOptions(), approved, notices)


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
    """Run the workspace's pipeline, and bring `dvc.lock` up to date.

    Stages that are done are skipped, and stored releases replay at no charge. Without `spend` and `allow` it
    spends only what was approved, and is safe to run unattended.

    Args:
        workspace: The workspace's folder.
        overrides: Values that replace those of `params.yaml` for this call, by dotted key, as `--set` does.
        until: Run only this stage and those that it needs. The first release still pays for all of them.
        spend: Approve the plan and run it in one step. The preflight then looks at the exact records.
        allow: The names of the preflight's checks to waive.
        reason: Why they are waived. It is logged, and published in the privacy statement.
        on_stage: A function that is called with each stage's result as soon as that stage ends.

    Returns:
        The result of each stage, in running order.

    Raises:
        BadInput: The settings or an input is not valid.
        Refused: The plan is not approved, the preflight refuses it, or the cap has no room for it.
        HushtuneError: A stage failed. For a stage that reads private data, the cause is in the vault's
            `private.log`.
    """
    loaded = migrations.load(workspace, overrides).for_one_command()
    results = []

    def collect(result: StageResult) -> None:
        """Keep a stage's result, and pass it on to the caller."""
        results.append(result)
        on_stage(result)

    try:
        runner.run(loaded, until, spend, WaiverRequest.parse(allow, reason), collect)
    finally:
        if results:
            for problem in record_in_dvc(workspace):
                warnings.warn(problem, stacklevel=2)
    return results


def run_stage(stage: str, workspace: PathName = ".", *, on_progress: OnProgress | None = None) -> StageResult:
    """Run one stage unattended, as DVC and Prefect do.

    It takes no overrides, and spends only what was approved.

    Args:
        stage: The stage's name, as `hushtune plan` lists it.
        workspace: The workspace's folder.
        on_progress: A function that is called with a label, the count that is done and the total. Only public
            stages call it.

    Returns:
        What the stage did. It is safe to log.

    Raises:
        BadInput: There is no such stage, a stage before it has not run, or the settings or an input is not
            valid.
        Refused: The stage needs a charge that is not approved, or a public input that is not pinned.
        HushtuneError: The stage failed.
    """
    return runner.run_stage(migrations.load(workspace).for_one_command(), stage, on_progress)


def highlights(stage: str, workspace: PathName = ".") -> dict[str, str]:
    """Describe what a finished stage made, as Markdown pages for Prefect's UI.

    The pages are public.

    Args:
        stage: The stage's name.
        workspace: The workspace's folder.

    Returns:
        The pages, by name. Most stages have none.

    Raises:
        BadInput: The folder has no valid `params.yaml`.
    """
    loaded = migrations.load(workspace)
    paying = [each.name for each in loaded.stages.of(ReleaseStage) if not each.switch]
    budget = loaded.read_lock_entry().get("budget") if paying and stage == paying[-1] else None
    if budget:
        return {"budget": format_budget_page(loaded.settings.data.name, budget)}
    pages = loaded.pipeline.highlights(stage, loaded.settings, loaded.root)
    metrics = loaded.root / "out/metrics.json"
    if stage == "report" and metrics.exists():
        # A pipeline may give its own page of batches, with more columns.
        return format_batches_page(read_document(metrics)) | pages
    return pages


def record_in_dvc(workspace: PathName = ".") -> tuple[str, ...]:
    """Bring `dvc.lock` up to date after stages were run by something other than DVC.

    It does nothing where DVC is not set up, and leaves out what was made under overrides.

    Args:
        workspace: The workspace's folder.

    Returns:
        A warning if DVC failed, and else nothing.
    """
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
    """Describe how a file is read, and what is in it.

    The description is exact: share it only as you would the file. It needs no workspace, and spends nothing.

    Args:
        file: A file, a folder, a glob, `hf://OWNER/NAME`, or a data frame.
        workspace: A folder. If it is a workspace, its pipeline and settings say how to read the file.
        columns: The column that holds each role, as in `data.columns`.
        user_column: The column of users. None takes the workspace's, or else `user_id`.
        prompts: Public prompts to look for among the file's. None takes the workspace's.
        as_prompts: Read the file as public prompts, and not as pairs.
        encoding: The encoding of a text file that is not UTF-8, such as `cp1252`.

    Returns:
        The text that `hushtune check` prints.

    Raises:
        BadInput: The file cannot be read.
        Refused: The workspace uses no differential privacy, and the file holds text of a data set that has a
            budget.
    """
    given = InspectedFile.locate(
        file, Path(workspace), validate_columns(columns, "columns"), as_prompts, encoding
    )
    return "\n".join(given.describe(user_column, prompts))


def score(
    file: FileOrFrame, workspace: PathName = ".", *, encoding: str | None = None, overrides: Overrides = None
) -> Score:
    """Measure how often the released rewards agree with labelled pairs.

    The synthetic pairs are scored too, if they have been made. The figures are exact: share them only as you
    would the file. It spends nothing, and stores nothing.

    Args:
        file: The labelled pairs. A file, a folder, a glob, `hf://OWNER/NAME`, or a data frame.
        workspace: The folder of a `preferences` workspace.
        encoding: The encoding of a text file that is not UTF-8, such as `cp1252`.
        overrides: Values that replace those of `params.yaml` for this call, by dotted key, as `--set` does.

    Returns:
        The agreement of the rewards with the pairs.

    Raises:
        BadInput: The file cannot be read, or the workspace is of another pipeline.
        Refused: Nothing has been released for these settings.
    """
    loaded = migrations.load(workspace, overrides)
    require_preference_settings(loaded, "score")
    return score_file(loaded.resolve_file(file, encoding), loaded)


def export(
    folder: PathName, workspace: PathName = ".", *, formats: Sequence[str] = (), overrides: Overrides = None
) -> list[Path]:
    """Write the pairs, the reward, the tuned model or a review sheet into a new folder.

    The folder also gets a card and the privacy statement. It spends nothing.

    Args:
        folder: The folder to create.
        workspace: The folder of a `preferences` workspace.
        formats: `reward`, `model` or `review`, or for the pairs any of `trl`, `trl-conversational`, `openai`
            and `csv`. Empty means those four.
        overrides: Values that replace those of `params.yaml` for this call, by dotted key, as `--set` does.

    Returns:
        The files that it wrote.

    Raises:
        BadInput: A format is unknown, the folder cannot be used, or the results are missing or out of date.
        Refused: Nothing has been released for these settings.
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
    """Cross-validate the rewards on public pairs, across epsilons, recipes and ablations.

    The figures are exact and nothing is charged, so it is for public data alone.

    Args:
        file: The labelled pairs. A file, a folder, a glob, `hf://OWNER/NAME`, or a data frame.
        public: Must be True, to declare that the file is public.
        user_column: The column of raters, which makes the user the unit. None protects each record.
        group_column: Rows with the same value in this column stay in one fold. None groups by conversation.
        draws: How many times the noise is drawn for each figure.
        model: A reader or a sentence encoder, as in `embed.model`. None is `auto`.
        columns: The column that holds each role, as in `data.columns`.
        encoding: The encoding of a text file that is not UTF-8, such as `cp1252`.

    Returns:
        The agreement that each method reaches at each epsilon.

    Raises:
        BadInput: `public` is false, or the file cannot be read.
        Refused: The file holds records of a private data set.
    """
    if not public:
        raise BadInput(
            "A benchmark's figures are exact, and would reveal private data. If the file is public, say so "
            "with --public."
        )
    source, mapping = resolve_source(file, encoding=encoding), validate_columns(columns, "columns")
    return sweep.run_benchmark(source, user_column, group_column, draws, model or AUTO, mapping)


def _infer_unit(name: str, workspace: PathName) -> str:
    """Return the unit for a budget opened without one: the ledger's, the workspace's or a sample's."""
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
    pipeline = name.removeprefix("sample-")
    if pipeline != name and pipeline in PIPELINES:
        return load_pipeline(pipeline).sample.unit
    raise BadInput(
        f"A budget protects each user or each record, and for {name} {problem}. Set data.name and "
        "privacy.unit first, or add --unit user or --unit record."
    )
