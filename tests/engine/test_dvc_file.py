"""What `dvc.yaml` tells DVC, stated literally, so that the test cannot share a fault with the generator."""

import shutil

import pytest
from ruamel.yaml import YAML

from hushtune.engine import dvc_file, templates
from hushtune.engine.pipeline import PIPELINES, load_pipeline
from hushtune.engine.workspace import Workspace

# For each stage in order: the stages whose outputs it depends on, and any other files.
DEPENDENCIES = {
    "preferences": {
        "ingest": "",
        "embed": "ingest",
        "pca": "embed",
        "cluster": "embed pca",
        "reward": "embed pca cluster",
        "embed_prompts": "ingest",
        "topics": "embed_prompts pca",
        "finetune": "ingest",
        "prompts": "topics ${data.prompts}",
        "candidates": "prompts ${data.prompts}",
        "pairs": "pca reward candidates",
        "align": "pca reward candidates pairs hushtune.lock",
        "control": "candidates hushtune.lock",
        "judge": "prompts align control finetune ${data.prompts}",
        "report": "pca cluster reward topics finetune candidates pairs align control judge hushtune.lock",
    },
    "tables": {
        "ingest": "",
        "schema": "ingest",
        "marginals": "ingest schema",
        "fit": "marginals",
        "rows": "fit",
        "report": "schema marginals rows hushtune.lock",
    },
    "text": {
        "ingest": "",
        "embed": "ingest",
        "votes": "ingest embed",
        "texts": "votes",
        "report": "votes texts hushtune.lock",
    },
    "datastore": {
        "ingest": "",
        "train": "ingest",
        "encode": "train",
        "index": "encode",
        "tune": "index",
        "report": "tune",
    },
    "federate": {"ingest": "", "assign": "ingest", "contrast": "ingest assign", "report": "assign contrast"},
}
ALWAYS_CALLED = {
    "preferences": {"ingest"},
    "tables": {"ingest", "rows"},
    "text": {"ingest"},
    "datastore": {"ingest", "train", "encode", "index", "tune", "report"},
    "federate": {"ingest", "assign", "contrast", "report"},
}


def write_new_workspace(folder, name):
    """Copy a pipeline's settings and sample into the folder, and return what its dvc.yaml would hold."""
    for file, source in templates.list_data_templates(load_pipeline(name)).items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / file)
    return YAML(typ="safe").load(dvc_file.render_dvc_yaml(Workspace.load(folder)))


def persisted(*paths):
    return [{path: {"persist": True}} for path in paths]


def test_each_kind_of_stage_is_stated_in_full(tmp_path):
    document = write_new_workspace(tmp_path, "toy")
    stages = document["stages"]
    assert document["metrics"] == ["out/summary.json"]
    # The private file is no dependency, or else dvc.lock would publish its hash and size.
    assert stages["ingest"] == {
        "desc": "Private: snapshot the file into the vault.",
        "cmd": "hushtune stage ingest",
        "always_changed": True,
        "params": [
            "data.name",
            "data.private",
            "data.user_column",
            "data.fields",
            "data.record_column",
            "privacy.unit",
        ],
        "outs": persisted("out/receipts/ingest.json"),
    }
    assert stages["count"] == {
        "desc": "Release: the number of units.",
        "cmd": "hushtune stage count",
        "deps": [
            "out/receipts/measure.json",
            "out/releases/histogram.safetensors",
            "out/releases/histogram.json",
        ],
        "params": ["privacy"],
        "outs": persisted(
            "out/releases/count.safetensors", "out/releases/count.json", "out/receipts/count.json"
        ),
    }
    assert stages["drafts"] == {
        "desc": "Public: a draft for each public prompt.",
        "cmd": "hushtune stage drafts",
        "deps": ["${data.prompts}"],
        "params": ["seed", "data.prompts"],
        "outs": persisted("out/drafts.json", "out/receipts/drafts.json"),
    }
    # A stage that can be off has one folder, which DVC finds either way.
    assert (stages["longest"]["params"], stages["longest"]["outs"]) == (
        ["privacy", "longest"],
        persisted("out/longest"),
    )
    assert stages["report"]["deps"][-3:] == ["out/longest", "out/scores.json", "hushtune.lock"]


@pytest.mark.parametrize("name", PIPELINES)
def test_each_pipelines_graph(tmp_path, name):
    stages = write_new_workspace(tmp_path, name)["stages"]
    writers = {path: stage for stage, entry in stages.items() for out in entry["outs"] for path in out}
    assert list(stages) == list(DEPENDENCIES[name])
    for stage, entry in stages.items():
        assert entry["cmd"] == f"hushtune stage {stage}"
        assert {writers.get(path, path) for path in entry.get("deps", ())} == set(
            DEPENDENCIES[name][stage].split()
        )
        assert all(options == {"persist": True} for out in entry["outs"] for options in out.values())
    assert {stage for stage, entry in stages.items() if entry.get("always_changed")} == ALWAYS_CALLED[name]


@pytest.mark.parametrize("name", PIPELINES)
def test_dvc_watches_all_that_any_recipe_reads_and_keeps_all_that_it_writes(tmp_path, name):
    def is_within(inner, outers, separator):
        return any(f"{inner}{separator}".startswith(f"{outer}{separator}") for outer in outers)

    stated = write_new_workspace(tmp_path, name)["stages"]
    for changes in ({}, *load_pipeline(name).variants):
        for stage in Workspace.load(tmp_path, changes).stages:
            entry = stated[stage.name]
            outs = [path for out in entry["outs"] for path in out]
            assert [key for key in stage.reads if not is_within(key, entry["params"], ".")] == []
            assert [path for path in (*stage.outputs, stage.receipt) if not is_within(path, outs, "/")] == []


@pytest.mark.parametrize(
    ("name", "stage", "selector", "unread"),
    [
        ("preferences", "embed", "reward.recipe", "privacy"),
        ("preferences", "pca", "data.rater_column", "tuned"),
        ("preferences", "pca", "cluster.count", "seed"),
        ("preferences", "topics", "topics", "reward"),
        ("preferences", "candidates", "candidates", "privacy"),
        ("tables", "ingest", "marginals.method", "privacy.epsilon"),
        ("text", "votes", "recipe", "texts"),
        ("text", "embed", "federation.sites", "privacy"),
    ],
)
def test_dvc_watches_a_setting_that_selects_a_stage_and_not_one_that_it_never_reads(
    tmp_path, name, stage, selector, unread
):
    params = write_new_workspace(tmp_path, name)["stages"][stage]["params"]
    assert selector in params
    assert not [key for key in params if f"{key}.".startswith(f"{unread}.") or unread.startswith(f"{key}.")]
