"""What each command prints around the function in `api` that does its work."""

import json
import shlex
import sys
import time
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hushtune import api
from hushtune.base import extras
from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.settings import parse_overrides
from hushtune.base.terminal import say, warn
from hushtune.cli import display
from hushtune.cli.files import columns_in
from hushtune.engine.account import account_for
from hushtune.engine.registry import pipeline_named
from hushtune.engine.stage import StageResult, imported
from hushtune.engine.workspace import Workspace
from hushtune.operations.inspection import NOT_PRIVATE
from hushtune.pipelines.preferences.report import summary


def init(arguments: Namespace) -> None:
    folder = api.init(arguments.folder, pipeline=arguments.pipeline, profile=arguments.profile)
    opening = f"  hushtune budget open sample-{arguments.pipeline} --epsilon 8 --delta 1e-5"
    say(
        f"Made a workspace in {folder}. To run its sample:",
        "",
        f"  cd {shlex.quote(arguments.folder)}",
        *([] if pipeline_named(arguments.pipeline).is_unprotected else [opening]),
        "  hushtune run",
    )


def budget_open(arguments: Namespace) -> None:
    terms = {name: getattr(arguments, name) for name in ("epsilon", "delta", "unit")}
    say(display.budget_line(api.open_budget(arguments.name, **terms)))


def budget_show(arguments: Namespace) -> None:
    budget = api.show_budget(arguments.name)
    _show(arguments, budget, display.budget_lines(budget))


def budget_raise(arguments: Namespace) -> None:
    caps = {"epsilon": arguments.epsilon, "delta": arguments.delta}
    say(display.budget_line(api.raise_budget(arguments.name, reason=arguments.reason, **caps)))


def budget_revoke(arguments: Namespace) -> None:
    say(f"Approvals withdrawn: {api.revoke_approvals(arguments.name)}.")


def budget_reconcile(arguments: Namespace) -> None:
    say(display.budget_line(api.reconcile_budget()))


def plan(arguments: Namespace) -> None:
    made = api.plan(overrides=parse_overrides(arguments.set), refresh=arguments.refresh)
    _show(arguments, made, [*display.plan_lines(made), *([made.refusal] if made.refusal else [])])


def approve(arguments: Namespace) -> None:
    made = api.approve(
        overrides=parse_overrides(arguments.set),
        refresh=arguments.refresh,
        allow=arguments.allow,
        reason=arguments.reason,
    )
    approved = "Approved for one run, by hushtune run, dvc repro or the Prefect flow."
    say(
        *display.plan_lines(made),
        made.refusal or (approved if made.delta else "There is nothing to approve."),
        *(f"Waived, and logged: {name}." for name in arguments.allow),
    )


def run(arguments: Namespace) -> None:
    overrides = parse_overrides(arguments.set)
    workspace, clock = Workspace.load(".", overrides), _Clock()
    results = api.run(
        overrides=overrides,
        until=arguments.until,
        spend=arguments.spend,
        allow=arguments.allow,
        reason=arguments.reason,
        on_stage=clock.report,
    )
    if not workspace.pipeline.is_unprotected:
        say("", f"This run spent epsilon {sum(result.epsilon_charged for result in results):g}.")
    if account := account_for(workspace):
        say(display.budget_line(account.budget()))
    if len(results) == len(workspace.pipeline.stages):
        say("", *imported(workspace.pipeline.summary)(workspace.root / workspace.pipeline.results))


def stage(arguments: Namespace) -> None:
    clock = _Clock()
    clock.report(api.run_stage(arguments.stage))


def score(arguments: Namespace) -> None:
    scored = api.score(arguments.file, encoding=arguments.encoding, overrides=parse_overrides(arguments.set))
    warn(NOT_PRIVATE)
    _show(arguments, scored, summary.score_lines(scored))


def benchmark(arguments: Namespace) -> None:
    from hushtune.pipelines.preferences.benchmark import output

    plot = Path(arguments.plot or "benchmark.png").resolve()
    if plot.suffix not in (".png", ".svg", ".pdf") or not plot.parent.is_dir():
        raise BadInput("--plot takes a png, svg or pdf file, in a folder that exists.")
    if any(folder.name == "out" and (folder.parent / "params.yaml").exists() for folder in plot.parents):
        raise BadInput("--plot lies under out/, where everything is private by a stated epsilon.")
    if arguments.plot:
        extras.require("plot", "--plot")
    options = {
        name: getattr(arguments, name)
        for name in ("public", "user_column", "group_column", "draws", "model", "encoding")
    }
    points = api.benchmark(arguments.file, columns=columns_in(arguments), **options)
    can_plot = extras.is_installed("plot")
    last_line = f"Plot: {plot}" if can_plot else extras.advice("plot", "The plot")
    _show(arguments, points, [*output.lines(points), last_line])
    if can_plot:
        output.plot(points, plot)


def audit(arguments: Namespace) -> None:
    findings = api.audit(trials=arguments.trials)
    _show(arguments, findings, display.audit_lines(findings))
    if refuted := sorted({finding.mechanism for finding in findings if finding.refutes_claim}):
        raise HushtuneError(f"The audit refutes the claim of {', '.join(refuted)}. Release nothing with it.")


class _Clock:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def report(self, result: StageResult) -> None:
        before, self._last = self._last, time.monotonic()
        # A private stage's time hints at the data's size, so times are kept out of logs.
        took = f" in {self._last - before:.0f} s" if sys.stdout.isatty() else ""
        say(
            f"{result.stage:<11}{'off' if result.off else 'cached' if result.cached else f'done{took}'}",
            *(f"  {n}" for n in result.notes),
        )


def _show(arguments: Namespace, value: Any, lines: list[str]) -> None:
    if arguments.json:
        print(json.dumps(value, default=asdict, indent=2))
    else:
        say(*lines)
