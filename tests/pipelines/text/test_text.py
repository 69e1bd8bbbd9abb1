"""WASP, and what both recipes share, through the runner and the ledger. A mock serves the generators."""

import json
import random
import shutil

import pytest
from helpers import NAME, computed, spent, write_jsonl
from mock_judge import mock_judge
from text_helpers import (
    SITES,
    UNTIL,
    WORDS,
    notes,
    on_topic,
    prompts_of,
    public_notes,
    served,
    writer,
    written,
)

import hushtune
from hushtune import cli
from hushtune.base.formats import read_arrays
from hushtune.engine import findings
from hushtune.pipelines.text import quality
from hushtune.pipelines.text.recipes.wasp.history import decode_rounds
from hushtune.privacy.ledger.accounts import Account


@pytest.fixture
def texts(texts):
    texts.set({"recipe": "wasp", "prompts.best": 2})
    return texts


def released(site):
    return decode_rounds(read_arrays(site.root / "out/releases/votes.safetensors"))


@pytest.mark.parametrize("changes", [{}, SITES])
def test_votes_steer_the_texts_and_no_private_text_gets_out(texts, server, command, changes):
    test = public_notes()
    write_jsonl(texts.root / "test.jsonl", test)
    texts.set(changes | {"data.public_test": "test.jsonl"})
    printed = command("run", "--spend")
    made, metrics, rounds = written(texts), texts.json("out/metrics.json"), released(texts)
    assert len(made) == 120 and on_topic(made[:24]) < 0.6 and on_topic(made[-24:]) > 0.9
    assert (
        metrics["accuracy"] == quality.measure_accuracy(made, test, ["text"])
        and metrics["batches"][-1]["distance"] < metrics["batches"][0]["distance"]
    )
    assert (
        metrics["votes_are_clear"]
        and metrics["noise_sigma"] == pytest.approx(5.52 if changes else 3.9, abs=0.01)
        and spent() == 4
    )
    # Each text gives just under 2 near votes.
    assert rounds[0].tally.votes[0].sum() == pytest.approx(1200 if changes else 600, abs=120)
    assert "after 4 rounds of votes" in (texts.root / "out/report.html").read_text()
    assert "Unrealistic" in prompts_of(server)[-1] and "examples" not in prompts_of(server)[0]
    files = [path for path in texts.root.rglob("*") if path.is_file() and "private" not in path.parts]
    assert not any(b"Zxqv" in path.read_bytes() for path in files)
    assert "Zxqv" not in json.dumps(server.requests) + printed and ("Sites: 2" in printed) == bool(changes)
    command("vault", "purge", NAME)
    assert not any(b"Zxqv" in path.read_bytes() for path in texts.vault.rglob("*") if path.is_file())
    assert not list(texts.vault.rglob("vectors"))


def test_more_texts_and_another_address_are_free_and_another_model_is_not(texts, server, command):
    command("run", "--spend")
    with mock_judge() as moved:
        moved.answer = writer()
        texts.set({"generators": [served(moved)], "data.labels": ["money", "pets"]})
        assert computed(command("run", "--set", "texts.last_batch=50", "--set", "texts.keep=0.5")) == [
            "texts",
            "report",
        ]
    assert len(written(texts)) == 48 + 50 and spent() == 4
    texts.set({"generators": [served(server)]})
    command("run", "--until", "texts")
    before = written(texts)
    assert "were dropped" in command("run", "--until", "texts", "--set", "texts.drop_strays=true")
    assert len(written(texts)) < len(before) and on_topic(written(texts)) > on_topic(before)
    for changes in ({"generators": [served(server, "new")]}, {"votes.top": 2}, {"data.about": "a memo"}):
        assert hushtune.plan(overrides=changes).epsilon == 4


def test_a_generator_of_nonsense_loses_its_weight(texts, server, command):
    with mock_judge() as other:
        other.answer = lambda prompt: f"<b>{random.getrandbits(60):x}</b> volcano"
        texts.set({"generators": [served(server), served(other, "nonsense")], "generate.batch": 48})
        command("run", "--spend")
    assert released(texts)[0].weights == [0.5, 0.5]
    assert texts.json("out/metrics.json")["generators"]["nonsense"]["weight"] < 0.1
    assert (
        "&lt;b&gt;" in (page := (texts.root / "out/report.html").read_text()) and "</b> volcano" not in page
    )


