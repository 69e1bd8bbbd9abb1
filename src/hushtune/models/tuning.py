"""Supervised fine-tuning or DPO of a LoRA adapter through TRL, and anchoring."""

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
from peft import PeftModel, get_peft_model
from transformers import PrinterCallback, TrainerCallback, set_seed
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer  # type: ignore[attr-defined]

from hushtune.base.files import Json
from hushtune.base.progress import progress_bar
from hushtune.models import anchoring, chat
from hushtune.models.adapters import lora_config, record_base_model
from hushtune.models.checkpoints import CheckpointCallback, find_last_checkpoint
from hushtune.models.device import best_device, language_model_dtype
from hushtune.models.saving import save_tokenizer
from hushtune.models.shared_prompt import SharedPromptTrainer
from hushtune.models.template import Exchange, load_tokenizer, tokenize_exchange

datasets.disable_progress_bars()

# A round may have ten steps. Momentum or a falling rate would then waste its last pairs.
_EVEN_STEPS = {"adam_beta1": 0.0, "lr_scheduler_type": "constant"}
_IGNORED_LABEL = -100
_MADE_UP_PAIR = {"prompt": "Yes or no?", "chosen": " Yes.", "rejected": " No."}


@dataclass(frozen=True)
class Phase:
    """The length and learning rate of one run of training, and the folder for its checkpoints, if any."""

    epochs: int
    learning_rate: float
    checkpoints: Path | None = None


