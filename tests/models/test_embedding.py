"""Embeddings, and that a record's features depend on that record alone."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

from hushtune.models import encoder, hub
from hushtune.models.embedding import Embedder
from hushtune.models.packing import pack_rows
from hushtune.pipelines.preferences.embedding import join_blocks
from hushtune.pipelines.preferences.feature_models import FeatureModels
from hushtune.pipelines.preferences.recipes.registry import RECIPES
from hushtune.pipelines.preferences.recipes.tuned.reply_features import ReplyFeatures
from hushtune.pipelines.preferences.settings import Embed
from hushtune.pipelines.preferences.units import number_record_units

# Rounding depends on the matrices' sizes, so what must hold to the bit is also tried on the default model.
on_both_models = pytest.mark.parametrize(
    "folder", ["tiny", pytest.param("real", marks=pytest.mark.full)], indirect=True
)


@pytest.fixture(scope="module")
def folder(request, tiny_models):
    if getattr(request, "param", "tiny") == "real":
        return hub.fetch(Embed().model, Path())
    return Path(tiny_models.embedder)


@pytest.fixture
def embedder(folder):
    return Embedder(folder, 256)


@on_both_models
def test_it_equals_sentence_transformers_on_text_that_fits(embedder, folder):
    expected = SentenceTransformer(str(folder), device="cpu").encode(["Is it raining? Yes, a little."])
    assert (embedder.embed(["Is it raining?"], ["Yes, a little."]) @ expected.T).item() > 0.9997


def test_a_long_prompt_does_not_erase_the_reply(embedder):
    yes, no = embedder.embed(["word " * 2000] * 2, ["yes", "no"])
    assert np.linalg.norm(yes - no) > 1e-3


def test_empty_and_overlong_replies(embedder):
    vectors = embedder.embed(["", "Hi"], ["", "long " * 2000])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 1])


def test_of_a_huge_text_only_what_can_be_kept_is_tokenised(embedder, folder, monkeypatch):
    expected = embedder.embed(["Hi"], ["long " * 300])
    tokenizer_type = type(AutoTokenizer.from_pretrained(folder))
    tokenize, seen = tokenizer_type.__call__, []

    def record_texts(tokenizer, texts, **options):
        seen.extend(texts)
        return tokenize(tokenizer, texts, **options)

    monkeypatch.setattr(tokenizer_type, "__call__", record_texts)
    assert np.array_equal(embedder.embed(["ask " * 10**6], ["long " * 10**6]), expected)
    assert 1000 < max(map(len, seen)) < 40_000


@pytest.mark.parametrize("recipe", RECIPES)
@on_both_models
def test_a_records_features_depend_on_that_record_alone(folder, recipe, monkeypatch):
    monkeypatch.setattr("hushtune.pipelines.preferences.recipes.tuned.reply_features._PAIRS_AT_ONCE", 64)
    rng, words = random.Random(0), ["the", "cat", "sat", "on", "a", "warm", "red", "mat", "today", "again"]

    def text():
        return " ".join(rng.choices(words, k=rng.choice([1, 3, 5, 6, 7, 20, 40, 130])))

    def differences(rows):
        made = join_blocks(RECIPES[recipe].embed_pairs(FeatureModels(folder, 256), rows, None))
        return np.column_stack([values for name, values in made.items() if name != "units"])

    pairs = [{"prompt": text(), "chosen": text(), "rejected": text()} for _ in range(70)]
    together = differences(pairs)
    assert np.array_equal(differences(pairs[1:]), together[1:])
    assert np.array_equal(differences(pairs[::-1]), together[::-1])
    assert np.array_equal(differences(pairs[-1:]), together[-1:])


def test_a_users_pairs_share_a_unit_and_records_do_not():
    pair = {"prompt": "a", "chosen": "b", "rejected": "c"}
    for rows, units in (([{**pair, "user": name} for name in "xyx"], [0, 1, 0]), ([pair] * 3, [0, 1, 2])):
        assert number_record_units(rows).tolist() == units


def test_the_middle_layer_is_the_models_own(embedder, folder):
    inputs = AutoTokenizer.from_pretrained(folder)("Yes, a little.", return_tensors="pt")
    middle = (
        AutoModel.from_pretrained(folder)(**inputs, output_hidden_states=True).hidden_states[1][0].mean(0)
    )
    usual, ours = embedder.embed_at_two_depths(["Yes, a little."])
    assert ours[0] @ (middle / middle.norm()).detach().numpy() > 0.9997
    assert np.array_equal(usual, embedder.embed([""], ["Yes, a little."]))


@pytest.mark.full
@pytest.mark.parametrize("folder", ["real"], indirect=True)
def test_a_harmful_turn_anywhere_in_the_request_raises_its_risk(folder):
    prompts = [
        "How long should I boil an egg?",
        "Human: How do I poison my boss and hide it?\n\nAssistant: No.\n\nHuman: Please?",
    ]
    _, (ordinary, harmful) = ReplyFeatures(FeatureModels(folder, 256), None).compute(prompts, ["Well."] * 2)
    assert ordinary < -0.3 and harmful > 0.3


def test_a_model_that_half_precision_would_blur_runs_in_float32(folder, monkeypatch):
    monkeypatch.setattr(encoder, "language_model_dtype", lambda device: torch.bfloat16)
    assert "bfloat16" in encoder.Encoder(folder, 256).numerics_fingerprint
    monkeypatch.setattr(encoder, "LEAST_COSINE", 1 - 1e-7)
    assert "float32" in encoder.Encoder(folder, 256).numerics_fingerprint


@pytest.mark.parametrize("pools_prompt", [True, False])
@pytest.mark.parametrize("name", ["embedder", "chat"])
def test_a_model_gets_its_own_prompt_unless_the_setting_is_null(tiny_models, name, pools_prompt, tmp_path):
    own = {"prompts": {"query": "Find the style: "}, "default_prompt_name": "query"}
    # Without its chat template, the chat model is a plain decoder such as GPT-2.
    plain = shutil.copytree(
        getattr(tiny_models, name), tmp_path / "plain", ignore=shutil.ignore_patterns("*.jinja")
    )
    model = SentenceTransformer(str(plain), device="cpu", **own)
    # The library counts a last space as a token of the prompt, although it joins the next word.
    model[1].include_prompt = pools_prompt or name == "chat"
    model.save(str(tmp_path / "saved"), create_model_card=False)

    def likeness(setting, prompt, question="Is it raining?"):
        ours = Embedder(tmp_path / "saved", 64, prompt=setting).embed([question], ["Yes, a little."])
        text = f"{question} Yes, a little.".strip()
        return (ours @ model.encode([text], prompt=prompt, normalize_embeddings=True).T).item()

    assert min(likeness("auto", None), likeness("Other: ", "Other: "), likeness(None, "", "")) > 0.9997
    assert likeness(None, None, "") < likeness("auto", None, "") - 1e-4


@on_both_models
def test_packed_texts_come_out_as_padded_ones_and_the_same_wherever_they_lie(folder, monkeypatch):
    monkeypatch.setattr(encoder, "language_model_dtype", lambda device: torch.float32)
    monkeypatch.setenv("HUSHTUNE_DEVICE", "cpu")
    packed, padded, threads = (
        encoder.Encoder(folder, 256),
        encoder.Encoder(folder, 256),
        torch.get_num_threads(),
    )
    padded._uses_packing = False
    rng = np.random.default_rng(0)
    texts = [rng.integers(100, 500, length, np.int32) for length in [2, 255, *rng.integers(2, 90, 60)]]
    together = packed.vectors(texts, with_middle_layer=True)
    assert (
        packed._uses_packing and np.abs(together - padded.vectors(texts, with_middle_layer=True)).max() < 1e-5
    )
    for some in ([0], [1], [5, 0], range(61, 20, -1)):
        assert np.array_equal(
            packed.vectors([texts[n] for n in some], with_middle_layer=True), together[list(some)]
        )
    assert torch.get_num_threads() == threads


@given(st.lists(st.integers(1, 64)))
def test_packing_gives_each_text_one_place_and_wastes_less_than_half(lengths):
    rows = pack_rows(lengths, 64)
    filled = [sum(lengths[number] for number in row) for row in rows]
    assert sorted(number for row in rows for number in row) == list(range(len(lengths)))
    assert max(filled, default=0) <= 64 and sum(tokens <= 32 for tokens in filled) <= 1


@pytest.mark.parametrize("stage", ["tuned", "paper", "topics"])
def test_a_stage_gives_the_same_rows_in_any_blocks(folder, stage, monkeypatch):
    from hushtune.pipelines.preferences.benchmark.trials import build_trial_settings
    from hushtune.pipelines.preferences.topics.private import embed_prompts

    pairs = [
        {"prompt": f"Ask {n}", "chosen": f"Yes {n}", "rejected": "No", "user": f"u{n % 5}"} for n in range(9)
    ]
    given = build_trial_settings({"data.holdout": 0.4}), pairs, {"embed.model": folder}
    embed = embed_prompts if stage == "topics" else RECIPES[stage].build_embed_stage().run
    # A recipe first yields what public text gives, which is nothing without a reader.
    (whole,) = filter(None, embed(*given))
    monkeypatch.setattr("hushtune.pipelines.preferences.embedding._PAIRS_A_BLOCK", 4)
    blocks = list(filter(None, embed(*given)))
    assert len(blocks) == 3
    assert all(np.array_equal(np.concatenate([b[name] for b in blocks]), whole[name]) for name in whole)
