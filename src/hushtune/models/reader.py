"""A reader: a chat model or a reward model that reads a prompt and its reply, for the states that it forms.

A reply's row depends on its own prompt and reply alone, bit for bit. Common decoders get that from
`prefix_packing`. Any other model is given one text at a time, with no padding.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from hushtune.base.errors import BadInput
from hushtune.models import hub, prefix_packing
from hushtune.models.device import (
    best_device,
    describe_numerics,
    language_model_dtype,
    prepare_memory,
    silence_transformers,
    single_threaded_workers,
)
from hushtune.models.encoder import Vectors
from hushtune.models.prefix_packing import Segments, SegmentStates
from hushtune.models.prepacked import prepack_linear_layers
from hushtune.models.reader_tokens import ReaderTokenizer, find_frame

# The share of a chat model's layers that is run. The later ones turn to choosing the next word.
_DEPTH = 0.68
# In tokens. A core multiplies at nearly full speed from this many rows on, and a GPU needs more.
_ROW_LENGTHS = {"cpu": 256, "other": 2048}
# What each worker reads between two saves to the cache.
_SHARD_ROWS = 32


def count_layers_to_read(config: Any, has_head: bool) -> int:
    """Return how many of a model's layers a reader runs. A head needs them all."""
    layers: int = config.get_text_config().num_hidden_layers
    return layers if has_head else math.ceil(_DEPTH * layers)


def keep_first_layers(config: Any, count: int) -> None:
    """Change a model's configuration so that it has only its first `count` layers."""
    config = config.get_text_config()
    config.num_hidden_layers = count
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:count]


def count_workers(device: torch.device) -> int:
    """Return how many rows are read at once: one on each of the CPU's threads, or one on a GPU."""
    return torch.get_num_threads() if device.type == "cpu" else 1


def choose_row_length(device: torch.device) -> int:
    """Return the number of tokens in each call to a packed decoder on this device."""
    return _ROW_LENGTHS.get(device.type, _ROW_LENGTHS["other"])


