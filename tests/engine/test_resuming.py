"""A stage that is killed goes on from its last shard or checkpoint, and new rows are all that is computed."""

import itertools
import multiprocessing
import os
import shutil
import signal

import numpy as np
import pytest
import torch
from helpers import PROMPTS, charged, votes, write_jsonl
from mock_judge import mock_judge

import hushtune
from hushtune.base import progress
from hushtune.base.formats import read_arrays, read_parquet
from hushtune.models.checkpoints import CheckpointCallback
from hushtune.models.encoder import Encoder
from hushtune.models.generation import Writer
from hushtune.models.private_dpo import Learner


def killed(stage, owner, method, at_call, prepare=lambda: None):
    """Run the stage in a forked process, which gets SIGKILL as it enters the method for that time."""

    def run_until_killed():
        # The parent's pool of threads does not survive a fork.
        torch.set_num_threads(1)
        progress.CHECKPOINT_SECONDS = 0
        prepare()
        real, calls = getattr(owner, method), itertools.count(1)

        def fatal(*arguments, **options):
            if next(calls) == at_call:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*arguments, **options)

        setattr(owner, method, fatal)
        hushtune.run_stage(stage)

    process = multiprocessing.get_context("fork").Process(target=run_until_killed)
    process.start()
    process.join(300)
    assert process.exitcode == -signal.SIGKILL


def watched(monkeypatch, owner, method):
    """The first argument of each call."""
    real, calls = getattr(owner, method), []
    monkeypatch.setattr(
        owner, method, lambda self, first, *a, **k: calls.append(first) or real(self, first, *a, **k)
    )
    return calls


def test_embedding(site, monkeypatch, command):
    rows = [row | {"chosen": "word " * 10 * number} for number, row in enumerate(votes(8))]
    write_jsonl(site.private, rows)
    site.drop_dvc().set({"reward.recipe": "paper"})
    hushtune.approve()

    def one_by_one():
        Encoder.shards = lambda self, texts: [[number] for number in range(len(texts))]

    killed("embed", Encoder, "vectors", at_call=3, prepare=one_by_one)
    shards = watched(monkeypatch, Encoder, "vectors")
    hushtune.run_stage("embed")
    (path,), resumed = site.vault.rglob("intermediates/*"), sum(map(len, shards))
    before = read_arrays(path)["differences"]

    assert list(site.vault.rglob("vectors/*"))
    command("vault", "purge", "clinic")
    assert not list(site.vault.rglob("vectors/*"))
    shards.clear()
    hushtune.approve()
    hushtune.run_stage("embed")
    (path,) = site.vault.rglob("intermediates/*")
    assert 0 < resumed < sum(map(len, shards)) and np.array_equal(read_arrays(path)["differences"], before)

    shards.clear()
    write_jsonl(site.private, [rows[0] | {"chosen": "Something new."}], "a")
    hushtune.run(until="embed", spend=True)
    assert sum(map(len, shards)) == 1 and not list((site.root / ".hushtune").glob("memo*"))


def test_generation(unopened, monkeypatch):
    def write_two_prompts_and_die():
        token_batches = Writer.token_batches

        def two_then_killed(writer, prompts, sampling):
            yield from token_batches(writer, prompts[:2], sampling)
            os.kill(os.getpid(), signal.SIGKILL)

        Writer.token_batches = two_then_killed

    unopened.private.unlink()
    killed("candidates", Writer, "token_batches", at_call=None, prepare=write_two_prompts_and_die)
    batches = watched(monkeypatch, Writer, "token_batches")
    hushtune.run_stage("candidates")
    before = read_parquet(unopened.root / "out/candidates.parquet")
    assert len(before) == 4 and sum(map(len, batches)) == 2

    batches.clear()
    write_jsonl(unopened.root / "data/prompts.jsonl", [{"prompt": p} for p in [*PROMPTS, "Name a tree."]])
    hushtune.run_stage("candidates")
    after = read_parquet(unopened.root / "out/candidates.parquet")
    assert sum(map(len, batches)) == 1 and all(row in after for row in before)