def test_aug_pe_rephrases_and_keeps_the_quotas(texts, server, command):
    texts.set({"votes.top": 1, "votes.furthest": False, "prompts.kind": "rephrase"})
    texts.set({"data.labels": {"pets": 3, "money": {"topic": "cash"}}})
    command("run", "--spend")
    assert prompts_of(server)[-1].startswith("Rephrase") and any(
        "about cash" in p for p in prompts_of(server)
    )
    assert sum(text["label"] == "pets" for text in written(texts)) == 90
    assert released(texts)[-1].tally.votes.shape == (1, 96)


def test_unlabelled_questions_and_answers_by_user(texts, server, command):
    rows = [{"question": n["text"], "answers": [{"text": "Yes"}], "user_id": 7} for n in notes(200)]
    write_jsonl(texts.root / "private/a.jsonl", [*rows, {"question": "Why?", "answers": [], "user_id": 8}])
    hushtune.open_budget("users", epsilon=1000, delta=1e-5, unit="user")
    texts.set({"data.name": "users", "privacy.unit": "user", "privacy.epsilon": 1000, "votes.rounds": 1})
    texts.set({"data.labels": None, "data.fields": ["question", "answers"]})
    assert "of 2 users" in command("check", "private/a.jsonl")
    command("run", "--spend")
    assert all(list(text) == ["question", "answers"] and all(text.values()) for text in written(texts))
    assert "Write the answers that goes" in prompts_of(server)[-1]
    assert 1.5 < (released(texts)[0].tally.votes ** 2).sum() ** 0.5 < 2 * 1.633 + 1


def stored_rounds():
    return [release for release in hushtune.show_budget(NAME).releases if "round" in release]


def failing_after(server, rounds, failure):
    working, root = server.answer, hushtune.show_budget
    server.answer = lambda p: (
        failure if sum("round" in r for r in root(NAME).releases) >= rounds else working(p)
    )
    return working


@pytest.mark.parametrize(
    ("failure", "cause"), [("", "returned no text"), (400, "answered no prompt"), (503, "failed 3")]
)
def test_a_generator_that_fails_in_round_three_loses_no_round(texts, server, command, failure, cause):
    working = failing_after(server, 2, failure)
    assert cause in (error := command(*UNTIL, status=1)) and "writer" in error and "from round 3" in error
    before, server.answer = stored_rounds(), working
    assert texts.json("hushtune.lock")["data_sets"][NAME]["budget"]["epsilon_spent"] == 4
    command("run", "--until", "votes")
    assert stored_rounds()[:2] == before and len(stored_rounds()) == 4 and spent() == 4


def test_an_old_copy_of_the_vault_draws_no_round_again(texts, server, command, tmp_path):
    for rounds in (1, 3):
        working = failing_after(server, rounds, 400)
        command(*UNTIL, status=1)
        shutil.copytree(texts.vault, tmp_path / f"after-{rounds}")
        server.answer = working
    shutil.rmtree(texts.vault)
    (tmp_path / "after-1").rename(texts.vault)
    assert "old copy" in command(*UNTIL, status=3)
    command("budget", "reconcile")
    assert hushtune.plan().epsilon == 4