class Tuner:
    """Trains a LoRA adapter on a causal language model, by SFT, by DPO or on anchors."""

    def __init__(
        self,
        folder: Path,
        lora_rank: int,
        batch_size: int,
        max_tokens: int,
        seed: int,
        start: Path | None = None,
    ) -> None:
        """Load the model with a new adapter, or with the saved one at `start` to go on from."""
        set_seed(seed)
        self._tokenizer = load_tokenizer(folder)
        base = chat.load_model(folder)
        self._model: Any = (
            PeftModel.from_pretrained(base, start, is_trainable=True)
            if start
            else get_peft_model(base, lora_config(lora_rank))
        )
        # A saved adapter names its base by the hub's name, which PEFT would look up at each checkpoint.
        self._model.peft_config["default"].base_model_name_or_path = str(folder)
        self._max_tokens = min(max_tokens, chat.context_length(base))
        self._batch_size, self._seed = batch_size, seed

    def train_sft(self, pairs: Sequence[Json], phase: Phase) -> list[Json]:
        """Fine-tune the adapter on the pairs' chosen replies, and return the loss at each step."""
        exchanges = (self._tokenize_side(pair, "chosen") for pair in pairs)
        rows = [
            {"input_ids": e.question + e.answer, "labels": [_IGNORED_LABEL] * len(e.question) + e.answer}
            for e in exchanges
        ]
        return self._train("SFT", SFTTrainer, SFTConfig, rows, phase)

    def train_dpo(self, pairs: Sequence[Json], phase: Phase, beta: float) -> list[Json]:
        """Train the adapter by DPO, with its present weights as the reference. Return each step's loss.

        A pair may list, under `cut_off`, which of its two replies hit the token limit.
        """
        sides = (
            (self._tokenize_side(pair, "chosen"), self._tokenize_side(pair, "rejected")) for pair in pairs
        )
        rows = [
            {"prompt_ids": chosen.question, "chosen_ids": chosen.answer, "rejected_ids": rejected.answer}
            for chosen, rejected in sides
        ]
        trainer_type = SharedPromptTrainer if chat.has_plain_attention(self._model) else DPOTrainer
        return self._train("DPO", trainer_type, DPOConfig, rows, phase, beta=beta, **_EVEN_STEPS)

    def train_anchors(self, rows: Sequence[Json], phase: Phase) -> list[Json]:
        """Teach the adapter to copy or to `avoid` how each row's `reply` begins. Return each step's loss."""
        anchors = []
        for row in rows:
            exchange = tokenize_exchange(self._tokenizer, row["prompt"], row["reply"], self._max_tokens, True)
            anchors.append(anchoring.Anchor.from_exchange(exchange, row["avoid"]))
        return anchoring.train(self._model, anchors, phase.epochs, phase.learning_rate, self._seed)

    def save(self, folder: Path, base_model: str, revision: str) -> None:
        """Save the adapter and the tokenizer to the folder, recording the base model's name and revision."""
        self._model.save_pretrained(folder, selected_adapters=["default"], save_embedding_layers=False)
        save_tokenizer(self._tokenizer, folder)
        record_base_model(folder, base_model, revision)

    def free_memory(self) -> None:
        """Drop the weights. A finished trainer's reference cycles would keep them beside the next model's."""
        self._model.to("meta")

    def _tokenize_side(self, pair: Json, side: str) -> Exchange:
        """Tokenize a pair's prompt with its "chosen" or its "rejected" reply."""
        chosen_cut_off, rejected_cut_off = pair.get("cut_off", [False, False])
        cut_off = chosen_cut_off if side == "chosen" else rejected_cut_off
        return tokenize_exchange(self._tokenizer, pair["prompt"], pair[side], self._max_tokens, cut_off)

    def _train(
        self, label: str, trainer_type: Any, config_type: Any, rows: list[Json], phase: Phase, **options: Any
    ) -> list[Json]:
        """Run a TRL trainer on tokenized rows, from its last checkpoint if any. Return each step's loss."""
        if phase.epochs == 0:
            return []
        with tempfile.TemporaryDirectory() as scratch:
            folder = (phase.checkpoints or Path(scratch)) / label
            config = config_type(output_dir=str(folder), **self._build_trainer_options(phase), **options)
            data = datasets.Dataset.from_list(rows)
            # TRL's DPO insists on tokenizing, so it gets one made-up pair, and then the real rows.
            first = data if label == "SFT" else datasets.Dataset.from_list([_MADE_UP_PAIR])
            trainer = trainer_type(
                self._model, args=config, train_dataset=first, processing_class=self._tokenizer
            )
            trainer.train_dataset = data
            trainer.remove_callback(PrinterCallback)
            if phase.checkpoints:
                trainer.add_callback(CheckpointCallback(trainer.accelerator))
            steps = math.ceil(len(trainer.get_train_dataloader()) / config.gradient_accumulation_steps)
            with progress_bar(label, phase.epochs * steps) as advance:
                trainer.add_callback(_ProgressCallback(advance))
                if checkpoint := find_last_checkpoint(folder):
                    trainer.train(resume_from_checkpoint=checkpoint)
                else:
                    trainer.train()
        return [
            {"step": log["step"], "loss": log["loss"]} for log in trainer.state.log_history if "loss" in log
        ]

    def _build_trainer_options(self, phase: Phase) -> Json:
        """Return the training arguments that SFT and DPO share, for this phase and device."""
        device = best_device()
        # One row keeps a CPU's cores busy, needs no padding, and takes a fraction of a batch's memory.
        rows = 1 if device.type == "cpu" else self._batch_size
        return {
            "num_train_epochs": phase.epochs,
            "learning_rate": phase.learning_rate,
            "per_device_train_batch_size": rows,
            "gradient_accumulation_steps": self._batch_size // rows,
            "max_length": self._max_tokens,
            "seed": self._seed,
            "use_cpu": device.type == "cpu",
            "bf16": language_model_dtype(device).itemsize == 2,
            # It saves memory at the price of time, which only a GPU has to spare.
            "activation_checkpointing": device.type == "cuda",
            "dataloader_pin_memory": device.type == "cuda",
            "logging_steps": 1,
            "logging_nan_inf_filter": False,
            "disable_tqdm": True,
            "report_to": "none",
            "save_strategy": "no",
            # A kill may cut the newest short.
            "save_total_limit": 2,
            "ddp_find_unused_parameters": False,
        }


class _ProgressCallback(TrainerCallback):
    """Advances a progress bar as a trainer takes its steps."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        """Keep the function that advances the progress bar by a number of steps."""
        self._advance = advance

    def on_train_begin(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        """Advance the progress bar past the steps that a resumed run has taken already."""
        self._advance(state.global_step)

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        """Advance the progress bar by one step."""
        self._advance(1)
