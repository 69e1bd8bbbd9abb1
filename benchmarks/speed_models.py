"""Both sides of the model work that speed.py compares. Each warms up before it is timed."""

import tempfile
import time
from pathlib import Path

import numpy as np

from hushtune.models import hub
from hushtune.pipelines.preferences.settings import Align, Candidates, Embed

SAMPLING, ALIGN = Candidates(), Align()
# TRL's default, which hushtune is given too, so that the losses can be compared.
DPO_BATCH = 8


def encode(texts: list[str]) -> tuple[float, np.ndarray]:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(hub.fetch(Embed().model, Path())))
    # hushtune always leaves one token of padding.
    model.max_seq_length = Embed().max_tokens - 1
    model.encode(texts[:8])
    start = time.perf_counter()
    vectors = model.encode(texts, batch_size=64, normalize_embeddings=True)
    return time.perf_counter() - start, vectors


def embed(texts: list[str]) -> tuple[float, np.ndarray]:
    from hushtune.models.embedding import Embedder

    embedder = Embedder(hub.fetch(Embed().model, Path()), Embed().max_tokens)
    embedder.embed([""] * 8, texts[:8])
    start = time.perf_counter()
    vectors = embedder.embed([""] * len(texts), texts)
    return time.perf_counter() - start, vectors


def generate(prompts: list[str], batch_size: int) -> float:
    """Tokens a second. The peer gets hushtune's precision, and prompts that are sorted by length."""
    from transformers import AutoModelForCausalLM

    from hushtune.models import device, template

    folder, place = hub.fetch(SAMPLING.model, Path()), device.best_device()
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=device.language_model_dtype(place)).to(place)
    tokenizer = template.load_tokenizer(folder)
    law = {"do_sample": True, "temperature": SAMPLING.temperature, "top_k": 50, "top_p": 1.0}

    def tokens(questions: list[str], most: int) -> int:
        inputs = tokenizer(questions, return_tensors="pt", padding=True, add_special_tokens=False).to(place)
        output = model.generate(
            **inputs, max_new_tokens=most, num_return_sequences=SAMPLING.per_prompt, **law
        )
        ended = (output[:, inputs.input_ids.shape[1] :] == tokenizer.eos_token_id).cumsum(dim=1)
        return int((ended.cumsum(dim=1) <= 1).sum())

    questions = sorted(
        (template.render_question(tokenizer, template.make_user_turn(prompt)) for prompt in prompts), key=len
    )
    tokens(questions[:1], 2)
    start = time.perf_counter()
    count = sum(
        tokens(questions[n : n + batch_size], SAMPLING.max_tokens) for n in range(0, len(prompts), batch_size)
    )
    return count / (time.perf_counter() - start)


def write(prompts: list[str]) -> float:
    from hushtune.models.generation import Writer
    from hushtune.models.replies import Sampling

    writer = Writer(hub.fetch(SAMPLING.model, Path()))
    writer.replies(prompts[:1], 2)
    start = time.perf_counter()
    batches = writer.token_batches(
        prompts, Sampling(SAMPLING.max_tokens, SAMPLING.per_prompt, SAMPLING.temperature)
    )
    count = sum(len(reply) for batch in batches for replies in batch.values() for reply in replies)
    return count / (time.perf_counter() - start)


def trl_dpo(pairs: list[dict]) -> tuple[float, float]:
    """Seconds for an epoch, and its mean loss."""
    import datasets
    import torch
    from transformers import AutoModelForCausalLM, PrinterCallback
    from trl import DPOConfig, DPOTrainer

    from hushtune.models import device
    from hushtune.models.adapters import lora_config
    from hushtune.readers.layouts.exports import to_conversational

    # Its default is bfloat16, which takes many times as long where the CPU lacks it.
    dtype = device.language_model_dtype(device.best_device())

    def epoch(rows: list[dict]) -> tuple[float, float]:
        model = AutoModelForCausalLM.from_pretrained(hub.fetch(ALIGN.model, Path()), dtype=dtype)
        with tempfile.TemporaryDirectory() as folder:
            same_work = {"num_train_epochs": 1, "learning_rate": ALIGN.dpo_learning_rate, "seed": 0}
            same_work["bf16"] = dtype == torch.bfloat16
            quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True}
            config = DPOConfig(folder, use_cpu=not torch.cuda.is_available(), **same_work, **quiet)
            start, data = time.perf_counter(), datasets.Dataset.from_list(rows)
            trainer = DPOTrainer(
                model, args=config, train_dataset=data, peft_config=lora_config(ALIGN.lora_rank)
            )
            trainer.remove_callback(PrinterCallback)
            loss = trainer.train().training_loss
            return time.perf_counter() - start, loss

    datasets.disable_progress_bars()
    rows = list(map(to_conversational, pairs))
    epoch(rows[:1])
    return epoch(rows)


def our_dpo(pairs: list[dict]) -> tuple[float, float]:
    from hushtune.models.tuning import Phase, Tuner

    def epoch(rows: list[dict]) -> tuple[float, float]:
        tuner = Tuner(hub.fetch(ALIGN.model, Path()), ALIGN.lora_rank, DPO_BATCH, ALIGN.max_tokens, seed=0)
        start = time.perf_counter()
        steps = tuner.train_dpo(rows, Phase(1, ALIGN.dpo_learning_rate), ALIGN.beta)
        return time.perf_counter() - start, float(np.mean([step["loss"] for step in steps]))

    epoch(pairs[:1])
    return epoch(pairs)