def test_sites_resend_their_votes_after_a_kill_though_the_server_has_moved(texts, command, monkeypatch):
    texts.set(SITES | {"votes.rounds": 2})
    with monkeypatch.context() as patch:
        patch.setattr(Account, "add_round", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        command(*UNTIL, status=130)
    with mock_judge() as moved:
        moved.answer = lambda prompt: f"Other {random.random()}"
        texts.set({"generators": [served(moved)]})
        command("run", "--until", "votes")
    assert all(played.tally for played in released(texts)) and spent() == 4


@pytest.mark.parametrize("recipe", ["wasp", "centroids"])
@pytest.mark.parametrize("reply", ["", "Sure, here it is:", 400])
def test_a_broken_generator_is_found_before_the_charge(texts, server, command, reply, recipe):
    server.answer = lambda prompt: reply
    texts.set({"recipe": recipe})
    assert "The generator writer" in command("run", "--spend", status=1) and spent() == 0


def test_only_the_operator_hears_of_labels(texts, command):
    write_jsonl(texts.root / "private/a.jsonl", [{"text": "Hi", "label": "Planted"}], "a")
    assert "does not list" in (error := command(*UNTIL, status=2)) and "Planted" not in error and spent() == 0
    assert "label" not in command("run", status=3) + command("stage", "embed", status=3)
    assert "'Planted'" in command("check", "private/a.jsonl")
    texts.set({"data.other_labels": "skip", "data.labels": [*WORDS, "empty"], "votes.rounds": 1})
    with pytest.warns(UserWarning, match="has the label 'empty'"):
        hushtune.approve()
    hushtune.run()
    assert sum(text["label"] == "empty" for text in written(texts)) == 16
    write_jsonl(texts.root / "private/a.jsonl", notes(1), "a")
    assert "No private text has a label" in command(
        "approve", "--refresh", "--set", "data.labels=[p, q]", status=2
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.labels": "pets"}, "1 to 1000 labels"),
        ({"data.labels": [1, "1"]}, "twice"),
        ({"data.labels": {"pets": -1}}, "'pets': quota is -1"),
        ({"data.label_column": "topic"}, "no label"),
        ({"data.fields": ["body"]}, "no column 'body'"),
        ({"data.fields": ["label"]}, "none may be label"),
        ({"data.public_test": "data/sample_texts_test.jsonl"}, "has a label of data.labels"),
        ({"generate.batch": 1}, "at least 2"),
        ({"generators": ["same", "same"]}, "twice"),
        ({"generators": [{"modle": "x"}]}, "no setting 'generators.0.modle'"),
        ({"generators": [{"model": "x", "backend": "openai"}]}, "OPENAI_API_KEY"),
        ({"generators": [{"model": "x", "backend": "compatible"}]}, "needs both"),
    ],
)
@pytest.mark.parametrize("recipe", ["wasp", "centroids"])
def test_bad_input_names_its_cause_and_spends_nothing(texts, command, no_noise, changes, cause, recipe):
    texts.set(changes | {"recipe": recipe})
    assert cause in command("run", "--spend", status=2) and spent() == 0


def test_a_row_without_text_is_refused_and_not_quoted(texts, command):
    write_jsonl(texts.root / "private/a.jsonl", [{"text": " ", "label": "Planted"}], "a")
    assert "a row has no text" in (error := command(*UNTIL, status=2)) and "301" not in error


def test_the_two_spellings_of_an_accent_are_one_user(texts, command):
    users = ["Jos\u00e9", "Jose\u0301"]
    write_jsonl(texts.root / "private/a.jsonl", [note | {"user_id": users.pop()} for note in notes(2)])
    texts.set({"privacy.unit": "user"})
    assert "2 texts, of 1 users" in command("check", "private/a.jsonl")


def test_the_operator_is_warned_of_one_person_or_passage_in_many_records(texts, capsys):
    write_jsonl(texts.root / "private/a.jsonl", [note | {"letter": "Dear Sir. " * 30} for note in notes(5)])
    with pytest.warns(UserWarning, match="passage in 'letter'"):
        hushtune.plan(overrides={"data.fields": ["text", "letter"]})
    write_jsonl(texts.root / "private/a.jsonl", [note | {"user_id": "ann"} for note in notes(5)])
    with pytest.warns(UserWarning, match="'user_id' has several records"):
        hushtune.plan()
    assert cli.main(UNTIL) == 0 and "user_id" not in "".join(capsys.readouterr())


def test_too_few_texts_for_the_recipe_are_refused(texts, command, monkeypatch):
    monkeypatch.setattr(findings, "REFUSED_OUTLOOK", "hopeless")
    # So large a pool spreads WASP's votes too thin, and does not matter to the centroids.
    texts.set({"generate.batch": 5000})
    assert "[too-few-units]" in command("approve", status=3)
    command("approve", "--set", "recipe=centroids")


def test_the_private_texts_are_no_public_test(texts, command):
    shutil.copy(texts.root / "private/a.jsonl", texts.root / "test.jsonl")
    assert "holds private" in command(*UNTIL, "--set", "data.public_test=test.jsonl", status=3)
    assert "lies in private/" in command(*UNTIL, "--set", "data.public_test=private/b.jsonl", status=3)
