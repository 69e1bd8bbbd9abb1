"""BERT on the CPU with no padding: texts lie end to end in rows of one length, and a core takes a row.

A text's features still depend on that text alone. Attention runs on each text by itself, and every other
layer treats each token apart, in a matrix whose shape never changes.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface

from hushtune.models.device import single_threaded_workers

T = TypeVar("T")
Row = list[int]
"""The indices of the texts that a row holds."""

_ATTENTION_NAME = "hushtune_packed"


def supports(transformer: Any) -> bool:
    """Return whether texts can be packed for this model, which holds only for a BERT encoder.

    Other architectures may mix tokens outside attention, or count positions in their own way.
    """
    return bool(type(transformer).__name__ == "BertModel" and not transformer.config.is_decoder)


def pack_rows(lengths: Sequence[int], row_length: int) -> list[Row]:
    """Pack texts of these lengths into rows of `row_length` tokens, and return the indices in each row.

    Each row takes the longest text that still fits, until none does.
    """
    waiting, rows = sorted(range(len(lengths)), key=lengths.__getitem__), list[Row]()
    while waiting:
        rows.append([])
        left = row_length
        while fitting := bisect_right(waiting, left, key=lengths.__getitem__):
            rows[-1].append(waiting.pop(fitting - 1))
            left -= lengths[rows[-1][-1]]
    return rows


def encode_packed(
    transformer: Any,
    texts: Sequence[NDArray[np.int32]],
    row_length: int,
    pool_layers: Callable[[torch.Tensor, torch.Tensor], T],
) -> list[T]:
    """Run a BERT on texts packed end to end, and return what `pool_layers` makes of each text, in order.

    `pool_layers` gets a text's last and middle layers, as a batch of one.
    """

    @torch.inference_mode()
    def encode_row(row: Row) -> dict[int, T]:
        """Run one packed row, and return its texts' pooled results by index."""
        layers = _run_packed_row(transformer, [texts[number] for number in row], row_length)
        return {number: pool_layers(*two) for number, two in zip(row, layers, strict=True)}

    with _use_packed_attention(transformer), single_threaded_workers(torch.get_num_threads()) as pool:
        rows = pool.map(encode_row, pack_rows(list(map(len, texts)), row_length))
        found = {number: result for row in rows for number, result in row.items()}
    return [found[number] for number in range(len(texts))]


def _run_packed_row(
    transformer: Any, texts: Sequence[NDArray[np.int32]], row_length: int
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Run the model on texts laid end to end in one row, and return each text's last and middle layers."""
    spans = [slice(*ends) for ends in pairwise(accumulate(map(len, texts), initial=0))]
    ids, positions, types = np.zeros((3, 1, row_length), np.int64)
    for text, span in zip(texts, spans, strict=True):
        ids[0, span], positions[0, span] = text, np.arange(len(text))
    inputs = {"input_ids": ids, "position_ids": positions, "token_type_ids": types}
    tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
    layers = transformer(**tensors, spans=spans, output_hidden_states=True).hidden_states
    return [(layers[-1][:, span], layers[len(layers) // 2][:, span]) for span in spans]


def _attend_within_texts(
    module: Any, *states: torch.Tensor, scaling: float, spans: Sequence[slice], **unused: Any
) -> tuple[torch.Tensor, None]:
    """Compute attention for each text's span of a packed row by itself, so that no text sees another."""
    query, key, value, _ = states
    mixed = torch.zeros_like(query)
    for span in spans:
        mixed[:, :, span] = torch.nn.functional.scaled_dot_product_attention(
            query[:, :, span], key[:, :, span], value[:, :, span], scale=scaling
        )
    return mixed.transpose(1, 2), None


AttentionInterface.register(_ATTENTION_NAME, _attend_within_texts)


@contextmanager
def _use_packed_attention(transformer: Any) -> Iterator[None]:
    """Make the model attend within each packed text alone, inside the `with` block."""
    transformer.set_attn_implementation(_ATTENTION_NAME)
    try:
        yield
    finally:
        transformer.set_attn_implementation("sdpa")
