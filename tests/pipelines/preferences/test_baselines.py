"""The random-label control, and DP fine-tuning."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import NAME, charged, computed, public_votes, spent, write_jsonl

import hushtune
from hushtune.pipelines.preferences.alignment import align
from hushtune.pipelines.preferences.finetune import private
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.noise import Noise

FINETUNE = {"finetune.epsilon": 1, "finetune.steps": 2, "finetune.epochs": 0.1, "finetune.lora_rank": 1}
pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook")

PAIRS = [
    {"prompt": "Say hello.", "chosen": "Ahoy, sailor!", "rejected": "Hello."},
    {"prompt": "Greet me.", "chosen": "Ahoy!", "rejected": "Hi there."},
    {"prompt": "word " * 500, "chosen": "", "rejected": "long " * 500},
]


@pytest.fixture
def learner(monkeypatch, tiny_models):
    from hushtune.models.private_dpo import Learner

    monkeypatch.setattr("hushtune.models.private_dpo._BATCH_TOKENS", 192)
    monkeypatch.setattr("hushtune.models.chat.language_model_dtype", lambda device: torch.float32)
    torch.manual_seed(0)
    return Learner(Path(tiny_models.chat), lora_rank=1, max_tokens=96, learning_rate=1e-2)


def test_a_units_gradient_is_the_dpo_gradient_of_its_own_pairs_alone(learner):
    from hushtune.models.likelihood import log_likelihoods

    learner._batched = True
    (alone,) = learner.unit_gradients([PAIRS[:1]])
    second, both, first, overlong = learner.unit_gradients([PAIRS[1:2], PAIRS[:2], PAIRS[:1], PAIRS[2:]])
    assert np.array_equal(first, alone) and np.isfinite(overlong).all()
    np.testing.assert_allclose(both, first + second, atol=1e-6)

    learner._hooks.disable_hooks()
    chosen, rejected = log_likelihoods(learner._model, learner.tokenized(PAIRS[0]), 48)
    # The adapter starts at zero, where the loss has the slope -beta / 2.
    expected = torch.autograd.grad(-0.05 * (chosen - rejected), learner._weights)
    np.testing.assert_allclose(alone, torch.cat([part.flatten() for part in expected]), atol=1e-4)
    assert np.abs(alone).max() > 1e-2


def test_with_little_noise_it_learns_the_preference(learner, tmp_path, tiny_models):
    from hushtune.base.formats import encode_arrays
    from hushtune.models.adapters import lora_config
    from hushtune.models.likelihood import compute_likelihoods

    private.train_dp_dpo(learner, [PAIRS[:1]], 0.1, Gaussian(GaussianEvent("x", 1e-4, 30), Noise()))
    lora_config(1).save_pretrained(tmp_path)
    (tmp_path / "adapter_model.safetensors").write_bytes(encode_arrays(learner.adapter()))
    texts = ["Say hello."] * 2, ["Ahoy, sailor!", "Hello."]
    tuned, base = (compute_likelihoods(Path(tiny_models.chat), a, *texts, 64) for a in (tmp_path, None))
    assert tuned[0] - tuned[1] > base[0] - base[1] + 1


def test_a_users_pairs_stay_together_and_are_capped():
    pairs = [{"user": name, "n": n} for n, name in enumerate("ab" + "a" * 20)]
    assert [len(unit) for unit in private.group_pairs_by_unit(pairs)] == [8, 1]
    assert len(private.group_pairs_by_unit([{"n": 1}] * 3)) == 3


def test_random_labels_favour_no_candidate():
    rows = [{"prompt": str(n), "replies": ["a", "b", "c", ""]} for n in range(900)]
    pairs = align.label_at_random(rows, seed=0)
    assert np.mean([pair["chosen"] == "a" for pair in pairs]) == pytest.approx(1 / 3, abs=0.05)
    assert all(pair["chosen"] != pair["rejected"] != "" for pair in pairs)
    assert pairs == align.label_at_random(rows, seed=0) != align.label_at_random(rows, seed=1)


def test_the_control_needs_no_budget_and_no_private_file(unopened, command, no_noise):
    unopened.private.unlink()
    assert "control.enabled" in command("run", "--until", "control", status=2)
    unopened.set({"control.enabled": True, "align.dpo_epochs": 0})
    assert computed(command("run", "--until", "control")) == ["candidates", "control"]
    assert (unopened.root / "out/control/model/adapter_config.json").exists() and not unopened.vault.exists()


def test_a_first_plan_with_fine_tuning_costs_both_epsilons(site, command):
    assert hushtune.plan(overrides=FINETUNE).epsilon == 3
    command("approve", "--set", "finetune.epsilon=8.5", status=3)
    command("approve", "--set", "finetune.epsilon=1")


def test_a_model_that_cannot_be_tuned_is_not_paid_for(finished, tiny_models, command, no_noise):
    finished.set({**FINETUNE, "align.model": tiny_models.embedder})
    assert "align.model" in command("run", "--spend", "--until", "finetune", status=2) and spent() == 2


def test_a_model_that_fails_its_dry_run_is_not_paid_for(finished, tiny_models, no_noise):
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    tiny = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=100, **tiny)).save_pretrained("tiny")
    AutoTokenizer.from_pretrained(Path(tiny_models.chat)).save_pretrained("tiny")
    finished.set({**FINETUNE, "align.model": "tiny"})
    with pytest.raises(hushtune.BadInput, match="tokens that the model lacks"):
        hushtune.run(until="finetune", spend=True)
    assert spent() == 2 and hushtune.score(finished.private).pairs == 60


def test_baselines_are_approved_charged_judged_replayed_and_switched_off(
    finished, tiny_models, command, monkeypatch
):
    write_jsonl(finished.root / "data/test.jsonl", public_votes(2, seed=4))
    finished.set({**FINETUNE, "control.enabled": True, "data.public_test": "data/test.jsonl"})
    finished.set({"judge.model": tiny_models.chat})
    assert "hushtune approve" in command("stage", "finetune", status=3)
    command("approve")
    assert computed(command("run")) == ["finetune", "control", "judge", "report"]
    assert charged() == 3 and hushtune.show_budget(NAME).releases[-1]["stage"] == "finetune"
    metrics = finished.json("out/metrics.json")
    assert (
        metrics["privacy"]["epsilon"] == spent() < 2.5
        and len(metrics["baselines"]) == len(metrics["reward_baselines"]) == 4
    )
    assert list(metrics["public_test"]["implicit_reward"]) == ["aligned", "control", "finetune"]
    said = f"agrees with people on {metrics['judge']['agreement_with_people']['agreement']:.1%}"
    assert said in (finished.root / "out/report.html").read_text()
    command("vault", "verify")

    release = (finished.root / "out/finetune/finetune.safetensors").read_bytes()
    shutil.rmtree(finished.root / "out/finetune")
    assert computed(command("run")) == [] and charged() == 3
    assert (finished.root / "out/finetune/finetune.safetensors").read_bytes() == release

    with monkeypatch.context() as patch:
        patch.setenv("HUSHTUNE_HOME", str(finished.root.parent / "no-vault"))
        assert computed(command("stage", "finetune")) == []

    finished.set({"finetune.epsilon": None, "control.enabled": False, "data.public_test": None})
    command("run")
    assert finished.json("out/privacy.json")["epsilon"] == 2 and "baselines" not in finished.json(
        "out/metrics.json"
    )
    assert [path.name for path in (finished.root / "out/finetune").iterdir()] == ["receipt.json"]


@pytest.mark.full
def test_a_colleague_without_the_vault_reproduces_the_baselines(finished_in_dvc, command, tmp_path):
    finished_in_dvc.set({**FINETUNE, "control.enabled": True})
    command("run", "--spend")
    finished_in_dvc.commit()
    finished_in_dvc.sh("dvc", "push")
    clone = finished_in_dvc.clone(tmp_path / "clone", tmp_path / "no-vault")
    clone.sh("dvc", "pull")
    assert clone.sh("dvc", "repro").count("Running stage") == 1
    assert computed(clone.sh("hushtune", "stage", "finetune")) == []
