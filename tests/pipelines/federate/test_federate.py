"""The federate pipeline without a budget: the sample, the methods, faults at sites, and bad input."""

import json
import runpy
import signal

import numpy as np
import pytest
import torch
import transformers
from federate_helpers import NAME, SITES, global_state, same_models
from helpers import ROOT, Site, computed, stages_of, write_jsonl
from ruamel.yaml import YAML

import hushtune
from hushtune.base.files import hash_path
from hushtune.base.settings import get_default, get_setting, is_stated, list_keys
from hushtune.engine import templates
from hushtune.engine.workspace import Workspace
from hushtune.pipelines.federate.pipeline import PIPELINE
from hushtune.pipelines.federate.recipes.full.client import TaskClient
from hushtune.pipelines.federate.settings import METHODS, NOTICE, Settings

BILL = "The ward has the notes. On Friday the patient was sent a bill for the scan."


def summarise_with_transformers(folder):
    """Return a saved model's summary of BILL, without any of hushtune's code."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    writer = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    written = writer.generate(torch.tensor([tokenizer(BILL).input_ids]))[0]
    return tokenizer.decode(written, skip_special_tokens=True)


@pytest.fixture
def sample(built_once, tmp_path, monkeypatch):
    """The sample after a real `dvc repro` with the real backbone."""

    def build(folder):
        site = Site(hushtune.init(folder / "workspace", pipeline="federate"), folder / "vault")
        site.sh("dvc", "repro")
        site.commit()

    return built_once("federate", build).copy(tmp_path).enter(monkeypatch)


@pytest.mark.full
def test_the_sample_learns_groups_by_domain_and_stays_out_of_dvc(sample, command):
    metrics = sample.json("restricted/metrics.json")
    assert all(site["interval"][1] >= site["value"] > 0.45 for site in metrics["sites"].values())
    for name, shares in metrics["groups"]["assign"].items():
        assert {o for o, share in shares.items() if share > 0.5} == {o for o in shares if o[:5] == name[:5]}
    assert metrics["bytes_sent"]["from_sites"] > 6 * 10 * 1_500_000
    for name in ("metrics.json", "report.html", "models/ferry-topics/README.md"):
        assert NOTICE.partition("'")[0] in (sample.root / "restricted" / name).read_text()
    shared = [f for top in ("out", ".dvc/cache") for f in (sample.root / top).rglob("*") if f.is_file()]
    assert shared and max(file.stat().st_size for file in shared) < 500
    assert "restricted" not in sample.sh("git", "ls-files") + (sample.root / "dvc.lock").read_text()
    assert computed(printed := command("run")) == [] and NOTICE in printed and NOTICE in command("plan")


@pytest.mark.full
def test_each_model_loads_and_predicts_by_itself(sample, command, tmp_path, monkeypatch):
    models = (sample.root / "restricted/models").rename(tmp_path / "models")
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "none"))
    assert hushtune.predict(models / "clinic-topics", BILL) == hushtune.Predictions(["billing"], NOTICE)
    asking = ("predict", models / "clinic-answers", BILL)
    assert command(*asking, "--question", "What is the bill for?") == "scan\n"
    assert "needs a question" in command(*asking, status=2)
    assert "not a site's model" in command("predict", models, BILL, status=2)
    (summary,) = json.loads(command("predict", models / "clinic-summaries", BILL, "--json"))["outputs"]
    assert summary == summarise_with_transformers(models / "clinic-summaries") and " on " in summary


@pytest.mark.full
@pytest.mark.xdist_group("prefect")
def test_the_flow_is_all_cached_and_shows_no_figure(sample, prefect):
    sample.sh("python", "flows/federate.py")
    prefect.check_graph(stages_of())
    pages = prefect.query("artifacts", flow_runs={"id": {"any_": [prefect.last_flow_run()["id"]]}})
    assert [NOTICE in page["data"] and "%" not in page["data"] for page in pages] == [True]


def test_without_a_budget_the_models_are_restricted_and_predict_by_themselves(
    small, command, tmp_path, monkeypatch
):
    assert NOTICE in command("run") and NOTICE in command("plan")
    for name in ("metrics.json", "report.html", "models/desk/README.md"):
        assert NOTICE.partition("'")[0] in (small.root / "restricted" / name).read_text()
    assert max(file.stat().st_size for file in (small.root / "out").rglob("*") if file.is_file()) < 500
    scores = small.json("restricted/metrics.json")["sites"]
    # The desk has a public test, and the others hold out about a tenth of their 160 rows.
    assert scores["desk"]["test_rows"] == 40 and 4 < scores["ward"]["test_rows"] < 40
    (page,) = PIPELINE.highlights("report", Workspace.load(".").settings, small.root).values()
    assert NOTICE in page and "%" not in page

    models = (small.root / "restricted/models").rename(tmp_path / "models")
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "none"))
    predicted = hushtune.predict(models / "desk", BILL)
    assert predicted.outputs[0] in SITES["desk"]["labels"] and predicted.notice == NOTICE
    (answer,) = hushtune.predict(models / "ward", BILL, question="What for?").outputs
    assert answer and answer in BILL
    (summary,) = json.loads(command("predict", models / "quay", BILL, "--json"))["outputs"]
    assert summary == summarise_with_transformers(models / "quay")
    (models / "quay/model.safetensors").unlink()
    for folder, question in (("ward", None), ("desk", "Why?"), (".", None), ("quay", None)):
        with pytest.raises(hushtune.BadInput):
            hushtune.predict(models / folder, BILL, question=question)


def test_a_site_learns_its_task(small):
    desk = {"desk": SITES["desk"]}
    small.set({"federation.sites": desk, "method": "isolated", "assign.rounds": 0, "train.batch": 8})
    small.set({"contrast.rounds": 2, "contrast.steps": 40, "train.learning_rate": 0.005})
    hushtune.run()
    # Chance is a third.
    assert small.json("restricted/metrics.json")["sites"]["desk"]["value"] > 0.7


def test_a_new_workspace_states_every_setting_and_departs_from_few_defaults():
    params = YAML(typ="safe").load(templates.list_data_templates(PIPELINE)["params.yaml"])
    settings = Settings.model_validate(params)
    stated = [key for key in list_keys(Settings) if is_stated(params, key)]
    unread = {"data.public_test", "compute.devices", "compute.requests", "compute.ray_private"}
    assert set(list_keys(Settings)) - set(stated) == unread
    required = {"pipeline", "data.name", "data.private", "federation.sites"}
    of_the_sample = {"data.probes", "privacy.sampling_rate", "assign.clusters", "contrast.neighbours"}
    for_speed = {"model.max_tokens", "model.max_output", "train.learning_rate"}
    for_speed |= {"assign.rounds", "assign.steps", "contrast.rounds", "contrast.steps"}
    departing = {key for key in stated if get_setting(params, key) != get_default(settings, key)}
    assert departing == required | of_the_sample | for_speed


def test_each_recipe_describes_its_own_stages(small):
    choices = ({}, {"privacy.epsilon": 1}, {"privacy.epsilon": 1, "recipe": "full"})
    for name in ("assign", "contrast"):
        assert len({stages_of(".", changes)[name].about for changes in choices}) == len(choices)


@pytest.mark.parametrize("epsilon", [None, 1])
def test_dvc_lists_all_that_each_stage_reads_and_writes(small, epsilon):
    stated = YAML(typ="safe").load(small.root / "dvc.yaml")["stages"]
    stages = Workspace.load(".", {"privacy.epsilon": epsilon}).stages
    for stage, (name, entry) in zip(stages, stated.items(), strict=True):
        assert name == stage.name and {key.partition(".")[0] for key in stage.reads} <= set(entry["params"])
        assert all(file.startswith(tuple(entry["outs"][0])) for file in (stage.receipt, *stage.outputs))


def test_a_change_reruns_only_what_reads_it_and_out_ignores_the_data(small, command):
    command("run")
    before = hash_path(small.root / "out")
    assert computed(command("run", "--set", "model.beams=1")) == ["report"]
    assert computed(command("run", "--set", "method=no-contrast")) == ["contrast", "report"]
    write_jsonl(small.root / "private/clinic-topics.jsonl", [{"text": "Zxqv", "label": "billing"}], "a")
    assert len(computed(command("run"))) == 4 and hash_path(small.root / "out") == before
    assert "161 rows of site desk" in command("check", "private/clinic-topics.jsonl")
    assert "are for preferences" in command("check", "private/clinic-topics.jsonl", "--user-column", "who")
    assert "no site's file" in command("check", "data/sample_prompts.jsonl", status=2)
    command("vault", "purge", NAME)
    assert [path.name for path in small.vault.glob("unprotected/*/*/*")] == ["lock"]


def test_the_methods_share_as_they_say_at_equal_steps(small, monkeypatch):
    from hushtune.pipelines.federate.recipes.full.learner import Learner

    twin = {"file": "ferry-topics.jsonl", "task": "classify"}
    small.set({"federation.sites": SITES | {"twin": twin}, "assign.rounds": 1, "contrast.rounds": 2})
    step, steps, found = Learner.step, [], {}
    monkeypatch.setattr(Learner, "step", lambda *given: (steps.append(1), step(*given)))
    for method in METHODS:
        steps.clear()
        hushtune.run(until="contrast", overrides={"method": method})
        found[method] = {
            site: model["encoder"].tobytes() for site, model in global_state(small).models.items()
        }
        # A warm-up that the last method left is not run again.
        assert len(steps) in (4 * 4, 4 * 6)
    assert len(set(found["fedavg"].values())) == len(set(found["fedprox"].values())) == 1
    assert len(set(found["isolated"].values())) == 4 and len(set(found["fedavg-tasks"].values())) == 3
    assert found["fedavg-tasks"]["ward"] == found["isolated"]["ward"]
    assert len({b"".join(models.values()) for models in found.values()}) == len(METHODS)


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda reply: reply | {"encoder": reply["encoder"] * np.float32("nan")}, "NaN, or huge numbers"),
        (lambda reply: reply | {"views": reply["views"][1:]}, "a wrong shape"),
        (lambda reply: 1 / 0, "no answer"),
    ],
)
def test_a_faulty_site_is_left_out_of_that_round_by_name(small, command, monkeypatch, spoil, why):
    train, calls = TaskClient.train, []

    def faulty(self, *given):
        calls.append(self.name)
        is_due = self.name == "ward" and calls.count("ward") == 2
        return spoil(train(self, *given)) if is_due else train(self, *given)

    monkeypatch.setattr(TaskClient, "train", faulty)
    assert f"ward ({why})" in command("run")
    metrics = small.json("restricted/metrics.json")
    assert metrics["left_out"] == [{"stage": "contrast", "round": 2, "site": "ward", "why": why}]
    assert not metrics["restarted"]
    assert all(np.isfinite(model["encoder"]).all() for model in global_state(small).models.values())


def kill_in_the_second_round(site, monkeypatch):
    script = """