class Reader:
    """Turns a prompt and a reply into a row of the model's own states.

    A chat model gives three states side by side: their mean over the reply, the one at the reply's end token,
    and the one after the cue that follows it. A model with a classification head gives its logits, and then
    the state that they come from, at length 1.
    """

    is_verbatim = False
    """Whether every prompt is read, as one turn, whatever its speaker labels and its script."""

    def __init__(self, folder: Path, max_tokens: int, prompt: str | None = None) -> None:
        """Load the model once, without the layers that are not read. A reader takes no `prompt`.

        Raises:
            BadInput: The model's files lack a weight, or its template leaves no room for text.
        """
        prepare_memory()
        self._device, self.has_head = best_device(), hub.is_classifier(folder)
        config = AutoConfig.from_pretrained(folder)
        self._is_packed = prefix_packing.supports(config)
        self._row_length = choose_row_length(self._device)
        self._model = self._load_model(folder, config)
        self._head = _find_head(self._model) if self.has_head else None
        self.hidden_size = int(self._head.in_features if self._head else config.get_text_config().hidden_size)
        self._tokenizer = self._load_tokenizer(folder, max_tokens)
        if self._is_packed:
            prepack_linear_layers(self._model.base_model, self._row_length)
        if not self._is_packed or self._device.type != "cpu":
            # If the longest text needs too much memory or too many positions, no private one must show it.
            self.vectors(self.tokenize_pairs([("", "word " * max_tokens)]))

    @cached_property
    def numerics_fingerprint(self) -> str:
        """A description of all that a row's last bits depend on, besides the model and the text."""
        shapes = _DEPTH, self._row_length, self._is_packed and self._shares_rows, self._tokenizer.describe()
        return str([self._model.dtype, describe_numerics(self._device), shapes])

    def output_width(self, with_middle_layer: bool = False) -> int:
        """Return the number of columns that `vectors` gives."""
        return self._head.out_features + self.hidden_size if self._head else 3 * self.hidden_size

    def tokenize_pairs(self, texts: Sequence[tuple[str, str]]) -> list[Segments]:
        """Return the segments of each (prompt, reply) pair. One that is not to be read has none."""
        return self._tokenizer.tokenize_pairs(texts)

    def shards(self, texts: Sequence[Segments]) -> list[list[int]]:
        """Split tokenized texts into shards, and return the indices in each. A prompt's stay together."""
        size = _SHARD_ROWS * self._row_length * count_workers(self._device)
        return _split_by_prompt(texts, math.ceil(count_tokens(texts) / size))

    def vectors(self, texts: Sequence[Segments], with_middle_layer: bool = False) -> Vectors:
        """Read the tokenized texts of one shard, and return a row for each. An unread text's is zero."""
        vectors = np.zeros((len(texts), self.output_width()), np.float32)
        numbers = [number for number, text in enumerate(texts) if text]
        read = self._read_packed if self._is_packed else self._read_one_at_a_time
        for number, states in zip(numbers, read([texts[number] for number in numbers]), strict=True):
            vectors[number] = self._build_row(texts[number], states)
        return vectors

    def _build_row(self, text: Segments, states: Sequence[SegmentStates]) -> Vectors:
        """Return a text's row, from the states of its segments."""
        if not self._head:
            reply, cue = states[-2:]
            return torch.cat([reply.total / len(text[-2]), reply.last, cue.last]).cpu().numpy()
        state = states[-1].last.cpu().numpy()
        head = {name: part.detach().float().cpu().numpy() for name, part in self._head.named_parameters()}
        logits = np.einsum("d,kd->k", state, head["weight"]) + head.get("bias", 0)
        return np.concatenate([logits, state / max(float(np.linalg.norm(state)), 1e-12)], dtype=np.float32)

    def _read_packed(self, texts: Sequence[Segments]) -> list[list[SegmentStates]]:
        """Return the states of each text's segments, with the texts divided among the workers."""
        if self._shares_rows:
            parts = _split_by_prompt(texts, count_workers(self._device))
        else:
            parts = [[number] for number in range(len(texts))]

        def read_part(part: list[int]) -> dict[int, list[SegmentStates]]:
            """Read the texts with these indices, and return their states by index."""
            some = [texts[number] for number in part]
            states = prefix_packing.read_packed(self._model.base_model, some, self._row_length)
            return dict(zip(part, states, strict=True))

        with single_threaded_workers(count_workers(self._device)) as pool:
            found = {number: each for part in pool.map(read_part, parts) for number, each in part.items()}
        return [found[number] for number in range(len(texts))]

    @cached_property
    def _shares_rows(self) -> bool:
        """Whether texts may share a row, since these kernels round alike wherever a text lies in it."""
        with single_threaded_workers(1) as pool:
            probe = pool.submit(prefix_packing.rounds_alike, self._model.base_model, self._row_length)
            return probe.result()

    @torch.inference_mode()
    def _read_one_at_a_time(self, texts: Sequence[Segments]) -> list[list[SegmentStates]]:
        """Return the states of each text's segments or, if the model has a head, the state that it reads."""
        found = []
        for text in texts:
            ids = torch.from_numpy(np.concatenate(text)).to(self._device, torch.long)[None]
            if self._head:
                state = self._find_state_for_head(ids)
                found.append([SegmentStates(state, state)])
                continue
            hidden = self._model(input_ids=ids, use_cache=False).last_hidden_state[0].float()
            spans = pairwise(accumulate(map(len, text), initial=0))
            found.append([SegmentStates(hidden[a:b].sum(dim=0), hidden[b - 1].clone()) for a, b in spans])
        return found

    def _find_state_for_head(self, ids: torch.Tensor) -> torch.Tensor:
        """Run the whole model on one text, and return the state that its head is given."""
        given: list[torch.Tensor] = []
        inputs = {"input_ids": ids, **self._tokenizer.mark_token_types(ids)}
        assert self._head is not None
        with self._head.register_forward_pre_hook(lambda head, arguments: given.append(arguments[0])):
            self._model(**inputs)
        # A decoder's head is given every position, of which the last counts.
        return given[0].reshape(-1, self.hidden_size)[-1].to(torch.float32, copy=True)

    def _load_model(self, folder: Path, config: Any) -> Any:
        """Load the layers that are read, with any head. Raise `BadInput` if the files lack a weight."""
        keep_first_layers(config, count_layers_to_read(config, self.has_head))
        # Decoders are trained in bfloat16. Other models with a head are small, and may not bear it.
        is_decoder = self._is_packed or not self.has_head
        kind: Any = AutoModelForSequenceClassification if self.has_head else AutoModel
        # The library would report each layer that is left out.
        with silence_transformers():
            model, loaded = kind.from_pretrained(
                folder,
                config=config,
                dtype=language_model_dtype(self._device) if is_decoder else torch.float32,
                attn_implementation=prefix_packing.ATTENTION_NAME if self._is_packed else None,
                use_safetensors=True,
                output_loading_info=True,
            )
        # They would be drawn at random, and afresh in each process.
        if missing := sorted(loaded["missing_keys"]):
            raise BadInput(f"embed.model's weights lack {missing[0]}.")
        return model.to(self._device).eval()

    def _load_tokenizer(self, folder: Path, max_tokens: int) -> ReaderTokenizer:
        """Load the tokenizer, for texts of `max_tokens` or as many as the model takes."""
        tokenizer, config = AutoTokenizer.from_pretrained(folder), self._model.config.get_text_config()
        # A classifier with several labels judges a text by itself, and one with a single output an exchange.
        frame = find_frame(tokenizer, not self.has_head, not self._head or self._head.out_features == 1)
        if self._head:
            # The model's own score is taken at the last token that is not padding.
            padding = config.pad_token_id
            if padding is None:
                padding = tokenizer.convert_tokens_to_ids(tokenizer.pad_token or tokenizer.eos_token)
            while frame.closing and frame.closing[-1] == padding:
                frame.closing.pop()
        # RoBERTa's positions start at 2, and the tokenizer leaves only one spare.
        positions = getattr(config, "max_position_embeddings", math.inf) - (not self.is_verbatim)
        limit = int(min(max_tokens, positions))
        return ReaderTokenizer(
            tokenizer,
            frame,
            min(limit, tokenizer.model_max_length),
            self._model.get_input_embeddings().num_embeddings,
            has_cue=not self.has_head,
            is_verbatim=self.is_verbatim,
        )


