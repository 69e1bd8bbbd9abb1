"""`make test-gpu`: every stage that runs a model, and what the privacy claim assumes of a batch. The models
have the server profile's sizes on CUDA, and are tiny elsewhere."""

import random
import resource
import time

import numpy as np
import pytest
import torch
from helpers import Site
from random_models import SHAPES, build

import hushtune
from hushtune.models.device import best_device
from hushtune.models.embedding import Embedder
from hushtune.models.private_dpo import Learner

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("gpu")]
IS_CUDA = best_device().type == "cuda"
TOKENS = 128 if IS_CUDA else 6
WORDS = ["the", "a", "you", "how", "to", "and", "it", "of"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: build(name, tmp_path_factory.mktemp(name), IS_CUDA) for name in SHAPES}


def section(name, **values):
    return {f"{name}.{key}": value for key, value in values.items()}


def changes_for(models):
    embedder, backbone, generator, tuned = map(str, models.values())
    preferences = {
        "embed.model": embedder,
        **section("candidates", model=generator, max_tokens=TOKENS, max_prompts=48 if IS_CUDA else 8),
        **section("align", model=tuned, rounds=1),
        "control.enabled": True,
        **section("finetune", epsilon=1, steps=2, epochs=0.02),
        **section("judge", model=tuned, max_tokens=TOKENS, max_prompts=4),
    }
    steps = section("assign", rounds=1, steps=2) | section("contrast", rounds=1, steps=2)
    return {
        "preferences": preferences,
        "text": {"embed.model": embedder, "generators": [generator], "votes.rounds": 1}
        | {"prompts.vocabulary": 30_000 if IS_CUDA else 100},
        "datastore": {"lm.model": tuned},
        "federate-heads": {
            "heads.encoder": backbone,
            "heads.max_tokens": 64,
            "heads.rounds": 4,
            "privacy.epsilon": 2,
        },
        "federate": {"recipe": "full", "model.name": backbone, "privacy.epsilon": 2, **steps}
        | {"model.max_output": 8, "model.beams": 1, "privacy.sampling_rate": 0.03},
    }


def peak():
    """In GB. On CUDA it is the GPU's since the last call, and otherwise the process's so far."""
    if not IS_CUDA:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    most = torch.cuda.max_memory_allocated() / 1e9
    torch.cuda.reset_peak_memory_stats()
    return most


@pytest.mark.parametrize("case", ["preferences", "text", "datastore", "federate", "federate-heads"])
def test_every_stage_runs(models, case, any_size, tmp_path, monkeypatch):
    pipeline = case.partition("-")[0]
    site = Site(hushtune.init(tmp_path / "workspace", pipeline=pipeline), tmp_path / "vault").enter(
        monkeypatch
    )
    site.set(changes_for(models)[case])
    if pipeline != "datastore":
        hushtune.open_budget(f"sample-{pipeline}", epsilon=8, delta=1e-5)
    times = [time.monotonic()]

    def report(result):
        times.append(time.monotonic())
        print(f"\n{case:<16}{result.stage:<14}{times[-1] - times[-2]:6.1f} s {peak():6.1f} GB", end="")

    results = hushtune.run(on_stage=report)
    assert results[-1].stage == "report" and not results[-1].cached and list(site.root.rglob("report.html"))


def texts(count, seed):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.choice([3, 9, 40, 100]))) for _ in range(count)]


def test_an_embedding_does_not_depend_on_its_batch_mates(models):
    embedder, some = Embedder(models["embedder"], 256), texts(2000 if IS_CUDA else 200, seed=0)
    start, together = time.monotonic(), np.hstack(embedder.embed_at_two_depths(some))
    print(f"\nembedding: {len(some) / (time.monotonic() - start):.0f} texts/s, {peak():.1f} GB", end="")
    for others in (slice(1, None), slice(None, None, -1), slice(-1, None)):
        assert np.array_equal(np.hstack(embedder.embed_at_two_depths(some[others])), together[others])


def test_a_gradient_does_not_depend_on_its_batch_mates(models):
    learner = Learner(models["tuned"], lora_rank=4, max_tokens=128, learning_rate=1e-3)
    learner._batched = True
    learner.step(np.random.default_rng(0).normal(size=learner.size))
    units = [[{"prompt": "how", "chosen": f"{word} " * 20, "rejected": f"it {word}"}] for word in WORDS]
    start, together = time.monotonic(), np.array(list(learner.unit_gradients(units)))
    print(f"\nDP gradients: {len(units) / (time.monotonic() - start):.1f} pairs/s, {peak():.1f} GB", end="")
    assert np.abs(together).max(axis=1).all()
    for others in (slice(1, None), slice(None, None, -1), slice(-1, None)):
        assert np.array_equal(np.array(list(learner.unit_gradients(units[others]))), together[others])
