"""The commands that make a workspace, plan its run and run it."""

import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from click import argument, option

import hushtune
from hushtune.base.terminal import say
from hushtune.cli import display
from hushtune.cli.options import JSON, SET, commands, print_result

REFRESH = option(
    "--refresh",
    is_flag=True,
    help="Use the private file as it is now, and not the workspace's snapshot of it. That is a new charge.",
)
NEW_ONLY = option(
    "--new-only",
    is_flag=True,
    help="Spend only on the users or records that no release has used, and merge them into the present "
    "results.",
)
ALLOW = option(
    "--allow",
    multiple=True,
    metavar="CHECK",
    help="Waive the check that a refusal names in brackets, such as public-input. It needs --reason. "
    "Repeatable.",
)
REASON = option(
    "--reason",
    help="Why the checks of --allow are waived. It is logged, and published in the privacy statement.",
)


@commands.command()
@argument("folder", metavar="DIR")
@option(
    "--pipeline",
    default="preferences",
    help="The workspace's pipeline: preferences, text, tables, datastore or federate.",
)
@option(
    "--profile",
    default="laptop",
    help="The size of the models: laptop, or for preferences also server, which has larger ones.",
)
def init(folder: str, pipeline: str, profile: str) -> None:
    """Create a workspace with a sample, and set up Git and DVC.

    DIR is the folder to create it in. Nothing is overwritten.
    """
    from hushtune.engine.workspace import Workspace

    made = Workspace.load(hushtune.init(folder, pipeline=pipeline, profile=profile))
    say(f"Made a workspace in {made.root}. To run its sample:", "", f"  cd {shlex.quote(folder)}")
    if not made.stages.is_unprotected:
        say(f"  hushtune budget open {made.settings.data.name} --epsilon 8 --delta 1e-5")
    say("  hushtune run")


@commands.command()
def upgrade() -> None:
    """Bring this workspace's generated files and params.yaml up to date; spends nothing.

    It rewrites dvc.yaml, the flow and the tasks, and adds the keys that params.yaml lacks. What it replaces
    is kept under .hushtune/replaced.
    """
    written = [path.relative_to(Path.cwd()) for path in hushtune.upgrade()]
    copies = {Path(*path.parts[:3]) for path in written if path.parts[0] == ".hushtune"}
    names = ", ".join(str(path) for path in written if path.parts[0] != ".hushtune")
    say(f"Wrote {names}." if names else "The workspace is up to date.")
    say(*(f"What they held before, with any edits of yours, is in {folder}" for folder in copies))


@commands.command()
@JSON
@option(
    "--units",
    type=int,
    required=True,
    metavar="N",
    help="The number of users or records that would be protected.",
)
@option("--epsilon", type=float, help="The epsilon that a run would spend. By default several are shown.")
def forecast(units: int, epsilon: float | None, as_json: bool) -> None:
    """Estimate how useful each pipeline would be with so many units; reads no private data.

    It needs neither a budget nor a workspace. In a workspace, that pipeline comes first and has its settings.
    """
    forecasts = hushtune.forecast(units, epsilon=epsilon)
    print_result(forecasts, display.format_forecasts(forecasts), as_json)


@commands.command()
@SET
@JSON
@REFRESH
@NEW_ONLY
def plan(as_json: bool, **options: Any) -> None:
    """Show what is cached, what would run, and its cost; spends nothing.

    It runs the preflight on the exact records, so keep its output out of shared logs.
    """
    made = hushtune.plan(**options)
    print_result(made, [*display.format_plan(made), *filter(None, [made.refusal])], as_json)


@commands.command()
@SET
@REFRESH
@NEW_ONLY
@option(
    "--standing",
    is_flag=True,
    help="Let later runs add the users or records that are new, in batches, until `hushtune budget revoke`.",
)
@option(
    "--every",
    type=int,
    metavar="DAYS",
    help="With --standing: the least number of days between batches. By default once a day; 0 is every run.",
)
@option(
    "--inputs",
    is_flag=True,
    help="Approve no spending: only compare changed public inputs with the private data, and pin them.",
)
@ALLOW
@REASON
def approve(**options: Any) -> None:
    """Show the plan, and approve it so that one run may spend on it.

    It runs the preflight on the exact records, so keep its output out of shared logs. The next hushtune run,
    dvc repro or Prefect flow with the same settings uses the approval.
    """
    made = hushtune.approve(**options)
    if options["inputs"]:
        say(*made.notes, "Nothing was spent or approved for spending.")
    else:
        say(*display.format_plan(made), made.refusal or _format_approval(made, options))
    say(*(f"Waived, and logged: {name}." for name in options["allow"]))


