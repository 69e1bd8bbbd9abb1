"""Licences, windows, search and the mixture, each against a plain reference."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from store_helpers import APPROXIMATE, QUESTION, SECRET, built_site, folder_of

import hushtune
from hushtune.models import chat
from hushtune.models.template import load_tokenizer
from hushtune.pipelines.datastore import held_out, scoring
from hushtune.pipelines.datastore.documents import read_documents
from hushtune.pipelines.datastore.flat_file import FlatFile
from hushtune.pipelines.datastore.knn import KnnParams, find_best_params
from hushtune.pipelines.datastore.language_model import LanguageModel
from hushtune.pipelines.datastore.licences import find_tier
from hushtune.pipelines.datastore.passages import Passages
from hushtune.pipelines.datastore.quantiser import read_keys
from hushtune.pipelines.datastore.search import Neighbours, Searcher
from hushtune.pipelines.datastore.settings import Data, Index, Knn
from hushtune.pipelines.datastore.store import open_store
from hushtune.readers.faults import UnreadableFile

DATA = Data(name="x", private="x")
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "vocab_size": 1024}


@pytest.fixture
def built(built_once, tmp_path, monkeypatch):
    return built_site(built_once).copy(tmp_path).drop_dvc().enter(monkeypatch)


@pytest.fixture(scope="module")
def folder(tiny_models):
    return Path(tiny_models.chat)


@pytest.mark.parametrize(
    ("tier", "names"),
    [
        ("public_domain", ["CC0-1.0", "Public Domain", "https://creativecommons.org/publicdomain/zero/1.0/"]),
        ("permissive", ["MIT", "MIT-0", "Apache License, Version 2.0", "BSD-3-Clause", "MIT OR CC0", "Ours"]),
        ("attribution", ["cc-by-4.0", "CC BY 3.0", "MIT AND CC-BY-4.0"]),
        (
            "restricted",
            ["", "unknown", "CC-BY-NC-4.0", "CC-BY-SA-4.0", "not public domain", "MIT?", "MIT, GPL-3.0"],
        ),
    ],
)
def test_licences_fall_into_tiers(tier, names):
    assert [find_tier(name, {"ours": "permissive"}) for name in names] == [tier] * len(names)


def test_a_ruling_without_a_version_covers_every_version():
    own = {"Apache": "restricted", "Apache 1.1": "attribution"}
    assert [find_tier(name, own) for name in ("Apache-2.0", "Apache v1.1")] == ["restricted", "attribution"]


def test_tables_and_text_files_are_read_together(tmp_path):
    (tmp_path / "a.csv").write_text("ID,Text,License\n7,One.,MIT\n,Two.,\n")
    (tmp_path / "b.txt").write_text("Three,\r\nfour.", "utf-8-sig")
    read = [(d.id, d.text, d.source, d.licence) for d in read_documents(tmp_path, DATA)]
    assert read[0] == ("7", "One.", "a.csv", "MIT") and read[2] == ("b.txt", "Three,\nfour.", "b.txt", "")
    assert len(read[1][0]) == 16
    (tmp_path / "planted.txt").write_text(" ")
    with pytest.raises(UnreadableFile, match="planted") as caught:
        list(read_documents(tmp_path, DATA))
    assert "planted" not in str(caught.value.for_logs())


@given(st.integers(1, 200), st.integers(16, 40), st.integers(0, 8), st.integers(0, 8))
def test_windows_predict_each_token_once(count, window, stride, first):
    language = LanguageModel.__new__(LanguageModel)
    language.window = window
    windows = list(language.split_into_windows(list(range(count)), stride, first))
    assert [token for tokens, new in windows for token in tokens[-new:]] == list(range(1, count))
    assert all(new < len(tokens) <= window for tokens, new in windows)


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans()), max_size=8))
def test_a_sweep_keeps_the_spans_and_no_other_byte(tmp_path_factory, parts):
    column, spans, wanted = FlatFile(tmp_path_factory.mktemp("column") / "c"), [], b""
    for length, is_kept in parts:
        if is_kept:
            spans.append((len(wanted), length))
        column.write(len(wanted), (b"k" if is_kept else b"x") * length)
        wanted += (b"k" if is_kept else b"\0") * length
    column.keep_only(spans)
    assert column.path.read_bytes() == wanted.rstrip(b"\0")


def test_perplexity_is_the_librarys_own(folder):
    language = LanguageModel(folder, 512)
    tokens = torch.tensor([language.tokenize(SECRET["text"])])
    loss = chat.load_model(folder, dtype=torch.float32)(tokens, labels=tokens).loss.item()
    (logs,) = scoring.score_with_knn(language, tokens[0].tolist(), [], KnnParams(0.5, 1, 1))
    assert math.log(scoring.compute_perplexity([logs])) == pytest.approx(loss, abs=0.05)
    assert language.tokenizer.eos_token_id not in language.tokenize(f"a {language.tokenizer.eos_token} b")[1:]


def test_the_mixture_is_a_distribution_and_ignores_lacking_neighbours():
    distances, values = np.float32([[5, 5 + 2 * math.log(3), np.inf]] * 4), np.int32([[1, 2, -1]] * 4)
    logs = KnnParams(0.4, 3, 2.0).interpolate(
        np.log([0.25] * 4), Neighbours(distances, values, values), [0, 1, 2, 3]
    )
    assert np.exp(logs) == pytest.approx([0.15, 0.15 + 0.3, 0.15 + 0.1, 0.15])


def test_tuning_gives_the_store_the_weight_that_it_earns():
    logs, distances = np.full(100, -20.0), np.tile(np.float32([0, 1]), (100, 1))
    hits = np.tile([True, False], (100, 1)) & (np.arange(100) < 30)[:, None]
    knn_params = find_best_params(logs, distances, hits, Knn())
    assert knn_params.weight == 0.3 and knn_params.temperature < 0.1
    assert find_best_params(logs, distances, hits & False, Knn(k=2, temperature=3.0)) == KnnParams(0, 2, 3.0)


def test_both_searches_find_what_brute_force_does(built):
    hushtune.run(overrides=APPROXIMATE, until="index")
    with open_store(folder_of(built)) as store:
        keys = np.concatenate(
            [chunk for entry in store.list_searchable() for chunk in read_keys(store, entry)]
        )
        queries = keys[::7] + np.random.default_rng(0).normal(0, 0.05, keys[::7].shape).astype(np.float32)
        truth = np.sort(((queries[:, None] - keys) ** 2).sum(axis=2))
        exact, rough = (Searcher(store, store.list_searchable(), Index(exact_up_to=n)) for n in (None, 256))
        assert exact.find_nearest(queries, 10**4).distances == pytest.approx(truth, rel=1e-3)
        assert not rough.is_exact and rough.find_nearest(queries, 32).distances[:, 0] == pytest.approx(
            truth[:, 0], rel=1e-3
        )


def test_borrowed_documents_are_apart_and_out_of_the_search(built):
    with open_store(folder_of(built)) as store:
        tuning, test = (
            pick(store, DATA, built.root)
            for pick in (held_out.choose_validation_split, held_out.choose_test_split)
        )
        assert tuning.documents != test.documents
        for held, left in ((tuning, 15), (test, 16)):
            assert len(held.searched) == left and held.documents[0].id not in {
                entry.id for entry in held.searched
            }


def test_retrieval_never_sees_the_tokens_that_it_scores(built, folder):
    language = LanguageModel(folder, 512, torch.float32)
    start = language.tokenize("And so it went on and on, for one day and then for another, until")
    with open_store(folder_of(built)) as store:
        passages = Passages(store, store.list_searchable(), 20)
        one, other = (
            scoring.score_in_context(language, start + language.tokenize(end)[1:], passages, 64)[
                : len(start) - 1
            ]
            for end in (QUESTION, "the Wren lost its pump off Ashquay")
        )
    assert one == pytest.approx(other, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("llama", {"num_attention_heads": 2, "intermediate_size": 16}),
        ("gpt2", {"num_attention_heads": 2}),
        ("opt", {"num_attention_heads": 2, "ffn_dim": 16, "word_embed_proj_dim": 16}),
        ("mamba", {}),
    ],
)
def test_other_architectures_quote_the_store(built, folder, tmp_path, kind, shape):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL, **shape)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / kind)
    load_tokenizer(folder).save_pretrained(tmp_path / kind)
    changes = {"lm.model": str(tmp_path / kind), "knn": {"weight": 0.9, "k": 1, "temperature": 1.0}}
    assert hushtune.ask(QUESTION, max_tokens=8, overrides=changes).text.startswith(" Zxqv")
