"""Tuning by SFT and DPO, and sampling from the tuned model."""

import shutil
from pathlib import Path

import pytest
import torch
from trl import DPOTrainer

from hushtune.models import chat, decoding, dry_run, template, tuning
from hushtune.models.generation import Writer
from hushtune.models.replies import GreedyFirst, trim_to_whole_sentences
from hushtune.models.tuning import Phase, Tuner

PAIRS = [
    {"prompt": "Say hello.", "chosen": "Ahoy, sailor!", "rejected": "Hello."},
    {"prompt": "word " * 500 + "Greet me.", "chosen": "Ahoy, sailor!", "rejected": "Hi."},
]


@pytest.fixture(scope="module")
def folder(tiny_models):
    return Path(tiny_models.chat)


def test_sft_then_dpo_changes_what_the_saved_model_says(tmp_path):
    # With a vocabulary of five tokens, a few steps are enough to learn a reply by heart.
    folder = dry_run.save_tiny_model(tmp_path / "model", sliding_window=None)
    pairs = [pair | {"chosen": "yes or no", "rejected": "no"} for pair in PAIRS]
    assert Writer(folder).replies(["Say hello."], 6) != [["yes or no"]]
    tuner = Tuner(folder, lora_rank=4, batch_size=2, max_tokens=80, seed=0)
    sft, dpo = tuner.train_sft(pairs, Phase(30, 2e-2)), tuner.train_dpo(pairs, Phase(2, 5e-4), beta=0.1)
    assert sft[-1]["loss"] < sft[0]["loss"] / 2
    # log 2 at the start shows that the reference is the SFT model and not the base.
    assert dpo[0]["loss"] == pytest.approx(0.693, abs=0.02) and dpo[1]["loss"] < dpo[0]["loss"]
    tuner.save(tmp_path / "adapter", "tiny", "main")
    assert Writer(folder, chat.load_model(folder, tmp_path / "adapter")).replies(["Say hello."], 6) == [
        ["yes or no"]
    ]


@pytest.mark.parametrize("own_template", [True, False])
def test_a_prepared_row_keeps_the_reply_and_ends_once(folder, tmp_path, monkeypatch, own_template):
    if not own_template:
        folder = shutil.copytree(folder, tmp_path / "model", ignore=shutil.ignore_patterns("*.jinja"))
    tokenizer = template.load_tokenizer(folder)
    assert (tokenizer.chat_template != template.PLAIN_TEMPLATE) == own_template
    tuner, rows = Tuner(folder, lora_rank=1, batch_size=2, max_tokens=96, seed=0), []
    monkeypatch.setattr(DPOTrainer, "train", lambda trainer: rows.extend(trainer.train_dataset))
    tuner.train_dpo(PAIRS, Phase(1, 1e-4), beta=0.1)
    assert len(rows) == 2 and "Greet me." in tokenizer.decode(rows[1]["prompt_ids"])
    assert len(rows[1]["prompt_ids"]) <= 48
    assert tokenizer.decode(rows[1]["chosen_ids"]).strip() == f"Ahoy, sailor!{tokenizer.eos_token}"


def test_a_reply_that_was_cut_off_is_not_given_an_end(folder, monkeypatch):
    tuner, rows = Tuner(folder, lora_rank=1, batch_size=2, max_tokens=96, seed=0), []
    monkeypatch.setattr(DPOTrainer, "train", lambda trainer: rows.extend(trainer.train_dataset))
    tuner.train_dpo([PAIRS[0] | {"cut_off": [False, True]}], Phase(1, 1e-4), beta=0.1)
    tokenizer = template.load_tokenizer(folder)
    chosen, rejected = (tokenizer.decode(rows[0][side]) for side in ("chosen_ids", "rejected_ids"))
    assert tokenizer.eos_token in chosen and rejected == "Hello."


def test_the_seed_governs_the_candidates(folder):
    writer = Writer(folder)
    first, again, other = (writer.replies(["Invent a name."], 5, 3, 1.5, seed) for seed in (0, 0, 1))
    assert first == again != other and len(first[0]) == 3


@pytest.mark.parametrize("penalty", [None, 1.3])
def test_the_first_candidate_can_be_the_greedy_reply(folder, penalty):
    writer, prompts = Writer(folder), ["Name a fruit.", "How do I cook rice?"]
    # A penalty sends the model to the library's own `generate`.
    writer._model.generation_config.repetition_penalty = penalty
    assert decoding.supports(writer._model) == (penalty is None)
    (batch,) = writer.batches(prompts, GreedyFirst(4, per_prompt=3, temperature=5.0))
    for prompt, (greedy,) in zip(prompts, writer.replies(prompts, 4), strict=True):
        first, *others = batch[prompt]
        assert first == greedy and first not in others and len(others) == 2


@pytest.mark.parametrize(
    ("cut", "kept"),
    [
        ("One. Two! Thr", "One. Two!"),
        ("Try this. Then:\n1. Mix\n2.", "Try this."),
        ("No stop at", "No stop at"),
    ],
)
def test_a_cut_reply_ends_at_a_sentence(cut, kept):
    assert trim_to_whole_sentences(cut) == kept


def test_one_row_for_both_replies_gives_trls_loss_and_gradient(folder, monkeypatch):
    def compare(trainer):
        for name, weight in trainer.model.named_parameters():
            if "lora_B.default" in name:
                torch.nn.init.normal_(weight, std=0.02)
        batch, results = next(iter(trainer.get_train_dataloader())), []
        for loss_of in (type(trainer).compute_loss, DPOTrainer.compute_loss):
            loss = loss_of(trainer, trainer.model, batch)
            trained = [weight for weight in trainer.model.parameters() if weight.requires_grad]
            results.append(
                torch.cat([loss[None], *(g.flatten() for g in torch.autograd.grad(loss, trained))])
            )
        compared.append(results)

    compared = []
    for module in (chat, tuning):
        monkeypatch.setattr(module, "language_model_dtype", lambda device: torch.float32)
    monkeypatch.setattr(tuning.SharedPromptTrainer, "train", compare)
    cut_short = {"prompt": "Hi", "chosen": "", "rejected": "word " * 99}
    tuning.Tuner(folder, 1, 3, 80, 0).train_dpo([*PAIRS, cut_short], tuning.Phase(1, 1e-4), beta=0.1)
    ((ours, trls),) = compared
    assert abs(trls[0] - 0.693) > 1e-3 and (ours - trls).norm() < 1e-3 * trls.norm()
