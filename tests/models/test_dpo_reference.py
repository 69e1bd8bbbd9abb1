"""DPO's reference is the model that the round started from, whatever TRL keeps. `make test-full` runs
these at the newest TRL too."""

import gc
import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from trl import DPOTrainer

from hushtune.models import chat, checkpoints, dry_run, launch, tuning


@pytest.fixture(autouse=True)
def _quick_garbage_collection():
    """Each trainer starts a full collection, which would take half a second to go through the libraries."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def _in_full_precision(monkeypatch):
    for module in (chat, tuning):
        monkeypatch.setattr(module, "language_model_dtype", lambda device: torch.float32)


@pytest.fixture(params=[None, 8], ids=["shared prompt", "plain trainer"])
def model(request, tmp_path):
    folder = dry_run.save_tiny_model(tmp_path / "model", sliding_window=request.param)
    assert chat.has_plain_attention(chat.load_model(folder)) == (request.param is None)
    return folder


def losses_of(work):
    return [step["loss"] for step in launch.tune(work)]


def test_each_round_starts_level_with_its_reference_and_moves_away(model, tmp_path):
    start = None
    for number in range(3):
        work = replace(dry_run.build_tiny_tuning(model, tmp_path / str(number)), start=start)
        first, second = losses_of(work)
        assert first == pytest.approx(math.log(2), abs=1e-4) and second < first - 0.01
        start = work.adapter


@pytest.mark.parametrize("is_later_round", [False, True])
def test_a_resumed_round_keeps_its_reference(model, tmp_path, monkeypatch, is_later_round):
    monkeypatch.setattr(checkpoints, "start_checkpoint_timer", lambda: lambda: True)
    work = replace(dry_run.build_tiny_tuning(model, tmp_path / "round"), epochs=3)
    if is_later_round:
        earlier = dry_run.build_tiny_tuning(model, tmp_path / "earlier")
        launch.tune(earlier)
        work = replace(work, start=earlier.adapter)
    weights = Path(work.adapter) / "adapter_model.safetensors"
    losses = losses_of(work)
    unbroken = {name: weight.clone() for name, weight in load_file(weights).items()}
    shutil.rmtree(Path(work.checkpoints) / "DPO/checkpoint-3")
    assert losses_of(work) == pytest.approx(losses)
    torch.testing.assert_close(load_file(weights), unbroken)


def test_the_shared_prompt_needs_no_copy_of_the_adapter_from_trl(tmp_path, monkeypatch):
    set_up = DPOTrainer.__init__

    def without_a_copy(trainer, model, **options):
        set_up(trainer, model, **options)
        for name in model.peft_config.keys() - {"default"}:
            model.delete_adapter(name)

    monkeypatch.setattr(DPOTrainer, "__init__", without_a_copy)
    model = dry_run.save_tiny_model(tmp_path / "model", sliding_window=None)
    first, second = losses_of(dry_run.build_tiny_tuning(model, tmp_path))
    assert second < first


def test_the_dry_run_finds_a_trainer_that_takes_the_base_for_the_reference(monkeypatch):
    def run_the_base(trainer, **inputs):
        with trainer.model.disable_adapter():
            return trainer.model(**inputs)

    dry_run.dry_run_tuning()
    monkeypatch.setattr(tuning.SharedPromptTrainer, "_run_reference", run_the_base)
    with pytest.raises(RuntimeError, match="reference is not the model that it started from"):
        dry_run.dry_run_tuning()
