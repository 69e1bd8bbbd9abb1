"""The noisy sums of the centroids recipe, and what is made of them."""

from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from text_helpers import only, points, settings_with

from hushtune.models import hub
from hushtune.pipelines.text.points import Points, QuantizedEmbedder, quantize_embeddings
from hushtune.pipelines.text.recipes.centroids import private, selection
from hushtune.pipelines.text.recipes.centroids.estimate import NoisySums, estimate_centroids
from hushtune.pipelines.text.recipes.centroids.words import Vocabulary, list_whole_words
from hushtune.pipelines.text.steering import Examples, Guidance
from hushtune.pipelines.text.writing import write_batch
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.noise import Noise
from hushtune.privacy.rows import normalize_rows


def allowance(seed=0):
    return Allowance(
        private.calibrate_release_events(settings_with())["votes"][0],
        Noise(np.random.default_rng(seed).bytes),
    )


def labelled_points(vectors, labels):
    vectors = normalize_rows(np.array(vectors, float)).astype(np.float32)
    return Points(quantize_embeddings(vectors), np.array(labels), np.arange(len(vectors)))


@given(st.integers(0, 99), st.sampled_from([None, 1, 5]))
def test_a_unit_moves_the_sums_by_at_most_one(seed, users):
    voters = points(30, seed, labels=4, users=users)
    # The last label is not listed.
    whole = private.compute_label_sums(voters, 3)
    moves = [
        np.linalg.norm(whole.total - private.compute_label_sums(only(voters, voters.units != unit), 3).total)
        for unit in np.unique(voters.units)
    ]
    assert whole.l2_sensitivity == 1 and max(moves) == pytest.approx(1, abs=1e-3) and max(moves) <= 1 + 1e-9


def test_the_sums_and_counts_are_unbiased_and_have_the_stated_noise():
    voters, spent = points(4000, labels=1000), allowance()
    noisy = private.release_label_sums(voters, 1000, spent)
    sums = np.array([voters.embeddings[voters.labels == label].sum(axis=0) for label in range(1000)])
    errors = (
        (noisy.sums - sums) / noisy.sigma,
        (noisy.counts - np.bincount(voters.labels)) / noisy.count_sigma,
    )
    assert all(abs(each.mean()) < 0.1 and each.std() == pytest.approx(1, abs=0.07) for each in errors)
    # The Gaussian mechanism at epsilon 4 and delta 1e-5 has mu = 0.9249.
    assert np.hypot(1 / noisy.sigma, 1 / noisy.count_sigma) == pytest.approx(0.9249, abs=1e-3)
    with pytest.raises(RuntimeError, match="more than was charged"):
        private.release_label_sums(voters, 1000, spent)


@pytest.mark.parametrize(("count", "most"), [(10, 0.5), (50, 0.9), (5000, 1.05)])
def test_a_centroid_is_nearer_the_truth_than_the_noisy_mean(count, most):
    rng, spread = np.random.default_rng(0), np.r_[np.ones(10), np.full(190, 0.05)]
    centres = rng.standard_normal((8, 200)) * spread

    def around(middles, each):
        labels = np.repeat(np.arange(8), each)
        return labelled_points(middles[labels] + rng.standard_normal((len(labels), 200)) * spread, labels)

    voters, guessed = around(centres, count), centres + rng.standard_normal((8, 200)) * spread
    truth, noisy = (
        voters.embeddings.reshape(8, count, -1).mean(axis=1),
        private.release_label_sums(voters, 8, allowance()),
    )
    found = estimate_centroids(noisy, normalize_rows(guessed), around(guessed, 10))
    assert np.linalg.norm(found - truth) < most * np.linalg.norm(noisy.sums / count - truth)


def test_a_label_with_no_private_or_written_text_follows_its_topic():
    noisy = NoisySums(np.array([[0, 0, 900.0], [3, -3, 3]]), np.array([900.0, -4]), 1, 4, {})
    found = estimate_centroids(noisy, np.eye(3)[:2], labelled_points([[1, 0, 0]], [0]))
    assert np.allclose(found, [[0, 0, 1], [0, 1, 0]], atol=0.01)


