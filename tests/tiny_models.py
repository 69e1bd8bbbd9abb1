"""Tiny models with random weights, in local folders that the product loads as it loads real ones.

Tests get them from the session fixture `tiny_models`, which builds them once for all test processes:

    site.set({"embed.model": tiny_models.embedder, "lm.model": tiny_models.chat})

Each field of `TinyModels` is an absolute path as a string, so it can go straight into a setting. The weights
are seeded, and nothing is downloaded. The models understand no meaning: a test that needs a synonym to be
near its word, or a fluent reply, needs a real model and the `full` marker.
"""

import json
import re
import string
from collections import Counter
from dataclasses import dataclass, fields
from pathlib import Path

_DATA = Path(__file__).parents[1] / "data"
_WORDPIECE_WORDS, _BPE_SIZE = 1500, 1024
_BERT_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_CHAT_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


@dataclass(frozen=True)
class TinyModels:
    """The models' folders."""

    embedder: str
    """A BERT of width 64 with mean pooling. An embedding is close to the sum of its words' random vectors, so
    texts that share words are near each other. The tokenizer is uncased, knows the samples' common words and
    spells out any other, so ASCII texts that differ in more than case or spacing get different embeddings."""
    chat: str
    """A Llama of width 32 with a ChatML template and a context of 2,048 tokens. Its byte-level tokenizer
    gives any text back unchanged. It writes random whole words, and nearly always up to the token limit."""
    backbone: str
    """A BERT of width 32 with its pre-training heads, for `model.name` of the federate pipeline."""
    reward: str
    """A BERT classifier with one output, which scores a reply to a prompt."""
    classifier: str
    """A BERT classifier with the labels `negative` and `positive`."""

    @classmethod
    def at(cls, folder):
        """Return the paths that `build_tiny_models` fills under the folder."""
        return cls(*(str(folder / field.name) for field in fields(cls)))

    @property
    def preferences(self):
        """The settings that put a preferences workspace on these models."""
        return {"embed.model": self.embedder, "candidates.model": self.chat, "align.model": self.chat}


def build_tiny_models(folder):
    """Save every model with its tokenizer under the folder, and return their paths."""
    import torch

    texts = _read_sample_texts()
    wordpiece, bpe = _build_wordpiece(texts), _train_bpe(texts)
    builders = {
        "embedder": (wordpiece, _build_embedder),
        "chat": (bpe, _build_chat_model),
        "backbone": (wordpiece, _build_backbone),
        "reward": (wordpiece, lambda tokenizer: _build_classifier(tokenizer, ["score"])),
        "classifier": (wordpiece, lambda tokenizer: _build_classifier(tokenizer, ["negative", "positive"])),
    }
    for name, (tokenizer, build) in builders.items():
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.manual_seed(0)
            build(tokenizer).save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    return TinyModels.at(folder)


def _read_sample_texts():
    lines = [line for path in sorted(_DATA.rglob("sample_*.jsonl")) for line in path.read_text().splitlines()]
    return [value for line in lines for value in json.loads(line).values() if isinstance(value, str)]


def _build_wordpiece(texts):
    from transformers import BertTokenizer

    counts = Counter(re.findall(r"[a-z]{2,}", " ".join(texts).lower()))
    characters = string.ascii_lowercase + string.digits
    tokens = [
        *_BERT_SPECIAL,
        *characters,
        *string.punctuation,
        *(f"##{character}" for character in characters),
        *(word for word, _ in counts.most_common(_WORDPIECE_WORDS)),
    ]
    return BertTokenizer({token: number for number, token in enumerate(tokens)}, model_max_length=512)


def _train_bpe(texts):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=_BPE_SIZE,
        special_tokens=_CHAT_SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    # The local judge needs " A" and " B" to be tokens of their own.
    tokenizer.train_from_iterator([*texts, " A B" * len(texts)], trainer)
    padding, start, end = _CHAT_SPECIAL
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token=padding,
        bos_token=start,
        eos_token=end,
        chat_template=_CHAT_TEMPLATE,
    )


def _bert_config(tokenizer, width, **more):
    from transformers import BertConfig

    return BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=width,
        **more,
    )


def _build_embedder(tokenizer):
    from transformers import BertModel

    model = BertModel(_bert_config(tokenizer, width=64))
    # Words outweigh positions, or else all texts of one length would look alike.
    model.embeddings.word_embeddings.weight *= 10
    return model


def _build_backbone(tokenizer):
    from transformers import BertForPreTraining

    return BertForPreTraining(_bert_config(tokenizer, width=32, initializer_range=0.1))


def _build_classifier(tokenizer, labels):
    from transformers import BertForSequenceClassification

    # With the usual small weights, the first token's state would hardly depend on the text.
    config = _bert_config(tokenizer, width=32, initializer_range=0.2, id2label=dict(enumerate(labels)))
    return BertForSequenceClassification(config)


def _build_chat_model(tokenizer):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        initializer_range=0.1,
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = LlamaForCausalLM(config)
    # Llama's head has no bias. So one coordinate of the state is held constant, and serves as a bias against
    # the tokens that are not whole words: half of the bytes are not even valid text.
    model.model.embed_tokens.weight[:, 0] = 0.4
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight[0] = 0
        layer.mlp.down_proj.weight[0] = 0
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    for token, piece in enumerate(pieces):
        model.lm_head.weight[token, 0] = 0 if re.fullmatch(r" [A-Za-z]+", piece) else -5
    return model
