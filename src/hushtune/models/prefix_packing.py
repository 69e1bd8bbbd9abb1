"""A decoder run on many texts with no padding, and with each shared beginning read only once.

A text is a list of segments, such as a prompt, a reply and a closing. Segments are cut into pieces, which
form a tree: texts that begin with the same segments share those pieces. The pieces are packed into rows of
one length, and each attends to itself and to its ancestors' stored keys and values.

A text's states still depend on that text alone, bit for bit. Where a segment is cut follows from its own
length. Attention runs on each piece by itself. Every other layer treats each token apart, in a matrix whose
shape never changes.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface

Tokens = NDArray[np.int32]
Segments = Sequence[Tokens]
"""One text, in the parts that it may share with others. None is empty."""

ATTENTION_NAME = "hushtune_prefix_tree"
# In these, tokens meet only in plain causal attention.
_PLAIN_DECODERS = {"llama", "mistral", "qwen2", "qwen3", "smollm3", "granite", "olmo2"}
# The others stretch positions to suit the longest text in a row.
_FIXED_ROPE_TYPES = {"default", "linear", "llama3", "yarn"}
# How many pieces that do not fit may be passed over, to fill a row's end with shorter ones.
_LOOKAHEAD = 24


class SegmentStates(NamedTuple):
    """What is kept of the last layer's states over one segment, in float32."""

    total: torch.Tensor
    last: torch.Tensor


@dataclass(eq=False)
class _Piece:
    """A run of tokens, with the keys and values that later pieces attend to.

    Only its descendants refer to it, so those are freed as soon as the last of them has been read.
    """

    tokens: Tokens
    parent: "_Piece | None"
    position: int
    segment: int
    """The index of the distinct segment that it is part of."""
    is_placed: bool = False
    keys_and_values: dict[int, torch.Tensor] = field(default_factory=dict)
    """By layer."""

    def list_lineage(self) -> list["_Piece"]:
        """Return its ancestors from the root down, and then itself."""
        lineage = [self]
        while lineage[-1].parent:
            lineage.append(lineage[-1].parent)
        return lineage[::-1]


class _Placement(NamedTuple):
    """Where a piece lies in its row, and what it attends to."""

    span: slice
    lineage: list[_Piece]


def supports(config: Any) -> bool:
    """Return whether texts can be packed for a model with this configuration."""
    if config.model_type not in _PLAIN_DECODERS or getattr(config, "sliding_window", None):
        return False
    return config.rope_parameters["rope_type"] in _FIXED_ROPE_TYPES


