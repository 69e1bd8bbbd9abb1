"""A dry run of tuning, on tiny models with random weights. It needs no download."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace
from transformers import MistralConfig, MistralForCausalLM, PreTrainedTokenizerFast, set_seed

from hushtune.models import launch
from hushtune.models.device import silence_transformers

PAIR = {"prompt": "yes or no", "chosen": "yes", "rejected": "no"}
_WORDS = ("[END]", "[UNKNOWN]", "yes", "or", "no")
# DPO's loss while the model equals its reference, and how far half precision may take it from that.
_STARTING_LOSS, _ROUNDING = math.log(2), 0.02


def dry_run_tuning() -> None:
    """Run a few steps of DPO and SFT on tiny models, to show that the installed libraries can tune.

    Both DPO trainers run on a new adapter and then on a saved one, as the rounds do.

    Raises:
        RuntimeError: DPO has the wrong reference, or does not lower its loss.
    """
    with tempfile.TemporaryDirectory() as scratch:
        # A model with a sliding window gets TRL's own trainer, and any other gets SharedPromptTrainer.
        for window in (None, 8):
            folder = Path(scratch) / f"window-{window}"
            model = save_tiny_model(folder / "model", window)
            first = build_tiny_tuning(model, folder / "first")
            _check_dpo(launch.tune(first))
            _check_dpo(launch.tune(replace(build_tiny_tuning(model, folder / "second"), start=first.adapter)))
        launch.tune(replace(build_tiny_tuning(model, Path(scratch) / "sft"), phase="sft"))


def save_tiny_model(folder: Path, sliding_window: int | None) -> Path:
    """Save a random language model of one layer with its tokenizer, and return their folder."""
    words = Tokenizer(WordLevel({word: number for number, word in enumerate(_WORDS)}, unk_token="[UNKNOWN]"))
    words.pre_tokenizer = Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="[END]").save_pretrained(folder)
    config = MistralConfig(
        vocab_size=len(_WORDS),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        sliding_window=sliding_window,
        initializer_range=0.2,
        bos_token_id=None,
        eos_token_id=0,
        pad_token_id=0,
    )
    set_seed(0)
    with silence_transformers():
        MistralForCausalLM(config).save_pretrained(folder)
    return folder


def build_tiny_tuning(model: Path, output: Path) -> launch.TuningJob:
    """Return a job of two DPO steps on one made-up pair, which writes under `output`."""
    return launch.TuningJob(
        folder=str(model),
        base_model="tiny",
        revision="main",
        start=None,
        adapter=str(output / "adapter"),
        checkpoints=str(output / "steps"),
        pairs=[PAIR],
        options={"seed": 0, "lora_rank": 2, "batch_size": 1, "max_tokens": 64},
        phase="dpo",
        epochs=2,
        learning_rate=0.005,
        beta=0.5,
    )


def _check_dpo(losses: launch.Losses) -> None:
    """Raise `RuntimeError` unless the loss of two DPO steps starts at log 2 and then falls."""
    first, second = (step["loss"] for step in losses)
    if abs(first - _STARTING_LOSS) > _ROUNDING:
        raise RuntimeError("DPO's reference is not the model that it started from.")
    if second >= first:
        raise RuntimeError("A step of DPO did not lower its loss.")