def test_tuning(finished, monkeypatch):
    def adapter():
        return read_arrays(finished.root / "out/model/adapter_model.safetensors")

    finished.set({"align.dpo_epochs": 3, "align.dpo_learning_rate": 1e-3})
    # SFT takes one step, and DPO three.
    killed("align", CheckpointCallback, "on_step_end", at_call=4)
    steps = watched(monkeypatch, CheckpointCallback, "on_step_end")
    hushtune.run_stage("align")
    resumed, losses = adapter(), finished.json("out/plots/dpo.json")
    assert len(steps) == 1 and not list((finished.root / ".hushtune/checkpoints").iterdir())

    for folder in (".hushtune", "out/model"):
        shutil.rmtree(finished.root / folder)
    hushtune.run_stage("align")
    assert len(steps) == 5 and finished.json("out/plots/dpo.json") == losses
    assert all(np.allclose(weights, resumed[name], atol=1e-6) for name, weights in adapter().items())


def test_rounds(finished, monkeypatch):
    finished.set({"align.max_drift": 0.5, "align.rounds": 2, "align.sft_epochs": 0})
    finished.set({"candidates.temperature": 2.0})
    hushtune.run(until="pairs")
    killed("align", CheckpointCallback, "on_step_end", at_call=2)
    steps, drafts = watched(monkeypatch, CheckpointCallback, "on_step_end"), []
    real = Writer.drafts
    monkeypatch.setattr(Writer, "drafts", lambda *given: drafts.append(given[2].per_prompt) or real(*given))
    hushtune.run_stage("align")
    assert len(steps) == 1 and set(drafts) == {1} and len(finished.json("out/plots/dpo.json")) == 2


def test_judging(finished):
    from hushtune.models.judges import ApiJudge

    with mock_judge() as api:
        finished.set({"judge.backend": "compatible", "judge.url": api.url, "judge.model": "m"})
        killed("judge", ApiJudge, "compare_replies", at_call=2)
        assert len(api.requests) == 1
        assert "in 1 requests" in hushtune.run_stage("judge").notes[0] and len(api.requests) == 2


def test_dp_fine_tuning_goes_on_under_its_charge(finished, monkeypatch):
    finished.set(
        {"finetune.epsilon": 1, "finetune.steps": 3, "finetune.epochs": 0.03, "finetune.lora_rank": 1}
    )
    hushtune.approve()
    killed("finetune", Learner, "step", at_call=3)
    (checkpoint,) = finished.vault.rglob("checkpoints/*/*")
    saved, steps = read_arrays(checkpoint), watched(monkeypatch, Learner, "step")
    hushtune.run_stage("finetune")
    assert len(steps) == 1 and charged() == 3 and not checkpoint.exists()
    # One step of Adam moves a weight by about the learning rate, and a fresh start would be far off.
    released = read_arrays(finished.root / "out/finetune/finetune.safetensors")
    first = released["base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight"]
    assert 0 < np.abs(first - saved["0.weight"]).max() < 1e-3


@pytest.mark.full
def test_two_processes_tune_as_one_does(finished, command):
    finished.set({"align.dpo_epochs": 2, "align.sft_epochs": 0, "align.dpo_learning_rate": 2e-2})
    assert len(read_parquet(finished.root / "out/pairs.parquet")) == 4
    losses = []
    for devices in (1, 2):
        finished.set({"compute.devices": devices})
        for folder in (".hushtune", "out/model"):
            shutil.rmtree(finished.root / folder)
        command("stage", "align")
        losses.append([step["loss"] for step in finished.json("out/plots/dpo.json")])
    assert losses[1] == pytest.approx(losses[0], abs=0.03) and losses[1][1] < losses[1][0] - 0.06
    assert (finished.root / "out/model/adapter_model.safetensors").exists()


def test_a_damaged_cache_is_started_afresh(tmp_path):
    from hushtune.base.cache import Cache

    assert (
        Cache(tmp_path).get_or_compute("q", lambda: 1) == Cache(tmp_path).get_or_compute("q", lambda: 2) == 1
    )
    next(tmp_path.iterdir()).write_bytes(b"garbage" * 999)
    assert (
        Cache(tmp_path).get_or_compute("q", lambda: 3) == Cache(tmp_path).get_or_compute("q", lambda: 4) == 3
    )


def test_hushtune_under_a_launcher_names_the_setting_to_use(monkeypatch, command):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert "compute.devices" in command("run", status=2)
