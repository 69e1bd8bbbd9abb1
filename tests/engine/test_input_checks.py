"""A command runs each input check once."""

import runpy

import pytest
from helpers import ROOT, spent, write_jsonl

from hushtune.base.errors import BadInput
from hushtune.engine import private_stage
from hushtune.engine.checks import InputCheck
from hushtune.engine.samples import is_as_bundled
from hushtune.engine.stage import Stage
from hushtune.engine.templates import template_folder
from hushtune.engine.workspace import Workspace


def stages_with(check):
    return [Stage(name, "", checks=(InputCheck(check),)) for name in ("first", "second")]


def test_a_check_that_passed_is_remembered_for_one_command_only():
    workspace, calls = Workspace.load(ROOT), []
    stages = stages_with(lambda settings, root: calls.append(root))
    for commands in (1, 2):
        command = workspace.for_one_command()
        command.check_inputs(stages)
        command.check_inputs(stages[1:])
        assert len(calls) == commands
    workspace.check_inputs(stages)
    workspace.check_inputs(stages)
    assert len(calls) == 4


def test_an_input_that_breaks_during_a_private_stage_is_found_before_the_charge(toy, command, monkeypatch):
    run = private_stage.run

    def run_and_lose_the_prompts(plan, stage):
        result = run(plan, stage)
        (toy.root / "data/prompts.jsonl").unlink(missing_ok=True)
        return result

    monkeypatch.setattr(private_stage, "run", run_and_lose_the_prompts)
    assert "prompts.jsonl" in command("run", "--spend", status=2) and spent() == 0


def test_a_check_that_failed_fails_again():
    def refuse(settings, root):
        raise BadInput("no")

    command = Workspace.load(ROOT).for_one_command()
    for stage in stages_with(refuse):
        with pytest.raises(BadInput):
            command.check_inputs([stage])


def test_the_sample_prompts_of_an_earlier_release_still_count_as_bundled(tmp_path):
    goals = runpy.run_path(ROOT / "data/make_sample.py")["PUBLIC_GOALS"]
    asked = (
        "I have decided to {}. What should I do first?",
        "I would like to {}, but I am nervous. Can you help?",
    )
    rows = [{"prompt": question.format(goal)} for goal in goals for question in asked]
    for count, is_bundled in (60, True), (59, False):
        assert is_as_bundled(write_jsonl(tmp_path / "sample_prompts.jsonl", rows[:count])) == is_bundled
    assert is_as_bundled(template_folder() / "data/sample_prompts.jsonl")