def test_a_clear_stray_moves_a_vague_one_is_dropped_and_no_label_is_emptied():
    written = labelled_points(
        [[1, 0, 0, 1], [1, 0, 0, 1], [1, 0, 0, 1], [0, 1, 0, 0], [0, 1, 0, 9], [1, 0, 0.9, 0], [1, 0, 0, 0]],
        [0, 0, 0, 0, 0, 2, 2],
    )
    labels = selection.relabel_strays(written, np.eye(4)[:3])
    assert labels.tolist() == [0, 0, 0, 1, selection.DROPPED, 2, 0]


@pytest.mark.parametrize("chunk", [1000, 7])
def test_herding_keeps_both_kinds_of_text_in_their_shares(chunk):
    kinds, centroid = np.random.default_rng(0).permutation(200) % 3, np.array([0.75, 0.25, 0])
    chosen = selection.select_by_herding(np.eye(3)[kinds], centroid, 40, chunk)
    assert np.bincount(kinds[chosen], minlength=3) == pytest.approx([30, 10, 0], abs=1)
    assert sorted(selection.select_by_herding(np.eye(3)[kinds], centroid, 999, chunk)) == list(range(200))
    assert not len(selection.select_by_herding(np.zeros((0, 3)), centroid, 5, chunk))


@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2", "google/flan-t5-small"]
)
def test_each_kind_of_tokenizer_gives_words_and_no_endings(name):
    words = list_whole_words(hub.fetch(name, ROOT), 2000)
    assert (
        len(words) == 2000 and {"people", "money"} <= set(words) and not {"ness", "tion", "ized"} & set(words)
    )


@pytest.mark.parametrize(("size", "prompts"), [(10, 2), (120, 12)])
def test_a_large_batch_draws_more_words(size, prompts):
    class Echo:
        """Writes numbered copies of each prompt."""

        def __init__(self):
            self.name, self.asked = "echo", set()

        def write_lines(self, given, sampling):
            self.asked |= set(given)
            return [[f"{prompt.instruction} {n}" for n in range(sampling.per_prompt)] for prompt in given]

    settings, echo = settings_with(generators=["echo"], prompts__per_label=2), Echo()
    guidance = Guidance(np.ones(1), {"": Examples(words={f"word{n}": 1.0 for n in range(20)})})
    assert len(write_batch(settings, [echo], [], guidance, 1, size, seed=0)) == size
    assert len(echo.asked) == prompts and all("word" in prompt.instruction for prompt in echo.asked)


def test_a_tokenizer_of_characters_gives_no_words(tmp_path):
    from transformers import BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "##a", "##b"]
    BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(tmp_path)
    assert list_whole_words(tmp_path, 100) == []


@pytest.mark.parametrize("model", ["embedder", "chat"])
def test_word_pieces_and_byte_pairs_give_whole_words_alone(tiny_models, model):
    from transformers import AutoTokenizer

    folder = getattr(tiny_models, model)
    words, tokenizer = list_whole_words(folder, 100), AutoTokenizer.from_pretrained(folder)
    assert len(set(words)) == 100 and "the" in words and "ing" not in words
    assert all(len(word) > 2 and len(tokenizer.tokenize(f" {word}")) == 1 for word in words)


def test_the_nearest_words_are_those_of_the_texts(tiny_models):
    embedder = QuantizedEmbedder(settings_with(), Path(tiny_models.embedder))
    texts = embedder.embed_texts(["puppy sleep puppy", "train puppy"])
    vocabulary = Vocabulary(embedder, list_whole_words(embedder.folder, 3000))
    words = vocabulary.find_nearest_words(texts.mean(axis=0).astype(float))
    assert next(iter(words)) == "puppy" and sum(words.values()) == pytest.approx(1)


@pytest.mark.full
def test_the_words_name_what_the_texts_are_about():
    settings = settings_with()
    embedder = QuantizedEmbedder(settings, hub.fetch(settings.embed.model, ROOT))
    texts = embedder.embed_texts(["Our puppy barks all night.", "Which leash suits a terrier?"])
    words = Vocabulary(embedder, list_whole_words(embedder.folder, 3000)).find_nearest_words(
        texts.mean(axis=0).astype(float)
    )
    assert next(iter(words)) in ("dog", "dogs") and sum(words.values()) == pytest.approx(1)
