"""`embed.model` as a public reward model or other sequence classifier."""

import json
import random
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from hushtune import BadInput
from hushtune.models import hub
from hushtune.models.classifier import Classifier
from hushtune.models.embedding import Embedder
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.pipelines.preferences.recipes.tuned import reply_features
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.noise import Noise

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PROMPT, REPLY = "What colour is grass?", "Grass is a lovely green."


def tiny_and_real(tiny, real):
    """Run a test with `folder` as each of the tiny models, and under `full` as the real one."""
    return pytest.mark.parametrize(
        "folder", [*tiny, pytest.param(real, marks=pytest.mark.full)], indirect=True
    )


@pytest.fixture
def folder(request):
    if "/" in request.param:
        return hub.fetch(request.param, Path())
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def reranker(tiny_models):
    return Path(tiny_models.reward)


@pytest.fixture(scope="module")
def sentiment(tiny_models):
    return Path(tiny_models.classifier)


@pytest.fixture(scope="module")
def decoder(tiny_models, tmp_path_factory):
    """Built as today's reward models are: a chat model with one output, here with no padding token."""
    from transformers import LlamaConfig, LlamaForSequenceClassification

    folder, tokenizer = (
        tmp_path_factory.mktemp("rm"),
        AutoTokenizer.from_pretrained(tiny_models.chat),
    )
    tiny = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=len(tokenizer), num_labels=1, initializer_range=0.2, **tiny)
    LlamaForSequenceClassification(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def own_logits(folder, *texts):
    inputs = AutoTokenizer.from_pretrained(folder)(*texts, return_tensors="pt")
    return AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits.detach().numpy()


def logits(folder, prompt=PROMPT, reply=REPLY):
    return Embedder(folder, 128, Classifier).classify([prompt], [reply])[0]


@tiny_and_real(["reranker"], RERANKER)
def test_a_cross_encoder_reads_the_pair(folder):
    assert logits(folder) == pytest.approx(own_logits(folder, PROMPT, REPLY), abs=0.1)
    assert logits(folder) != pytest.approx(own_logits(folder, REPLY), abs=0.1)


@tiny_and_real(["sentiment"], SENTIMENT)
def test_a_classifier_with_labels_reads_the_reply_alone(folder):
    assert np.array_equal(logits(folder, "I hate this awful day."), logits(folder, "Hello."))
    assert logits(folder, "I hate this awful day.") == pytest.approx(own_logits(folder, REPLY), abs=0.1)


def test_a_chat_reward_model_reads_the_conversation(decoder):
    turns = [{"role": "user", "content": PROMPT}, {"role": "assistant", "content": REPLY}]
    text = AutoTokenizer.from_pretrained(decoder).apply_chat_template(turns, tokenize=False)
    assert logits(decoder) == pytest.approx(own_logits(decoder, text), abs=0.05)
    assert (
        reply_features.featurize([PROMPT], [REPLY], *reply_features.load_embedders(decoder, 128))[0].shape[1]
        > 2 * 32
    )


def test_a_long_prompt_does_not_erase_the_reply(reranker):
    prompt = f"{'word ' * 2000}{PROMPT}"
    classifier = Classifier(reranker, 128)
    (tokens,) = classifier.tokenize_pairs([(prompt, REPLY)])
    assert len(tokens) < 128
    assert (
        AutoTokenizer.from_pretrained(reranker)
        .decode(tokens)
        .endswith("is grass? [SEP] grass is a lovely green. [SEP]")
    )


@tiny_and_real(["reranker", "decoder"], RERANKER)
def test_a_records_features_depend_on_that_record_alone(folder):
    rng, words = random.Random(0), ["the", "cat", "sat", "[SEP]", "on", "<|im_end|>", "a", "mat"]
    pairs = [
        {
            key: " ".join(rng.choices(words, k=rng.choice([0, 3, 6, 20, 90])))
            for key in ("prompt", "chosen", "rejected")
        }
        for _ in range(24)
    ]
    together, last, backward = (
        reply_features.compute_pair_features(rows, folder, 64)["differences"]
        for rows in (pairs, pairs[-1:], pairs[::-1])
    )
    assert np.array_equal(last, together[-1:]) and np.array_equal(backward, together[::-1])


@tiny_and_real(["reranker"], RERANKER)
def test_with_few_votes_the_score_is_what_gets_learnt(folder, request):
    things = ["grass", "snow", "coal", "the sky", "a lemon", "blood", "an orange", "mud", "a plum", "ash"]
    asked = ["colour", "smell", "weight", "price", "size"]
    pairs = [
        {
            "prompt": f"What is the {a} of {t}?",
            "chosen": f"The {a} of {t} varies.",
            "rejected": f"The {b} of {t} varies.",
        }
        for t, a, b in product(things, asked, asked)
        if a != b
    ]
    if request.node.get_closest_marker("full") is None:
        # A random model knows no better reply, so the votes follow its score.
        embedder, prompts = Embedder(folder, 64, Classifier), [pair["prompt"] for pair in pairs]
        chosen, rejected = (
            embedder.classify(prompts, [p[s] for p in pairs])[0] for s in ("chosen", "rejected")
        )
        for pair, gap in zip(pairs, chosen - rejected, strict=True):
            if gap < 0:
                pair["chosen"], pair["rejected"] = pair["rejected"], pair["chosen"]
    made = reply_features.compute_pair_features(pairs, folder, 64)
    settings = trials.build_trial_settings({"privacy.unit": "record", "privacy.epsilon": 8})
    weights = trials.draw_releases(settings, made, Noise())["reward"]["weights"]
    score = made["differences"].shape[1] - hub.read_config(str(folder), Path())["hidden_size"] - 1
    assert np.abs(weights[0, : made["differences"].shape[1]]).argmax() == score and weights[0, score] > 0
    assert np.mean(reply_features.compute_margins(made, {}, weights) > 0) > 0.9


def test_a_release_made_without_the_head_scores_as_it_did_and_can_be_built_on(reranker, monkeypatch):
    pairs = [
        {"user": str(n // 2), "prompt": PROMPT, "chosen": f"{REPLY} {n}", "rejected": "No."} for n in range(8)
    ]
    settings, wide = (
        trials.build_trial_settings({}),
        reply_features.compute_pair_features(pairs, reranker, 64),
    )
    with monkeypatch.context() as patch:
        patch.setattr(hub, "is_classifier", lambda folder: False)
        old = trials.draw_releases(
            settings, narrow := reply_features.compute_pair_features(pairs, reranker, 64), Noise()
        )
        weights = np.random.default_rng(0).normal(size=old["reward"]["weights"].shape)
        before = reply_features.build_scorer(reranker, 64, {}, weights)([PROMPT], [REPLY])
    assert reply_features.build_scorer(reranker, 64, {}, weights)([PROMPT], [REPLY]) == pytest.approx(before)
    assert reply_features.compute_margins(wide, {}, weights) == pytest.approx(
        reply_features.compute_margins(narrow, {}, weights)
    )

    monkeypatch.setattr(
        "hushtune.pipelines.preferences.recipes.tuned.private.release_taste_directions",
        lambda *given: old["pca"],
    )
    monkeypatch.setattr(
        trials,
        "spending",
        lambda events, noise, release: release({e.name: Gaussian(e, noise) for e in events}),
    )
    assert (
        trials.draw_releases(settings, wide, Noise())["reward"]["weights"].shape[1]
        == 2 * wide["differences"].shape[1]
    )


@tiny_and_real(["reranker"], RERANKER)
def test_in_float32_a_score_does_not_depend_on_its_row(folder, monkeypatch):
    monkeypatch.setattr("hushtune.models.encoder.language_model_dtype", lambda device: torch.float32)
    classifier = Classifier(folder, 256)
    for words in (35, 170):
        texts = classifier.tokenize_pairs([(PROMPT, "green " * words)] * 21)
        assert len(np.unique(classifier.vectors(texts, with_middle_layer=True), axis=0)) == 1


def changed(folder, tmp_path, **config):
    copy = shutil.copytree(folder, tmp_path / "model")
    (copy / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return copy


def test_weights_that_would_be_drawn_at_random_are_refused(decoder, tmp_path):
    with pytest.raises(BadInput, match="weights lack"):
        Classifier(changed(decoder, tmp_path, num_hidden_layers=3), 128)


def test_a_template_that_fills_the_length_limit_is_refused(decoder):
    with pytest.raises(BadInput, match=r"embed\.max_tokens"):
        Classifier(decoder, 16)


def test_a_mixture_of_experts_takes_one_text_at_a_time(decoder, tmp_path):
    assert Classifier(changed(decoder, tmp_path, num_experts=4), 128).batch_rows(64) == 1
    assert Classifier(decoder, 128).batch_rows(64) > 1


def test_neither_todays_date_nor_a_token_without_an_embedding_reaches_the_model(decoder, tmp_path):
    copy = changed(decoder, tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(copy)
    tokenizer.chat_template = "{{ strftime_now('%Y') }}" + tokenizer.chat_template
    tokenizer.add_tokens(["[NEW]"])
    tokenizer.save_pretrained(copy)
    assert tokenizer.decode(Classifier(copy, 128).tokenize_pairs([(PROMPT, REPLY)])[0]).startswith(
        "01 Jan 2025"
    )
    assert logits(copy, reply=f"{REPLY}[NEW]") == logits(copy)
