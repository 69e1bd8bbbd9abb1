"""The text sample with local generators: tiny ones in process, and the real ones through DVC and Prefect."""

import json
import runpy
import shutil

import pytest
from helpers import ROOT, Site, computed, stages_of
from ruamel.yaml import YAML
from text_helpers import written

import hushtune
from hushtune.base.settings import get_default, get_setting, is_stated, list_keys
from hushtune.engine import templates
from hushtune.engine.workspace import Workspace
from hushtune.models import hub
from hushtune.models.replies import Sampling
from hushtune.pipelines.text.generators import LocalGenerator
from hushtune.pipelines.text.pipeline import PIPELINE
from hushtune.pipelines.text.prompts import Prompt
from hushtune.pipelines.text.quality import measure_accuracy
from hushtune.pipelines.text.settings import Settings

SMALL = {"generate.batch": 24, "generate.max_tokens": 16, "votes.rounds": 2, "prompts.shown": 1}
SMALL |= {"texts.drop_strays": False, "prompts.vocabulary": 3000}
TEMPLATE = templates.list_data_templates(PIPELINE)["params.yaml"]


@pytest.fixture
def tiny_sample(new_texts, tiny_models, tmp_path, monkeypatch):
    """A new workspace on its own sample, with the tiny models."""
    site = new_texts.copy(tmp_path).enter(monkeypatch)
    shutil.copy(TEMPLATE, site.root / "params.yaml")
    site.set({"embed.model": tiny_models.embedder, "generators": [tiny_models.chat]})
    site.set(SMALL | {"generate.batch": 8, "generate.max_tokens": 6})
    hushtune.open_budget("sample-text", epsilon=8, delta=1e-5)
    return site


def check_accuracy(site):
    """Return the report's metrics, after checking that its accuracy is that of the texts given out."""
    metrics = site.json("out/metrics.json")
    test = [json.loads(line) for line in (ROOT / "data/sample_texts_test.jsonl").read_text().splitlines()]
    assert metrics["accuracy"] == measure_accuracy(written(site), test, ["text"])
    return metrics


def test_the_samples_centroids_tell_its_labels_and_serve_without_the_vault(tiny_sample, command):
    command("run")
    metrics, texts = check_accuracy(tiny_sample), written(tiny_sample)
    # Chance is 0.25.
    assert metrics["centroid_accuracy"] > 0.6 and metrics["votes_are_clear"]
    assert len({text["text"] for text in texts}) == len(texts) == 24
    assert [label["texts"] for label in metrics["labels"].values()] == [6] * 4

    shutil.rmtree(tiny_sample.vault)
    assert computed(command("run", "--until", "texts", "--set", "texts.last_batch=0")) == ["texts"]
    assert written(tiny_sample) == texts[:16]


def test_wasp_writes_with_a_local_generator(tiny_sample, command):
    command("run", "--set", "recipe=wasp")
    metrics = check_accuracy(tiny_sample)
    assert metrics["votes_are_clear"] and [batch["texts"] for batch in metrics["batches"]] == [8] * 3


@pytest.fixture(scope="session")
def sample_site(built_once):
    def build(folder):
        site = Site(hushtune.init(folder / "workspace", pipeline="text"), folder / "vault")
        site.set(SMALL)
        with site.entered():
            hushtune.open_budget("sample-text", epsilon=8, delta=1e-5)
        assert "does not list" not in site.sh("dvc", "repro")
        site.publish(folder / "remote")

    return built_once("sample-text", build)


@pytest.fixture
def sample(sample_site, tmp_path, monkeypatch):
    """The sample after a real `dvc repro` with the real models."""
    return sample_site.copy(tmp_path).enter(monkeypatch)


@pytest.mark.full
def test_a_chat_model_and_an_encoder_decoder_write_texts_that_teach_the_labels(sample):
    metrics, texts = check_accuracy(sample), written(sample)
    assert len({text["text"] for text in texts}) == len(texts) >= 48
    assert len({text["label"] for text in texts}) == 4
    assert all(entry["texts"] >= 6 for entry in metrics["generators"].values())
    # With the default selection these small generators reach 0.6 to 0.7. Chance is 0.25.
    hushtune.run(overrides={"texts.drop_strays": True})
    metrics = check_accuracy(sample)
    assert metrics["accuracy"] > 0.45 and metrics["centroid_accuracy"] > 0.85


