"""What happens on a host with GPUs, as far as a CPU can show it."""

import pytest
import torch
from helpers import spent

from hushtune import BadInput
from hushtune.base import context
from hushtune.models import device, dry_run, gpus, launch


@pytest.fixture
def unusable_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(gpus, "_DEVICES", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for name in ("CUDA_VISIBLE_DEVICES", "HUSHTUNE_DEVICE"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("cuda", "cause"), [(None, "has no CUDA"), ("13.0", "driver does not run CUDA 13.0")]
)
def test_a_gpu_that_torch_cannot_use_is_an_error(unusable_gpu, monkeypatch, cuda, cause):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    with pytest.raises(BadInput, match=cause):
        device.best_device()
    monkeypatch.setenv("HUSHTUNE_DEVICE", "cpu")
    assert device.best_device().type == "cpu"


def test_a_missing_compiler_is_found_before_the_charge(site, command, monkeypatch, no_noise, request):
    command("approve")
    command("stage", "embed")
    request.getfixturevalue("unusable_gpu")
    monkeypatch.setattr(gpus.shutil, "which", lambda name: None if name in ("gcc", "clang") else name)
    monkeypatch.delenv("CC", raising=False)
    assert "C compiler" in command("stage", "pca", status=2) and spent() == 0


def test_with_two_gpus_tuning_gets_a_process_that_sees_one(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr(device, "best_device", lambda: torch.device("cuda:1"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    started, seen = launch.start_child, []

    def on_the_cpu(command, env, **options):
        seen.append(env["CUDA_VISIBLE_DEVICES"])
        return started(command, env=env | {"HUSHTUNE_DEVICE": "cpu"}, **options)

    monkeypatch.setattr(launch, "start_child", on_the_cpu)
    tuning = dry_run.build_tiny_tuning(dry_run.save_tiny_model(tmp_path / "model", None), tmp_path)
    assert len(launch.tune(tuning)) == 2 and seen == ["6"] and list(tmp_path.glob("adapter/*.safetensors"))
    with context.activate(context.Context(devices=4)), pytest.raises(BadInput, match=r"compute\.devices"):
        launch.tune(tuning)