import os, hushtune
from hushtune.pipelines.federate.recipes.full.client import TaskClient
real, left = TaskClient.build_extra_arrays, iter(range(4, -1, -1))
TaskClient.build_extra_arrays = lambda self: real(self) if next(left) else os.kill(os.getpid(), 9)
hushtune.run()
"""
    site.sh("python", "-c", script, status=-signal.SIGKILL)


def interrupt_in_the_second_round(site, monkeypatch):
    real, calls = TaskClient.build_extra_arrays, []

    def interrupted(self):
        calls.append(self.name)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return real(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TaskClient, "build_extra_arrays", interrupted)
        hushtune.run()


@pytest.mark.parametrize(
    "stop", [interrupt_in_the_second_round, pytest.param(kill_in_the_second_round, marks=pytest.mark.full)]
)
def test_a_stopped_run_resumes_to_the_same_models(small, monkeypatch, tmp_path, stop):
    whole = small.copy(tmp_path / "whole")
    stop(small, monkeypatch)
    extras, calls = TaskClient.build_extra_arrays, []
    monkeypatch.setattr(TaskClient, "build_extra_arrays", lambda self: calls.append(1) or extras(self))
    hushtune.run(until="contrast")
    assert len(calls) == 2 * len(SITES)
    whole.enter(monkeypatch)
    hushtune.run(until="contrast")
    assert same_models(global_state(small), global_state(whole))


def test_data_with_a_budget_is_refused_by_name_and_by_text(small, command):
    topics = write_jsonl(
        small.root / "private/clinic-topics.jsonl", [{"text": BILL, "label": "billing"}], "a"
    )
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5, unit="record")
    assert "has a privacy budget" in command("run", status=3) and hushtune.plan().refusal
    hushtune.approve(overrides={"privacy.epsilon": 1})
    small.set({"data.name": "other"})
    assert "approve --inputs" in (error := command("run", status=3)) and NAME not in error
    assert f"holds text of {NAME}" in command("check", topics)
    write_jsonl(topics, [{"text": "", "label": "billing"}], "a")
    assert command("run", status=3) == error
    assert not list(small.vault.glob("unprotected/*/*/sites/*/*.snapshot"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("method=fedsgd", "fedsgd"),
        ("federation.sites.desk.task=translate", "'classify'"),
        ("federation.sites.desk.lables=[a,b]", "lables"),
        ("federation.sites.desk.labels=[a,a]", "two labels"),
        ("federation.sites.desk.budget=own", "privacy.epsilon"),
        ("federation.sites.desk.public_test=private/clinic-topics.jsonl", "is the private file"),
        ("federation.sites.ward.file=clinic-topics.jsonl", "share a file"),
        ("federation.sites.ward.file=ferry-topics.jsonl", "no column 'answers'"),
        ("federation.sites.ward.file=nowhere", "no such file"),
        ("federation.sites.ward.columns={answer: question}", "not a part of its text"),
        ("data.probes=private/clinic-topics.jsonl", "private file"),
        ("data.probes=null", "data.probes"),
        ("model.max_tokens=600", "model.max_tokens"),
    ],
)
def test_bad_input_names_its_cause(small, command, change, cause):
    assert cause in (error := command("run", "--set", change, status=2)) and "patient" not in error


def test_a_model_that_is_no_bert_is_refused(small, command, tiny_models):
    assert "model.name" in command("run", "--set", f"model.name={tiny_models.chat}", status=2)


def test_the_sample_is_what_its_script_writes():
    for name, text in runpy.run_path(ROOT / "data/make_sample_sites.py")["files"]().items():
        assert (ROOT / "data" / name).read_text() == text


@pytest.mark.parametrize("privacy", [{}, {"epsilon": None}])
def test_real_data_goes_without_privacy_only_when_that_is_asked_for(small, command, privacy):
    small.set({"privacy": privacy})
    for arguments in (["run"], ["stage", "assign"]):
        assert "privacy.epsilon" in command(*arguments, status=3)
    small.set({"data.name": "sample-federate"})
    write_jsonl(small.root / "private/clinic-topics.jsonl", [{"text": BILL, "label": "billing"}], "a")
    assert "only the bundled sample" in command("run", status=3)
    assert not list(small.vault.rglob("*.snapshot"))


@pytest.mark.parametrize("field", ["text", "summary"])
def test_a_sites_texts_are_no_probes(small, command, field):
    rows = map(json.loads, (small.root / "private/ferry-summaries.jsonl").read_text().splitlines())
    write_jsonl(small.root / "probes.jsonl", [{"text": row[field]} for row in rows])
    assert "[public-input] data.probes" in command("approve", "--set", "data.probes=probes.jsonl", status=3)