class VerbatimReader(Reader):
    """The reader of a classifier that is also the encoder. Rewards were trained on its view of a prompt."""

    is_verbatim = True


def count_tokens(texts: Sequence[Segments]) -> int:
    """Return how many tokens a reader runs for these texts, with each shared beginning counted once."""
    lengths = {}
    for text in texts:
        for end, segment in enumerate(text, 1):
            lengths[b"/".join(part.tobytes() for part in text[:end])] = len(segment)
    return sum(lengths.values())


def _split_by_prompt(texts: Sequence[Segments], count: int) -> list[list[int]]:
    """Deal the texts' indices into at most `count` parts of about equal work, keeping a prompt's together."""

    def get_prompt(number: int) -> bytes:
        """Return all that comes before a text's reply."""
        return b"".join(segment.tobytes() for segment in texts[number][:-2])

    groups = [list(some) for _, some in groupby(sorted(range(len(texts)), key=get_prompt), get_prompt)]
    parts, loads = [list[int]() for _ in range(max(count, 1))], np.zeros(max(count, 1))
    sized = [(count_tokens([texts[number] for number in group]), group) for group in groups]
    for tokens, group in sorted(sized, reverse=True):
        lightest = int(loads.argmin())
        parts[lightest] += group
        loads[lightest] += tokens
    return [part for part in parts if part]


def _find_head(model: Any) -> Any:
    """Return the model's classification head: its last linear layer with one output for each label."""
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    return [layer for layer in layers if layer.out_features == model.config.num_labels][-1]
