"""The flow, against a real Prefect server."""

import json

import pytest
from helpers import STAGES, SWITCHED_OFF, stages_of, votes, write_jsonl
from toy_helpers import RELEASES

from hushtune.base.formats import read_arrays

pytestmark = pytest.mark.xdist_group("prefect")

FLOW = ("python", "-m", "flows.toy")


def states(task_runs):
    return {name: run["state_name"] for name, run in task_runs.items() if name != "record_in_dvc"}


def test_the_flow_after_a_run_is_all_cached_and_has_the_pipelines_graph(finished, prefect):
    before = finished.releases(), finished.budget()
    finished.sh("python", "flows/preferences.py")
    runs = prefect.task_runs(prefect.last_flow_run(), len(stages_of()) + 1)
    assert states(runs) == dict.fromkeys(STAGES, "Cached") | dict.fromkeys(SWITCHED_OFF, "Off")
    assert (finished.releases(), finished.budget()) == before
    assert finished.sh("git", "status", "--porcelain") == ""

    name_of = {run["id"]: name for name, run in runs.items()}
    pages = prefect.query("artifacts", flow_runs={"id": {"any_": [prefect.last_flow_run()["id"]]}})
    pages = {page["key"]: page["data"] for page in pages}
    assert "| ε | 2 | 6 | 8 |" in pages["budget"] and "report.html" in pages["verdict"]
    assert "Chosen" in pages["example-pairs"] and "```" not in pages["example-pairs"] + pages["verdict"]

    edges = {
        name: {name_of[i["id"]] for i in runs[name]["task_inputs"].get("wait_for", [])}
        for name in states(runs)
    }
    assert edges == {stage.name: set(stage.after) for stage in stages_of().values()}


@pytest.mark.full
def test_the_flow_honours_an_approval_and_leaves_dvc_nothing_to_do(toy_in_dvc, prefect):
    toy_in_dvc.set({"privacy.epsilon": 1})
    assert "hushtune approve" in toy_in_dvc.sh(*FLOW, status=None)
    assert prefect.last_flow_run()["state_type"] == "FAILED"
    assert toy_in_dvc.budget()["epsilon_spent"] == 2

    toy_in_dvc.sh("hushtune", "approve")
    toy_in_dvc.sh(*FLOW)
    ran = states(prefect.task_runs(prefect.last_flow_run(), len(stages_of()) + 1))
    assert [ran[stage] for stage in ("measure", *RELEASES, "drafts")] == [
        "Cached",
        *["Completed"] * 3,
        "Cached",
    ]
    assert toy_in_dvc.budget()["epsilon_spent"] == pytest.approx(2.22, abs=0.02)
    pages = prefect.query("artifacts", flow_runs={"id": {"any_": [prefect.last_flow_run()["id"]]}})
    assert {page["type"] for page in pages} == {"markdown"}
    assert set(json.loads(toy_in_dvc.sh("dvc", "status", "--json"))) == {"ingest"}
    assert toy_in_dvc.sh("dvc", "repro").count("Running stage") == 1


@pytest.mark.full
def test_a_deployed_run_on_a_grown_file_spends_nothing(toy_in_dvc, prefect, monkeypatch):
    before = toy_in_dvc.releases(), toy_in_dvc.budget()
    write_jsonl(toy_in_dvc.private, votes(10, seed=1), "a")
    worker = ["prefect", "worker", "start", "--pool", "hushtune", "--type", "process"]
    worker += ["--install-policy", "never", "--run-once"]
    toy_in_dvc.sh(*worker)
    toy_in_dvc.sh("prefect", "--no-prompt", "deploy", "--all")
    toy_in_dvc.sh("prefect", "deployment", "run", "toy/weekly")
    log = toy_in_dvc.sh(*worker)
    flow_run = prefect.last_flow_run()
    assert flow_run["state_type"] == "COMPLETED" and flow_run["parameters"] == {"workspace": "."}, log
    assert "refresh" not in log
    assert (toy_in_dvc.releases(), toy_in_dvc.budget()) == before


@pytest.mark.full
def test_a_schedule_learns_from_new_people_and_the_total_stays(toy_in_dvc, prefect):
    toy_in_dvc.sh("hushtune", "approve", "--standing", "--every", "0")
    worker = ["prefect", "worker", "start", "--pool", "hushtune", "--type", "process"]
    worker += ["--install-policy", "never", "--run-once"]
    toy_in_dvc.sh(*worker)
    toy_in_dvc.sh("prefect", "--no-prompt", "deploy", "--all")
    rewards = [read_arrays(toy_in_dvc.root / "out/releases/mean.safetensors")["sums"].tobytes()]
    for seed in (1, 2, 3):
        write_jsonl(toy_in_dvc.private, votes(400, seed), "a")
        toy_in_dvc.sh("prefect", "deployment", "run", "toy/weekly")
        log = toy_in_dvc.sh(*worker)
        assert prefect.last_flow_run()["state_type"] == "COMPLETED", log
        rewards.append(read_arrays(toy_in_dvc.root / "out/releases/mean.safetensors")["sums"].tobytes())
    budget = toy_in_dvc.budget()
    # One of the charges is for the noisy check of the ids.
    assert (len(set(rewards)), len(budget["charges"])) == (4, 5)
    assert budget["epsilon_spent"] == pytest.approx(2.084, abs=0.001)
    pages = prefect.query("artifacts", flow_runs={"id": {"any_": [prefect.last_flow_run()["id"]]}})
    assert "| 4 |" in {page["key"]: page["data"] for page in pages}["batches"]
