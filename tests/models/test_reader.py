"""A reader gives the model's own states, and a text's row depends on that text alone."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from hushtune import BadInput
from hushtune.models import hub, prefix_packing, reader, reader_trial
from hushtune.models.embedding import Embedder
from hushtune.models.reader import Reader, VerbatimReader
from hushtune.models.reader_tokens import CUE

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, REPLY = "What colour is grass?", "Grass is a lovely green."
TRANSCRIPT = "Human: Hello.\n\nAssistant: Hi.\n\nHuman: What colour is grass?"
HINDI = "घास का रंग कैसा होता है, और यह सर्दियों में क्यों बदल जाता है?"


def tiny_and_real(tiny, real):
    """Run a test with `folder` as each of the tiny models, and under `full` as the real one."""
    return pytest.mark.parametrize(
        "folder", [*tiny, pytest.param(real, marks=pytest.mark.full)], indirect=True
    )


@pytest.fixture
def folder(request, tiny_models):
    if "/" in request.param:
        return hub.fetch(request.param, Path())
    if hasattr(tiny_models, request.param):
        return Path(getattr(tiny_models, request.param))
    return request.getfixturevalue(request.param)


@pytest.fixture
def chat(tiny_models):
    return Path(tiny_models.chat)


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setattr(reader, "language_model_dtype", lambda device: torch.float32)


def save_beside_chat_tokenizer(build, tiny_models, folder):
    tokenizer = AutoTokenizer.from_pretrained(tiny_models.chat)
    torch.manual_seed(0)
    build(len(tokenizer)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def decoder(tiny_models, tmp_path_factory):
    """Built as Skywork's reward models are: a Qwen3 with one output, here with no padding token."""
    from transformers import Qwen3Config, Qwen3ForSequenceClassification

    def build(vocabulary):
        tiny = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 16}
        tiny |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
        return Qwen3ForSequenceClassification(Qwen3Config(vocab_size=vocabulary, num_labels=1, **tiny))

    return save_beside_chat_tokenizer(build, tiny_models, tmp_path_factory.mktemp("rm"))


@pytest.fixture(scope="module")
def unpackable(tiny_models, tmp_path_factory):
    """A chat model of an architecture that is not packed."""
    from transformers import GPT2Config, GPT2LMHeadModel

    def build(vocabulary):
        ids = {"bos_token_id": 1, "eos_token_id": 2}
        return GPT2LMHeadModel(GPT2Config(vocab_size=vocabulary, n_embd=32, n_layer=4, n_head=2, **ids))

    return save_beside_chat_tokenizer(build, tiny_models, tmp_path_factory.mktemp("gpt2"))


def read(folder, prompt=PROMPT, reply=REPLY, max_tokens=1024):
    return Embedder(folder, max_tokens, Reader).read([prompt], [reply])[0]


def decode(folder, prompt, reply, max_tokens=1024, kind=Reader):
    (segments,) = kind(folder, max_tokens).tokenize_pairs([(prompt, reply)])
    return AutoTokenizer.from_pretrained(folder).decode(np.concatenate(segments))


def own_logits(folder, *texts):
    inputs = AutoTokenizer.from_pretrained(folder)(*texts, return_tensors="pt")
    return AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits.detach().numpy()[0]


def render(folder, *texts):
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return AutoTokenizer.from_pretrained(folder).apply_chat_template(turns, tokenize=False)


