"""A reader's speed and memory on this machine, from a trial of a few seconds that downloads no weights.

It times one layer of the model's own shape, with random weights. Every layer takes as long as any other.
"""

import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from transformers import AutoConfig, AutoModel

from hushtune.models import prefix_packing, reader
from hushtune.models.device import best_device, language_model_dtype, single_threaded_workers
from hushtune.models.prefix_packing import Segments
from hushtune.models.prepacked import prepack_linear_layers

# The trial's own table of token embeddings need not be the model's size.
_VOCABULARY = 256


class ReaderCost(NamedTuple):
    """What reading costs on this machine."""

    tokens_per_second: float
    memory: float
    """In bytes: the process, with the weights that are read."""


@cache
def measure_reader(folder: Path, has_head: bool, texts: tuple[tuple[str, str], ...]) -> ReaderCost:
    """Time a reader on public prompts and replies. `folder` need hold only the model's `config.json`."""
    config, device = AutoConfig.from_pretrained(folder).get_text_config(), best_device()
    depth, vocabulary = reader.count_layers_to_read(config, has_head), config.vocab_size
    is_packed, row_length = prefix_packing.supports(config), reader.choose_row_length(device)
    reader.keep_first_layers(config, 1)
    config.vocab_size, config.pad_token_id = _VOCABULARY, 0
    dtype, base_memory = language_model_dtype(device), psutil.Process().memory_info().rss
    attention = prefix_packing.ATTENTION_NAME if is_packed else None
    model = AutoModel.from_config(config, dtype=dtype, attn_implementation=attention).to(device).eval()
    layer_weights = sum(each.numel() for each in model.parameters()) - _VOCABULARY * config.hidden_size
    if is_packed:
        prepack_linear_layers(model, row_length)
    segments = [_stand_in_for_tokens(*text) for text in texts]

    @torch.inference_mode()
    def read(some: Sequence[Segments]) -> None:
        """Run the layer on the texts, as a reader would, and wait for the result."""
        if is_packed:
            prefix_packing.read_packed(model, some, row_length)[-1][-1].last.cpu()
            return
        for text in some:
            ids = torch.cat([torch.from_numpy(part) for part in text])[None]
            model(input_ids=ids.to(device, torch.long)).last_hidden_state.cpu()

    workers = reader.count_workers(device)
    with single_threaded_workers(workers) as pool:
        list(pool.map(read, [segments[:1]] * workers))
        start = time.perf_counter()
        list(pool.map(read, [segments] * workers))
        seconds = time.perf_counter() - start
    weights = depth * layer_weights + vocabulary * config.hidden_size
    speed = workers * reader.count_tokens(segments) / (depth * seconds)
    return ReaderCost(speed, base_memory + 1.25 * weights * dtype.itemsize)


def _stand_in_for_tokens(*texts: str) -> Segments:
    """Return a segment for each text, of every fourth byte: about as many as it has tokens."""
    return [torch.tensor(list(text.encode()[::4]), dtype=torch.int32).numpy() for text in texts]
