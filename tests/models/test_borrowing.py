"""A stage keeps one language model loaded, and no adapter leaves a trace in it."""

from pathlib import Path

import pytest
import torch

from hushtune.base import context
from hushtune.models import chat, dry_run, launch
from hushtune.models.generation import generate_replies
from hushtune.models.likelihood import measure_drift
from hushtune.models.replies import Sampling


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    work = dry_run.build_tiny_tuning(dry_run.save_tiny_model(folder / "model", None), folder)
    launch.tune(work)
    return Path(work.folder), Path(work.adapter)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_model_is_loaded_once_and_comes_back_as_it_was(tuned, monkeypatch, dtype):
    (folder, adapter), loads, load = tuned, [], chat.load_model
    monkeypatch.setattr(chat, "language_model_dtype", lambda device: dtype)
    monkeypatch.setattr(chat, "load_model", lambda *given: loads.append(given) or load(*given))
    with context.activate(context.Context()):
        drifts = [measure_drift(folder, None, adapter, {"yes or no": "yes"}, 64) for _ in range(2)]
        list(generate_replies(folder, adapter, ["yes or no"], Sampling(2)))
        with chat.borrow_model(folder, None) as model:
            torch.testing.assert_close(model.state_dict(), load(folder).state_dict(), atol=0, rtol=0)
    assert len(loads) == 1 and drifts[0] == drifts[1] and drifts[0].kl > 1e-5


def test_neither_a_failure_nor_another_model_leaves_it_in_memory(tuned):
    folder, adapter = tuned
    with context.activate(stage := context.Context()):
        with pytest.raises(ZeroDivisionError), chat.borrow_model(folder, adapter):
            raise ZeroDivisionError
        assert not stage.kept_models
        with chat.borrow_model(folder, adapter):
            pass
        assert list(stage.kept_models) == [folder]
        chat.load_model(folder)
        assert not stage.kept_models


def test_a_finished_training_holds_no_weights(tuned, tmp_path, monkeypatch):
    loaded, load = [], chat.load_model
    monkeypatch.setattr(chat, "load_model", lambda *given: loaded.append(load(*given)) or loaded[-1])
    launch.tune(dry_run.build_tiny_tuning(tuned[0], tmp_path))
    assert [all(weight.is_meta for weight in model.parameters()) for model in loaded] == [True]
