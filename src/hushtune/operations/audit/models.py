"""Tiny models with random weights and made-up words, so that the audit downloads nothing."""

import math
from itertools import product
from pathlib import Path
from typing import Any

from scipy.linalg import hadamard

from hushtune.base.arrays import Floats

ENCODER, GENERATOR, SEPARATOR = "encoder", "generator", "separator"
"""The folders' names. The separator is an encoder that gives each word a direction of its own."""
SEPARATOR_WIDTH = 256

# The embedder finds the special tokens by comparing the tokens of "a" and "b", so one of them must be known.
_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a"]
_CHAT_TEMPLATE = "{% for message in messages %}{{ message['content'] + eos_token }}{% endfor %}"
_SYLLABLES = ["".join(letters) for letters in product("bdgk", "aeio")]
# Layer normalisation takes away one direction, and two go to unknown words and to "a".
WORDS = ["".join(pair) for pair in product(_SYLLABLES, repeat=2)][: SEPARATOR_WIDTH - 3]


def word_directions() -> Floats:
    """Returns the separator's embedding of each of `WORDS`."""
    return hadamard(SEPARATOR_WIDTH)[3:] / math.sqrt(SEPARATOR_WIDTH)


def save_model(name: str, folder: Path) -> None:
    """Build one of the tiny models, and save it with its tokenizer in `folder`."""
    import torch
    from transformers import BertTokenizer

    vocabulary = {word: number for number, word in enumerate([*_SPECIAL, *WORDS])}
    build = {ENCODER: _build_encoder, GENERATOR: _build_generator, SEPARATOR: _build_separator}[name]
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        build(len(vocabulary)).save_pretrained(folder)
    tokenizer = BertTokenizer(vocabulary, bos_token="[CLS]", eos_token="[SEP]")
    tokenizer.chat_template = _CHAT_TEMPLATE if name == GENERATOR else None
    tokenizer.save_pretrained(folder)


def _build_encoder(words: int) -> Any:
    """Return a tiny BERT with random weights."""
    from transformers import BertForPreTraining

    return BertForPreTraining(_bert_config(words, width=8))


def _build_separator(words: int) -> Any:
    """Return a BERT that embeds a text as the mean of its words' directions, which are orthogonal."""
    import torch
    from transformers import BertModel

    model = BertModel(_bert_config(words, SEPARATOR_WIDTH))
    # With zero weights a layer passes on its input, and the special tokens add nothing to the mean.
    for name, weights in model.named_parameters():
        if "LayerNorm" not in name:
            weights.zero_()
    # Every row but the first has mean 0 and variance 1, so layer normalisation leaves it as it is.
    directions = torch.from_numpy(hadamard(SEPARATOR_WIDTH)[1:])
    table = model.embeddings.word_embeddings.weight
    table[_SPECIAL.index("[UNK]")] = directions[0]
    table[_SPECIAL.index("a") :] = directions[1:]
    return model


def _bert_config(words: int, width: int) -> Any:
    """Return the configuration of a one-layer BERT."""
    from transformers import BertConfig

    return BertConfig(
        vocab_size=words,
        hidden_size=width,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        max_position_embeddings=64,
        initializer_range=0.5,
    )


def _build_generator(words: int) -> Any:
    """Return a tiny Llama with random weights."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=words,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        max_position_embeddings=512,
        pad_token_id=_SPECIAL.index("[PAD]"),
        bos_token_id=_SPECIAL.index("[CLS]"),
        eos_token_id=_SPECIAL.index("[SEP]"),
    )
    return LlamaForCausalLM(config)