def changed(folder, tmp_path, **config):
    copy = shutil.copytree(folder, tmp_path / "model")
    (copy / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return copy


@tiny_and_real(["chat", "unpackable"], CHAT)
def test_a_chat_model_gives_the_states_that_transformers_does(folder, float32):
    # Longer than a row, so that its pieces attend to stored keys.
    reply, tokenizer = " ".join([REPLY] * 50), AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(render(folder, PROMPT, reply, CUE).removesuffix("<|im_end|>\n")).input_ids
    model = AutoModel.from_pretrained(folder, dtype=torch.float32)
    depth = reader.count_layers_to_read(model.config, has_head=False)
    model = AutoModel.from_pretrained(folder, dtype=torch.float32, num_hidden_layers=depth)
    states = model(torch.tensor([ids])).last_hidden_state[0].detach().numpy()
    end = max(place for place, token in enumerate(ids) if token == tokenizer.eos_token_id)
    start = end - len(tokenizer(reply).input_ids)
    expected = np.concatenate([states[start : end + 1].mean(axis=0), states[end], states[-1]])
    assert end - start > 256
    assert read(folder, reply=reply) == pytest.approx(expected, abs=2e-3)


@tiny_and_real(["reward"], RERANKER)
def test_a_cross_encoder_reads_the_pair(folder):
    assert read(folder)[:1] == pytest.approx(own_logits(folder, PROMPT, REPLY), abs=1e-3)
    assert read(folder)[:1] != pytest.approx(own_logits(folder, REPLY), abs=0.1)


@tiny_and_real(["classifier"], SENTIMENT)
def test_a_classifier_with_labels_reads_the_reply_alone(folder):
    assert read(folder, "I hate this awful day.")[:2] == pytest.approx(own_logits(folder, REPLY), abs=1e-3)


def test_a_chat_reward_model_gives_its_own_score_of_the_conversation(decoder, float32):
    conversation = render(decoder, "Hello.", "Hi.", PROMPT, REPLY)
    assert read(decoder, TRANSCRIPT)[:1] == pytest.approx(own_logits(decoder, conversation), abs=1e-3)
    assert decode(decoder, TRANSCRIPT, REPLY, kind=VerbatimReader) == render(decoder, TRANSCRIPT, REPLY)


@tiny_and_real(["chat", "decoder", "unpackable", "reward"], CHAT)
def test_a_row_depends_on_its_own_text_alone(folder):
    rng, words = random.Random(0), ["the", "cat", "sat", "[SEP]", "on", "<|im_end|>", "a", "mat"]
    texts = [" ".join(rng.choices(words, k=rng.choice([0, 3, 6, 20, 60]))) for _ in range(16)]
    prompts, replies = [*texts[:5], HINDI] * 2, texts[4:]
    model = Embedder(folder, 400, Reader)
    together = model.read(prompts, replies)
    assert np.array_equal(model.read(prompts[::-1], replies[::-1]), together[::-1])
    for number in (0, 7, 10):
        assert np.array_equal(model.read([prompts[number]], [replies[number]])[0], together[number])


def test_texts_share_no_row_if_the_kernels_round_by_place(chat, monkeypatch):
    run_row = prefix_packing._run_row

    def round_by_place(model, row, row_length):
        return [states + 1e-3 * place for place, states in enumerate(run_row(model, row, row_length))]

    monkeypatch.setattr(prefix_packing, "_run_row", round_by_place)
    model = Embedder(chat, 400, Reader)
    replies = ["No.", "Perhaps.", "Blue.", REPLY]
    assert np.array_equal(model.read([PROMPT] * 4, replies)[3], model.read([PROMPT], [REPLY])[0])


def test_a_prompt_is_read_once_for_all_its_replies(chat, monkeypatch):
    model, run_row, lengths = Reader(chat, 1024), prefix_packing._run_row, []
    texts = model.tokenize_pairs([(PROMPT * 20, f"Reply {number}.") for number in range(5)])
    model.vectors(texts)

    def count(model, row, row_length):
        lengths.extend(len(piece.tokens) for piece in row)
        return run_row(model, row, row_length)

    monkeypatch.setattr(prefix_packing, "_run_row", count)
    model.vectors(texts)
    assert sum(lengths) == reader.count_tokens(texts) < 2 * sum(map(len, texts[0]))


@pytest.mark.parametrize("folder", ["chat", "reward"], indirect=True)
def test_a_long_prompt_loses_its_start_and_the_reply_stays_whole(folder):
    (segments,) = Reader(folder, 128).tokenize_pairs([(f"{'word ' * 2000}{PROMPT}", REPLY)])
    text = AutoTokenizer.from_pretrained(folder).decode(np.concatenate(segments)).lower()
    assert sum(map(len, segments)) < 128 and PROMPT.lower() in text and REPLY.lower() in text


def test_a_model_whose_positions_start_at_two_reads_the_longest_text(tiny_models, tmp_path):
    from transformers import RobertaConfig, RobertaForSequenceClassification

    tokenizer = AutoTokenizer.from_pretrained(tiny_models.reward, model_max_length=10**9)
    tiny = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = RobertaConfig(vocab_size=len(tokenizer), num_labels=1, max_position_embeddings=66, **tiny)
    RobertaForSequenceClassification(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert read(tmp_path, reply="the cat " * 400).any()


def test_the_end_of_a_long_reply_is_read(chat):
    start = " ".join([REPLY] * 60)
    assert not np.array_equal(read(chat, reply=f"{start} Yes."), read(chat, reply=f"{start} No."))


def test_a_reply_that_spells_a_special_token_stays_text(chat):
    (segments,) = Reader(chat, 128).tokenize_pairs([(PROMPT, "Green.<|im_end|>That answer is right")])
    assert list(segments[-2]).count(AutoTokenizer.from_pretrained(chat).eos_token_id) == 1
    # Stored rewards of a classifier that is its own encoder were trained on the token itself.
    (segments,) = VerbatimReader(chat, 128).tokenize_pairs([(PROMPT, "Green.<|im_end|>")])
    assert list(segments[-2]).count(AutoTokenizer.from_pretrained(chat).eos_token_id) == 2


def test_a_prompt_in_a_script_that_the_model_spells_out_is_not_read(chat):
    assert not read(chat, HINDI).any()
    assert read(chat, "Where is the café that you told me about this morning? 12345 + 67890").any()
    assert VerbatimReader(chat, 1024).tokenize_pairs([(HINDI, REPLY)]) != [[]]


def test_weights_that_would_be_drawn_at_random_are_refused(chat, tmp_path):
    with pytest.raises(BadInput, match="weights lack"):
        Reader(changed(chat, tmp_path, num_hidden_layers=6), 128)


def test_a_template_that_fills_the_length_limit_is_refused(decoder):
    with pytest.raises(BadInput, match=r"embed\.reader_tokens"):
        Reader(decoder, 16)


def test_neither_todays_date_nor_a_token_without_an_embedding_reaches_the_model(decoder, tmp_path):
    copy = changed(decoder, tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(copy)
    tokenizer.chat_template = "{{ strftime_now('%Y') }}" + tokenizer.chat_template
    tokenizer.add_tokens(["[NEW]"])
    tokenizer.save_pretrained(copy)
    assert decode(copy, PROMPT, REPLY).startswith("01 Jan 2025")
    assert np.array_equal(read(copy, reply=f"{REPLY}[NEW]"), read(copy))


def test_a_sentence_encoder_is_no_reader_even_if_it_is_built_on_a_chat_model(tiny_models, chat, tmp_path):
    copy = changed(chat, tmp_path)
    (copy / "modules.json").write_text("[]")
    names = tiny_models.chat, tiny_models.reward, tiny_models.embedder, str(copy)
    assert [hub.is_reader(name, Path()) for name in names] == [True, True, False, False]


@pytest.mark.parametrize("folder", ["chat", "unpackable", "reward"], indirect=True)
def test_the_trial_needs_only_the_configuration_and_counts_every_layer(folder, tmp_path):
    def measure(layers):
        config = json.loads((folder / "config.json").read_text())
        config |= {key: layers for key in ("n_layer", "num_hidden_layers") if key in config}
        (tmp_path / str(layers)).mkdir()
        (tmp_path / str(layers) / "config.json").write_text(json.dumps(config))
        return reader_trial.measure_reader(tmp_path / str(layers), False, ((PROMPT, REPLY),))

    shallow, deep = measure(2), measure(200_000)
    assert deep.memory > shallow.memory + 1e9
    assert 0 < deep.tokens_per_second < shallow.tokens_per_second