def _format_approval(made: "hushtune.Plan", options: dict[str, Any]) -> str:
    """Return the last line of `approve`: what has been approved, and how to withdraw it."""
    from hushtune.privacy.ledger.standing import describe_frequency

    if not made.delta:
        return "There is nothing to approve."
    runners = "by hushtune run, dvc repro or the Prefect flow"
    if not options["standing"]:
        return f"Approved for one run, {runners}. To withdraw that: hushtune budget revoke {made.data_set}"
    return (
        f"Approved: {describe_frequency(options['every'])} adds the new {made.unit}s, {runners}. To end "
        f"that: hushtune budget revoke {made.data_set}"
    )


@commands.command()
@SET
@ALLOW
@REASON
@option(
    "--until",
    metavar="STAGE",
    help="Run only this stage and those that it needs. The first release still pays for all of them.",
)
@option(
    "--spend",
    is_flag=True,
    help="Approve the plan and run it, in one step. It looks at the exact records, so it is not for "
    "schedules.",
)
def run(overrides: dict[str, Any], **options: Any) -> None:
    """Run this workspace's pipeline.

    Stages that are done are skipped, and stored releases replay at no charge. Without --spend and --allow it
    spends only what was approved, and is safe in a schedule.
    """
    from hushtune.engine.account import find_spendable_account
    from hushtune.operations.migrations import load

    workspace = load(".", overrides)
    results = hushtune.run(overrides=overrides, on_stage=_build_stage_printer(), **options)
    if not workspace.stages.is_unprotected:
        say("", f"This run spent epsilon {sum(result.epsilon_charged for result in results):g}.")
    if account := find_spendable_account(workspace):
        say(display.format_budget_line(account.budget()))
    if len(results) == len(list(workspace.stages)):
        say("", *workspace.pipeline.summary(workspace.root / workspace.results))


@commands.command()
@argument("stage")
def stage(stage: str) -> None:
    """Run one stage, as dvc.yaml does.

    STAGE is a name that `hushtune plan` lists. It spends only what was approved. The report's stage ends with
    the results, as `hushtune run` does.
    """
    from hushtune.engine.stage import PublicStage
    from hushtune.operations.migrations import load

    _build_stage_printer()(hushtune.run_stage(stage))
    workspace = load(".")
    *_, last = workspace.stages
    if stage == last.name and isinstance(last, PublicStage):
        say("", *workspace.pipeline.summary(workspace.root / workspace.results))


@commands.command()
@option(
    "--cron",
    metavar="SCHEDULE",
    help="Run the flow on this schedule, in UTC, such as '0 3 * * 1'. By default there is no schedule.",
)
@option(
    "--host",
    default="127.0.0.1",
    help="The address to listen on. Any but loopback needs a password of your own in "
    "PREFECT_SERVER_API_AUTH_STRING.",
)
@option(
    "--port",
    default=4200,
    help="The port of Prefect's UI and API. The report is served on the next one, if that is free.",
)
def serve(host: str, port: int, cron: str | None) -> None:
    """Start a Prefect server with its UI, and serve this workspace's flow.

    It runs until Ctrl-C. A run that it starts spends only what was approved.
    """
    from hushtune.operations import serving

    serving.serve(host, port, cron)


def _build_stage_printer() -> "Callable[[hushtune.StageResult], None]":
    """Return a function that prints a line for each finished stage, and its notes."""
    last = time.monotonic()

    def print_stage(result: "hushtune.StageResult") -> None:
        nonlocal last
        before, last = last, time.monotonic()
        # A private stage's time hints at the data's size, so it shows on a terminal and in no log.
        seconds = last - before if sys.stdout.isatty() else result.seconds
        took = "" if seconds is None else f" in {seconds:.0f} s"
        state = "off" if result.off else "cached" if result.cached else f"done{took}"
        say(f"{result.stage:<14}{state}", *(f"  {note}" for note in result.notes))

    return print_stage