@pytest.mark.full
def test_a_base_model_goes_on_with_a_list_and_stops_at_its_line():
    name = "distilbert/distilgpt2"
    prompt = Prompt("not this", '"The cat sat."\n"The dog sat."\n"The cat sat."\n"')
    (lines,) = LocalGenerator(name, hub.fetch(name, ROOT), None).write_lines([prompt], Sampling(20, 3, 0.1))
    assert len(lines) == 3 and all(line.startswith("The") and line.endswith("sat.") for line in lines)


@pytest.mark.full
def test_a_colleague_without_the_vault_changes_the_public_stages(sample, tmp_path):
    colleague = sample.clone(tmp_path / "clone", tmp_path / "no-vault")
    colleague.sh("dvc", "pull")
    printed = colleague.sh("hushtune", "run", "--until", "texts", "--set", "texts.last_batch=0")
    assert computed(printed) == ["texts"]
    fewer = written(colleague)
    assert fewer and written(sample)[: len(fewer)] == fewer


@pytest.mark.full
@pytest.mark.xdist_group("prefect")
def test_the_flow_is_all_cached_and_has_the_pipelines_graph(sample, prefect):
    sample.sh("python", "flows/text.py")
    prefect.check_graph(stages_of())
    assert sample.sh("git", "status", "--porcelain") == ""


def test_dvc_reruns_a_stage_for_what_either_recipe_reads(new_texts):
    stated = YAML(typ="safe").load(new_texts.root / "dvc.yaml")["stages"]
    release = ["out/releases/votes.safetensors", "out/releases/votes.json"]
    assert {name: set(entry.get("deps", [])) for name, entry in stated.items()} == {
        "ingest": set(),
        "embed": {"out/receipts/ingest.json"},
        "votes": {"out/receipts/ingest.json", "out/embed"},
        "texts": set(release),
        "report": {*release, "out/texts.jsonl", "out/texts.parquet", "hushtune.lock"},
    }

    def watching(key):
        return [name for name, entry in stated.items() if {key, key.partition(".")[0]} & set(entry["params"])]

    expected = {
        "data.private": ["ingest"],
        "data.public_test": ["report"],
        "embed.model": ["embed", "votes", "texts", "report"],
        "federation.sites": ["ingest", "embed", "votes"],
        "generators": ["votes", "texts", "report"],
        "recipe": ["votes", "texts", "report"],
        "privacy.epsilon": ["votes"],
        "votes.top": ["votes"],
        "prompts.kind": ["votes", "texts"],
        "prompts.words": ["texts"],
        "seed": ["texts"],
        "compute.requests": [],
    }
    assert {key: watching(key) for key in expected} == expected


def test_each_recipe_describes_its_own_release(new_texts):
    centroids, wasp = (stages_of(new_texts.root, {"recipe": name})["votes"] for name in ("centroids", "wasp"))
    assert "vote" not in centroids.about and "votes" in wasp.about


def test_a_new_workspace_states_every_setting_and_departs_from_few_defaults(tiny_sample):
    shutil.copy(TEMPLATE, tiny_sample.root / "params.yaml")
    params, settings = YAML(typ="safe").load(TEMPLATE), Workspace.load(".").settings
    stated = [key for key in list_keys(Settings) if is_stated(params, key)]
    assert set(list_keys(Settings)) - set(stated) == {"compute.devices", "compute.ray_private"}
    required = {"pipeline", "data.name", "data.private", "privacy.epsilon", "generators"}
    of_the_sample = {"data.about", "data.labels", "data.public_test"}
    for_speed = {"generate.batch", "generate.max_tokens", "prompts.shown", "prompts.per_label"}
    departing = {key for key in stated if get_setting(params, key) != get_default(settings, key)}
    assert departing == required | of_the_sample | for_speed | {"embed.prompt"}


def test_the_sample_is_what_its_script_writes():
    for name, text in runpy.run_path(ROOT / "data/make_sample_texts.py")["files"]().items():
        assert (ROOT / "data" / name).read_text() == text
