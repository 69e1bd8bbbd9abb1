"""The text sample with real local models, through DVC and Prefect."""

import json
import runpy

import pytest
from helpers import ROOT, Site, computed, stages_of
from ruamel.yaml import YAML

import hushtune
from hushtune.base.settings import list_keys
from hushtune.engine.workspace import Workspace
from hushtune.models import hub
from hushtune.models.replies import Sampling
from hushtune.pipelines.text.generators import LocalGenerator
from hushtune.pipelines.text.prompts import Prompt
from hushtune.pipelines.text.settings import Settings

SMALL = {"generate.batch": 8, "generate.max_tokens": 8, "votes.rounds": 2, "prompts.shown": 1}
SMALL |= {"texts.drop_strays": False, "prompts.vocabulary": 1000}


@pytest.fixture(scope="session")
def sample_site(built_once):
    def build(folder):
        site = Site(hushtune.init(folder / "workspace", pipeline="text"), folder / "vault")
        site.set(SMALL)
        site.sh("hushtune", "budget", "open", "sample-text", "--epsilon", "8", "--delta", "1e-5")
        site.sh("dvc", "remote", "add", "--default", "shared", folder / "remote")
        assert "does not list" not in site.sh("dvc", "repro")
        site.commit()
        site.sh("dvc", "push")

    return built_once("sample-text", build)


@pytest.fixture
def sample(sample_site, tmp_path, monkeypatch):
    return sample_site.copy(tmp_path).enter(monkeypatch)


def test_a_chat_model_and_an_encoder_decoder_both_write(sample):
    texts = list(map(json.loads, (sample.root / "out/texts.jsonl").read_text().splitlines()))
    assert len({text["text"] for text in texts}) == len(texts) >= 16 and len({t["label"] for t in texts}) == 4
    metrics = sample.json("out/metrics.json")
    assert (
        all(entry["texts"] >= 2 for entry in metrics["generators"].values()) and 0 < metrics["accuracy"] < 1
    )


def test_a_base_model_goes_on_with_a_list_and_stops_at_its_line():
    name = "distilbert/distilgpt2"
    prompt = Prompt("not this", '"The cat sat."\n"The dog sat."\n"The cat sat."\n"')
    (lines,) = LocalGenerator(name, hub.fetch(name, ROOT), None).lines([prompt], Sampling(20, 3, 0.1))
    assert len(lines) == 3 and all(line.startswith("The") and line.endswith("sat.") for line in lines)


def test_a_colleague_without_the_vault_changes_the_public_stages(sample, tmp_path):
    colleague = sample.clone(tmp_path / "clone", tmp_path / "no-vault")
    colleague.sh("dvc", "pull")
    printed = colleague.sh("hushtune", "run", "--until", "texts", "--set", "texts.last_batch=0")
    assert computed(printed) == ["texts"]
    assert (
        (sample.root / "out/texts.jsonl")
        .read_text()
        .startswith((colleague.root / "out/texts.jsonl").read_text())
    )


@pytest.mark.xdist_group("prefect")
def test_the_flow_is_all_cached_and_has_the_pipelines_graph(sample, prefect):
    sample.sh("python", "flows/text.py")
    prefect.check_graph(stages_of())
    assert sample.sh("git", "status", "--porcelain") == ""


def test_dvc_and_params_restate_the_pipeline(tmp_path):
    root = hushtune.init(tmp_path, pipeline="text")
    stated, keys = YAML(typ="safe").load(root / "dvc.yaml")["stages"], list_keys(Settings)
    variants = [
        Workspace.load(root, c).stages
        for c in ({}, {"federation.sites": {"a": {"file": "a"}}}, {"recipe": "wasp"})
    ]
    assert list(stated) == [stage.name for stage in stages_of(root).values()]
    for name, entry in stated.items():
        forms = [(variant, stage) for variant in variants for stage in variant if stage.name == name]
        reads = {"generators" if key.startswith("generators") else key for _, s in forms for key in s.reads}
        reads |= {"federation.sites"} if name in ("embed", "votes") else set()
        reads |= set() if name in ("ingest", "embed") else {"recipe"}
        assert {key for key in keys if {key, key.partition(".")[0]} & set(entry["params"])} == reads
        parents = [parent for variant, stage in forms for parent in variant.parents(stage)]
        deps = {dep for parent in parents for dep in (["out/embed"] if parent.switch else parent.products)}
        assert set(entry.get("deps", [])) - {"hushtune.lock"} == deps
    params = YAML(typ="safe").load(root / "params.yaml")
    shown = {
        f"{a}.{b}".rstrip(".")
        for a, inner in params.items()
        for b in (inner if isinstance(inner, dict) else [""])
    }
    assert set(keys) - shown == {"compute.devices", "compute.ray_private"}


def test_the_sample_is_what_its_script_writes():
    for name, text in runpy.run_path(ROOT / "data/make_sample_texts.py")["files"]().items():
        assert (ROOT / "data" / name).read_text() == text
