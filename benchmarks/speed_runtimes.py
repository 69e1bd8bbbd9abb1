"""The fastest runtimes, as peers for speed.py. They need onnxruntime, openvino and ctranslate2."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from hushtune.models import hub
from hushtune.pipelines.preferences.settings import Candidates, Embed

ONNX = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"


def onnx_runtime(texts: list[str], batch_size: int) -> tuple[float, np.ndarray]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(hf_hub_download(*ONNX))
    return _embedded(lambda inputs: session.run(None, inputs)[0], texts, batch_size)


def open_vino(texts: list[str], batch_size: int) -> tuple[float, np.ndarray]:
    import openvino

    model = openvino.Core().compile_model(hf_hub_download(*ONNX), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return _embedded(lambda inputs: model(inputs)[0], texts, batch_size)


def _embedded(run: Callable, texts: list[str], batch_size: int) -> tuple[float, np.ndarray]:
    """Sorted by their tokens, and padded to each batch's longest, which hushtune may not do."""
    tokenizer = Tokenizer.from_file(str(hub.fetch_tokenizer_file(Embed().model, Path())))
    tokenizer.enable_truncation(Embed().max_tokens - 1)
    tokenizer.no_padding()

    def vectors(some: list[str]) -> np.ndarray:
        tokens = [each.ids for each in tokenizer.encode_batch_fast(some)]
        order, pooled = np.argsort(list(map(len, tokens))), []
        for start in range(0, len(order), batch_size):
            batch = [tokens[number] for number in order[start : start + batch_size]]
            ids = np.array([row + [0] * (len(batch[-1]) - len(row)) for row in batch])
            inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
            pooled.append(np.einsum("ntd,nt->nd", run(inputs), np.sign(ids).astype(np.float32)))
        rows = np.concatenate(pooled)[np.argsort(order)]
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    vectors(texts[:8])
    start, found = time.perf_counter(), vectors(texts)
    return time.perf_counter() - start, found


def c_translate(prompts: list[str], precision: str, batch_size: int, workers: int) -> float:
    """Tokens a second, with hushtune's law of sampling. The workers share the cores."""
    import ctranslate2

    from hushtune.models import template

    sampling = Candidates()
    tokenizer = template.load_tokenizer(source := hub.fetch(sampling.model, Path()))
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(str(source)).convert(folder, None, "float32", force=True)
        threads = {"inter_threads": workers, "intra_threads": (os.cpu_count() or 1) // workers}
        generator = ctranslate2.Generator(folder, compute_type=precision, **threads)
    questions = [
        tokenizer.convert_ids_to_tokens(template.tokenize_question(tokenizer, p, 1024)) for p in prompts
    ]
    law = {"sampling_topk": 50, "sampling_temperature": sampling.temperature, "return_end_token": True}
    law |= {"num_hypotheses": sampling.per_prompt, "include_prompt_in_result": False}
    generator.generate_batch(questions[:1], max_length=2, **law)
    start = time.perf_counter()
    results = generator.generate_batch(
        questions, max_batch_size=batch_size, max_length=sampling.max_tokens, **law
    )
    return sum(len(reply) for result in results for reply in result.sequences) / (time.perf_counter() - start)
