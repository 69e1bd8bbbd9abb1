"""BERT on the CPU with no padding: texts lie end to end in rows of one length, and a core takes a row.

A text's features still depend on that text alone. Attention runs on each text by itself, and every other
layer treats each token apart, in a matrix whose shape never changes.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface

T = TypeVar("T")
Row = list[int]
"""The numbers of the texts that it holds."""

_NAME = "hushtune_packed"


def supports(transformer: Any) -> bool:
    """Other architectures may mix tokens outside attention, or count positions in their own way."""
    return bool(type(transformer).__name__ == "BertModel" and not transformer.config.is_decoder)


def pack_rows(lengths: Sequence[int], room: int) -> list[Row]:
    """Each row takes the longest text that still fits."""
    waiting, rows = sorted(range(len(lengths)), key=lengths.__getitem__), list[Row]()
    while waiting:
        rows.append([])
        left = room
        while fitting := bisect_right(waiting, left, key=lengths.__getitem__):
            rows[-1].append(waiting.pop(fitting - 1))
            left -= lengths[rows[-1][-1]]
    return rows


def encode_packed(
    transformer: Any,
    texts: Sequence[NDArray[np.int32]],
    room: int,
    pooled: Callable[[torch.Tensor, torch.Tensor], T],
) -> list[T]:
    """`pooled` gets a text's last and middle layers, as a batch of one."""

    @torch.inference_mode()
    def of_row(row: Row) -> dict[int, T]:
        layers = _layers(transformer, [texts[number] for number in row], room)
        return {number: pooled(*two) for number, two in zip(row, layers, strict=True)}

    with _attention_by_text(transformer), _a_thread_a_core() as pool:
        rows = pool.map(of_row, pack_rows(list(map(len, texts)), room))
        found = {number: result for row in rows for number, result in row.items()}
    return [found[number] for number in range(len(texts))]


def _layers(
    transformer: Any, texts: Sequence[NDArray[np.int32]], room: int
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    spans = [slice(*ends) for ends in pairwise(accumulate(map(len, texts), initial=0))]
    ids, positions, types = np.zeros((3, 1, room), np.int64)
    for text, span in zip(texts, spans, strict=True):
        ids[0, span], positions[0, span] = text, np.arange(len(text))
    inputs = {"input_ids": ids, "position_ids": positions, "token_type_ids": types}
    tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
    layers = transformer(**tensors, spans=spans, output_hidden_states=True).hidden_states
    return [(layers[-1][:, span], layers[len(layers) // 2][:, span]) for span in spans]


def _attention(
    module: Any, *states: torch.Tensor, scaling: float, spans: Sequence[slice], **unused: Any
) -> tuple[torch.Tensor, None]:
    query, key, value, _ = states
    mixed = torch.zeros_like(query)
    for span in spans:
        mixed[:, :, span] = torch.nn.functional.scaled_dot_product_attention(
            query[:, :, span], key[:, :, span], value[:, :, span], scale=scaling
        )
    return mixed.transpose(1, 2), None


AttentionInterface.register(_NAME, _attention)


@contextmanager
def _attention_by_text(transformer: Any) -> Iterator[None]:
    transformer.set_attn_implementation(_NAME)
    try:
        yield
    finally:
        transformer.set_attn_implementation("sdpa")


@contextmanager
def _a_thread_a_core() -> Iterator[ThreadPoolExecutor]:
    """Cores that share one small matrix wait for each other."""
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
