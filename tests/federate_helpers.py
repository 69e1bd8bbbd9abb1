"""Federate workspaces with three of the sample's sites, and the real backbone."""

import shutil

from helpers import Site

import hushtune
from hushtune.base.formats import read_arrays
from hushtune.pipelines.federate.recipes.full.rounds import GlobalState

NAME = "alliance"
SITES = {
    "desk": {
        "file": "clinic-topics.jsonl",
        "task": "classify",
        "labels": ["appointments", "billing", "prescriptions"],
        "public_test": "data/sample_sites/clinic-topics-test.jsonl",
    },
    "ward": {"file": "clinic-answers.jsonl", "task": "answer"},
    "quay": {"file": "ferry-summaries.jsonl", "task": "summarise"},
}
SMALL = {
    "data.name": NAME,
    "data.private": "private",
    "privacy.epsilon": "none",
    "federation.sites": SITES,
    "model.max_output": 12,
    "model.beams": 2,
    "train.batch": 4,
    "assign": {"rounds": 2, "steps": 2, "clusters": 2},
    "contrast": {"rounds": 3, "steps": 2, "probes": 8},
}
PRIVATE = {
    "recipe": "full",
    "privacy.epsilon": 2,
    "privacy.sampling_rate": 0.02,
    "assign.rounds": 1,
    "assign.steps": 1,
    "contrast.rounds": 2,
    "contrast.steps": 1,
}


def small_site(built_once):
    def build(folder):
        site = Site(hushtune.init(folder / "workspace", pipeline="federate"), folder / "vault")
        shutil.copytree(site.root / "data/sample_sites", site.root / "private")
        site.set(SMALL)

    return built_once("federate-small", build)


def global_state(site, stage="contrast"):
    return GlobalState.of(read_arrays(site.vault / f"unprotected/federate/{NAME}/{stage}.safetensors"))


def same_models(one, other):
    return all((one.models[s]["encoder"] == other.models[s]["encoder"]).all() for s in one.models)
