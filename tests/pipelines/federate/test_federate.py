"""The federate pipeline without a budget: the sample, the methods, faults at sites, and bad input."""

import json
import runpy
import signal

import numpy as np
import pytest
import torch
import transformers
from federate_helpers import NAME, SITES, global_state, same_models, small_site
from helpers import ROOT, Site, computed, stages_of, write_jsonl
from ruamel.yaml import YAML

import hushtune
from hushtune.base.files import hash_path
from hushtune.engine.workspace import Workspace
from hushtune.pipelines.federate.recipes.full.client import Contrasting
from hushtune.pipelines.federate.settings import METHODS, NOTICE

BILL = "The ward has the notes. On Friday the patient was sent a bill for the scan."


@pytest.fixture
def sample(built_once, tmp_path, monkeypatch):
    def build(folder):
        site = Site(hushtune.init(folder / "workspace", pipeline="federate"), folder / "vault")
        site.sh("dvc", "repro")
        site.commit()

    return built_once("federate", build).copy(tmp_path).enter(monkeypatch)


@pytest.fixture
def small(built_once, tmp_path, monkeypatch):
    return small_site(built_once).copy(tmp_path).enter(monkeypatch)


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


def test_each_model_loads_and_predicts_by_itself(sample, command, tmp_path, monkeypatch):
    models = (sample.root / "restricted/models").rename(tmp_path / "models")
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "none"))
    assert hushtune.predict(models / "clinic-topics", BILL) == hushtune.Predictions(["billing"], NOTICE)
    asking = ("predict", models / "clinic-answers", BILL)
    assert command(*asking, "--question", "What is the bill for?") == "scan\n"
    assert "needs a question" in command(*asking, status=2)
    assert "not a site's model" in command("predict", models, BILL, status=2)
    (summary,) = json.loads(command("predict", models / "clinic-summaries", BILL, "--json"))["outputs"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(models / "clinic-summaries")
    writer = transformers.AutoModelForSeq2SeqLM.from_pretrained(models / "clinic-summaries")
    written = writer.generate(torch.tensor([tokenizer(BILL).input_ids]))[0]
    assert tokenizer.decode(written, skip_special_tokens=True) == summary and " on " in summary


@pytest.mark.xdist_group("prefect")
def test_the_flow_is_all_cached_and_shows_no_figure(sample, prefect):
    sample.sh("python", "flows/federate.py")
    prefect.check_graph(stages_of())
    pages = prefect.query("artifacts", flow_runs={"id": {"any_": [prefect.last_flow_run()["id"]]}})
    assert [NOTICE in page["data"] and "%" not in page["data"] for page in pages] == [True]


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
    train, calls = Contrasting.train, []

    def faulty(self, *given):
        calls.append(self.name)
        is_due = self.name == "ward" and calls.count("ward") == 2
        return spoil(train(self, *given)) if is_due else train(self, *given)

    monkeypatch.setattr(Contrasting, "train", faulty)
    assert f"ward ({why})" in command("run")
    metrics = small.json("restricted/metrics.json")
    assert metrics["left_out"] == [{"stage": "contrast", "round": 2, "site": "ward", "why": why}]
    assert not metrics["restarted"]
    assert all(np.isfinite(model["encoder"]).all() for model in global_state(small).models.values())


def test_a_killed_run_resumes_to_the_same_models(small, monkeypatch, tmp_path):
    script = """
import os, hushtune
from hushtune.pipelines.federate.client import Contrasting
real, left = Contrasting.extras, iter(range(4, -1, -1))
Contrasting.extras = lambda self: real(self) if next(left) else os.kill(os.getpid(), 9)
hushtune.run()
"""
    whole = small.copy(tmp_path / "whole")
    small.sh("python", "-c", script, status=-signal.SIGKILL)
    extras, calls = Contrasting.extras, []
    monkeypatch.setattr(Contrasting, "extras", lambda self: calls.append(1) or extras(self))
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
        ("method=fedsgd", "no method"),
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
        ("data.probes=null", "needs data.probes"),
        ("model.name=distilbert/distilgpt2", "must be a BERT"),
        ("model.max_tokens=600", "allows 512"),
    ],
)
def test_bad_input_names_its_cause(small, command, change, cause):
    assert cause in (error := command("run", "--set", change, status=2)) and "patient" not in error


def test_the_sample_is_what_its_script_writes():
    for name, text in runpy.run_path(ROOT / "data/make_sample_sites.py")["files"]().items():
        assert (ROOT / "data" / name).read_text() == text


@pytest.mark.parametrize("privacy", [{}, {"epsilon": None}])
def test_real_data_goes_without_privacy_only_when_that_is_asked_for(small, command, privacy):
    small.set({"privacy": privacy})
    for arguments in (["run"], ["stage", "assign"]):
        assert "a number, or to none" in command(*arguments, status=3)
    small.set({"data.name": "sample-federate"})
    write_jsonl(small.root / "private/clinic-topics.jsonl", [{"text": BILL, "label": "billing"}], "a")
    assert "only the bundled sample" in command("run", status=3)
    assert not list(small.vault.rglob("*.snapshot"))


@pytest.mark.parametrize("field", ["text", "summary"])
def test_a_sites_texts_are_no_probes(small, command, field):
    rows = map(json.loads, (small.root / "private/ferry-summaries.jsonl").read_text().splitlines())
    write_jsonl(small.root / "probes.jsonl", [{"text": row[field]} for row in rows])
    assert "data.probes holds private" in command("approve", "--set", "data.probes=probes.jsonl", status=3)