@torch.inference_mode()
def read_packed(model: Any, texts: Sequence[Segments], row_length: int) -> list[list[SegmentStates]]:
    """Run a decoder on the texts, and return the states of each segment of each text.

    Args:
        model: A base model that `supports` accepts, whose attention is `ATTENTION_NAME`.
        texts: Those that begin alike should be neighbours, or their stored keys take much memory.
        row_length: The number of tokens in every call to the model.
    """
    waiting, segments_by_text = _build_tree(texts, row_length // 2)
    states: dict[int, SegmentStates] = {}
    for row in _fill_rows(waiting, row_length):
        for piece, hidden in zip(row, _run_row(model, row, row_length), strict=True):
            total = hidden.sum(dim=0)
            if piece.segment in states:
                total += states[piece.segment].total
            states[piece.segment] = SegmentStates(total, hidden[-1].clone())
    return [[states[segment] for segment in segments] for segments in segments_by_text]


@torch.inference_mode()
def rounds_alike(model: Any, row_length: int) -> bool:
    """Return whether one made-up text gets the very same states at every place in a row."""
    # A prime number of tokens, so that the copies meet a kernel's tiles at every offset, up to the row's end.
    tokens = np.arange(1, 8, dtype=np.int32)
    copies, rest = divmod(row_length, len(tokens))
    row = [_Piece(some, None, 0, 0) for some in [tokens[:rest]] * bool(rest) + [tokens] * copies]
    states = _run_row(model, row, row_length)
    return all(torch.equal(each, states[-1]) for each in states[-copies:])


def _build_tree(texts: Sequence[Segments], longest_piece: int) -> tuple[deque[_Piece], list[list[int]]]:
    """Return the distinct pieces, each after its parent, and the indices of each text's segments."""
    pieces: deque[_Piece] = deque()
    last_pieces: dict[tuple[_Piece | None, bytes], _Piece] = {}
    segments_by_text = []
    for text in texts:
        parent, position, segments = None, 0, []
        for tokens in text:
            key = parent, tokens.tobytes()
            if key not in last_pieces:
                for start in range(0, len(tokens), longest_piece):
                    some = tokens[start : start + longest_piece]
                    parent = _Piece(some, parent, position + start, segment=len(last_pieces))
                    pieces.append(parent)
                last_pieces[key] = pieces[-1]
            parent, position = last_pieces[key], position + len(tokens)
            segments.append(parent.segment)
        segments_by_text.append(segments)
    return pieces, segments_by_text


def _fill_rows(waiting: deque[_Piece], row_length: int) -> Iterator[list[_Piece]]:
    """Take the pieces out of `waiting` a row at a time, and never one before its parent."""
    while waiting:
        row, passed_over, room = list[_Piece](), list[_Piece](), row_length
        while waiting and room and len(passed_over) < _LOOKAHEAD:
            piece = waiting.popleft()
            if len(piece.tokens) <= room and (piece.parent is None or piece.parent.is_placed):
                piece.is_placed = True
                room -= len(piece.tokens)
                row.append(piece)
            else:
                passed_over.append(piece)
        waiting.extendleft(reversed(passed_over))
        yield row


def _run_row(model: Any, row: Sequence[_Piece], row_length: int) -> list[torch.Tensor]:
    """Run the model on pieces laid end to end, and return the last layer's states of each."""
    ids, positions = np.zeros((2, 1, row_length), np.int64)
    placements, start = [], 0
    for piece in row:
        span = slice(start, start + len(piece.tokens))
        ids[0, span], positions[0, span] = piece.tokens, piece.position + np.arange(len(piece.tokens))
        placements.append(_Placement(span, piece.list_lineage()))
        start = span.stop
    hidden = model(
        input_ids=torch.from_numpy(ids).to(model.device),
        position_ids=torch.from_numpy(positions).to(model.device),
        use_cache=False,
        placements=placements,
    ).last_hidden_state[0]
    # A copy, so that where a piece lay in memory cannot choose the kernel that sums it.
    return [hidden[placement.span].to(torch.float32, copy=True) for placement in placements]


def _attend_to_lineage(
    module: Any, *states: torch.Tensor, scaling: float, placements: Sequence[_Placement], **unused: Any
) -> tuple[torch.Tensor, None]:
    """Compute attention for each piece of a row by itself, over its ancestors and its own earlier tokens."""
    query, key, value, _ = states
    keys_and_values, layer = torch.stack([key, value]), module.layer_idx
    mixed = query.new_zeros(query.transpose(1, 2).shape)
    for span, lineage in placements:
        lineage[-1].keys_and_values[layer] = keys_and_values[:, :, :, span].clone()
        keys, values = torch.cat([piece.keys_and_values[layer] for piece in lineage], dim=3)
        mask = _build_causal_mask(span.stop - span.start, keys.shape[2], query.dtype, query.device)
        mixed[:, span] = torch.nn.functional.scaled_dot_product_attention(
            query[:, :, span].contiguous(), keys, values, mask, scale=scaling, enable_gqa=True
        ).transpose(1, 2)
    return mixed, None


@lru_cache(maxsize=64)
def _build_causal_mask(queries: int, keys: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Return the additive mask under which the last `queries` of `keys` tokens see no later token."""
    return torch.full((queries, keys), -torch.inf, dtype=dtype, device=device).triu(keys - queries + 1)


AttentionInterface.register(ATTENTION_NAME, _attend_to_lineage)
