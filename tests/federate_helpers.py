"""Federate workspaces with three of the sample's sites, and the tiny models."""

import shutil

from helpers import Site
from tiny_models import TinyModels, build_tiny_models

import hushtune
from hushtune.base.formats import read_arrays
from hushtune.pipelines.federate.global_state import GlobalState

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
    "heads.max_tokens": 64,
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
    """Return a workspace without a budget or DVC, which is built once. Tests work on copies."""

    def build(folder):
        # The folder that the fixture `tiny_models` fills, whichever of the two comes first.
        models = TinyModels.at(built_once("tiny-models", build_tiny_models).root.parent)
        site = Site(hushtune.init(folder / "workspace", pipeline="federate"), folder / "vault")
        shutil.copytree(site.root / "data/sample_sites", site.root / "private")
        site.set(SMALL | {"model.name": models.backbone, "heads.encoder": models.embedder})
        site.drop_dvc()

    return built_once("federate-small", build)


def global_state(site, stage="contrast"):
    return GlobalState.from_arrays(
        read_arrays(site.vault / f"unprotected/federate/{NAME}/{stage}.safetensors")
    )


def same_models(one, other):
    return all((one.models[s]["encoder"] == other.models[s]["encoder"]).all() for s in one.models)
