"""The centroids recipe through the runner and the ledger. A mock serves the generators."""

import json
import random
import shutil

import pytest
from helpers import NAME, computed, spent, write_jsonl
from mock_judge import mock_judge
from text_helpers import SITES, UNTIL, WORDS, notes, on_topic, prompts_of, public_notes, served, written

import hushtune
from hushtune.base.formats import read_arrays
from hushtune.pipelines.text.recipes.centroids import private
from hushtune.pipelines.text.recipes.centroids.estimate import NoisySums


def released(site):
    return NoisySums.from_arrays(read_arrays(site.root / "out/releases/votes.safetensors"))


@pytest.mark.parametrize("changes", [{}, SITES])
def test_centroids_steer_the_texts_and_no_private_text_gets_out(texts, server, command, changes):
    write_jsonl(texts.root / "test.jsonl", public_notes())
    texts.set(changes | {"data.public_test": "test.jsonl", "prompts.per_label": 12})
    printed = command("run", "--spend")
    made, metrics = written(texts), texts.json("out/metrics.json")
    assert len(made) == 120 and on_topic(made[:24]) < 0.6 < on_topic(made[24:]) and spent() == 4
    assert (
        metrics["recipe"] == "centroids" and metrics["votes_are_clear"] and metrics["centroid_accuracy"] > 0.9
    )
    assert metrics["noise_sigma"] == pytest.approx(1.74 if changes else 1.23, abs=0.01)
    assert released(texts).counts.sum() == pytest.approx(600 if changes else 300, abs=50)
    for name, other in (("pets", "money"), ("money", "pets")):
        words = set(metrics["labels"][name]["words"])
        assert words & set(WORDS[name]) and words.isdisjoint(WORDS[other])
    assert "steered by noisy centroids" in (texts.root / "out/report.html").read_text()
    files = [path for path in texts.root.rglob("*") if path.is_file() and "private" not in path.parts]
    assert not any(b"Zxqv" in path.read_bytes() for path in files)
    assert "Zxqv" not in json.dumps(server.requests) + printed and ("Sites: 2" in printed) == bool(changes)


def test_labels_whose_names_say_nothing_are_learnt_from_the_private_texts(texts, command):
    texts.set({"data.labels": {"pets": "one thing", "money": "another"}, "prompts.per_label": 12})
    command("run", "--spend", "--set", "texts.drop_strays=true")
    # With no word about pets, this generator writes about money, or off any topic.
    pets = [text for text in written(texts) if text["label"] == "pets"]
    assert on_topic(pets) > 0.25 and on_topic([text | {"label": "money"} for text in pets]) == 0


@pytest.mark.parametrize("changes", [{}, SITES])
def test_all_the_writing_is_free_to_change_and_other_labels_are_not(texts, server, command, changes):
    texts.set(changes | {"prompts.words": 0})
    command("run", "--spend")
    before, asked = released(texts).sums, len(server.requests)
    assert computed(command("run", "--set", "texts.keep=0.5")) == ["texts", "report"]
    assert len(written(texts)) == 60 and len(server.requests) == asked
    texts.set({"generators": [served(server, "new")], "data.about": "a memo", "votes.rounds": 1})
    texts.set({"data.labels": {"pets": 3, "money": {"topic": "cash"}}})
    assert computed(command("run")) == ["texts", "report"] and spent() == 4
    assert (released(texts).sums == before).all() and sum(t["label"] == "pets" for t in written(texts)) == 36
    assert any("a memo about cash" in prompt for prompt in prompts_of(server))
    for paid in (
        {"data.labels": ["pets"], "data.other_labels": "skip"},
        {"embed.max_tokens": 99},
        {"recipe": "wasp"},
    ):
        assert hushtune.plan(overrides=paid).epsilon == 4
    assert hushtune.plan(overrides={"prompts.kind": "rephrase"}).epsilon == 0


def test_a_release_is_not_read_with_another_embedder(texts, command, tiny_models):
    folder = texts.root / "embedder"
    shutil.copytree(tiny_models.embedder, folder)
    texts.set({"embed.model": "embedder"})
    command(*UNTIL)
    shutil.rmtree(texts.vault)
    (folder / "config.json").write_text((folder / "config.json").read_text().replace("gelu", "relu"))
    assert "not the one that the releases were made with" in command("run", status=2)


def test_auto_takes_wasp_for_its_own_settings_and_keeps_it_once_paid(texts, command):
    texts.set({"votes.rounds": 1, "prompts.words": 0})
    command("run", "--spend", "--set", "votes.top=1")
    assert texts.json("out/metrics.json")["recipe"] == "wasp"
    command("run", "--spend")
    assert texts.json("out/metrics.json")["recipe"] == "wasp"
    command("run", "--spend", "--set", "recipe=centroids")
    assert texts.json("out/metrics.json")["recipe"] == "centroids"


def test_a_generator_of_nonsense_loses_its_share(texts, server, command):
    with mock_judge() as other:
        other.answer = lambda prompt: f"<b>{random.getrandbits(60):x}</b> volcano"
        texts.set({"generators": [served(server), served(other, "nonsense")], "generate.batch": 48})
        command("run", "--spend")
    assert texts.json("out/metrics.json")["generators"]["nonsense"]["weight"] < 0.2
    assert (
        "&lt;b&gt;" in (page := (texts.root / "out/report.html").read_text()) and "</b> volcano" not in page
    )


def test_unlabelled_questions_and_answers_by_user(texts, command):
    rows = [{"question": n["text"], "answer": "Yes", "user_id": 7} for n in notes(200)]
    write_jsonl(texts.root / "private/a.jsonl", [*rows, {"question": "Why?", "answer": "So", "user_id": 8}])
    hushtune.open_budget("users", epsilon=1000, delta=1e-5, unit="user")
    texts.set({"data.name": "users", "privacy.unit": "user", "privacy.epsilon": 1000, "votes.rounds": 1})
    texts.set({"data.labels": None, "data.fields": ["question", "answer"], "prompts.vocabulary": 100})
    command("run", "--spend")
    assert all(list(text) == ["question", "answer"] and all(text.values()) for text in written(texts))
    assert released(texts).counts == pytest.approx([2.2], abs=0.6)


def test_a_generator_that_only_repeats_itself_leaves_batches_empty(texts, server, command):
    server.answer = lambda prompt: "The same."
    texts.set({"texts.drop_strays": True, "prompts.vocabulary": 100})
    assert "lack 119 texts" in command("run", "--spend") and len(written(texts)) == 1


def test_sites_resend_their_parts_after_a_kill(texts, command, monkeypatch):
    texts.set(SITES)
    seen = []

    def killed(noisy, sigma, facts):
        seen.append(split(noisy, sigma, facts))
        raise KeyboardInterrupt

    split = private.split_sums_and_counts
    with monkeypatch.context() as patch:
        patch.setattr(private, "split_sums_and_counts", killed)
        command(*UNTIL, status=130)
    command("run", "--until", "votes")
    assert (released(texts).sums == seen[0].sums).all() and spent() == 4
    assert len(hushtune.show_budget(NAME).releases) == 1
