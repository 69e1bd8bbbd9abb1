import re
from pathlib import Path

import numpy as np
import pytest
from helpers import PROMPTS, computed
from mock_judge import mock_judge

from hushtune import BadInput, HushtuneError
from hushtune.base.cache import Cache
from hushtune.base.formats import read_parquet
from hushtune.models.judges import DEFAULT_API_MODEL, QUESTION, ApiJudge, LocalJudge
from hushtune.pipelines.preferences.report.judge import judge_both_orders, measure_judge_agreement
from hushtune.pipelines.preferences.report.judge_wins import fit_length_controlled_rate, tally_verdicts


@pytest.fixture
def api():
    with mock_judge() as server:
        yield server


@pytest.fixture
def contest(api, tmp_path):
    def run(count=4, aligned="good", base="poor"):
        judge = ApiJudge("some-model", api.url)
        return tally_verdicts(
            [judge_both_orders(judge, Cache(tmp_path), f"Question {n}", aligned, base) for n in range(count)]
        )

    return run


def test_a_judge_that_always_says_first_gives_50_percent(contest):
    result = contest()
    assert (result["win_rate"], result["ties"], result["first_position_rate"]) == (0.5, 4, 1)


def test_a_fair_judge_is_followed_both_ways_and_asked_once(api, contest):
    api.answer = lambda question: "**A**" if "[Answer A]\ngood" in question else "Answer B."
    assert contest()["win_rate"] == 1
    assert contest(aligned="poor", base="good")["win_rate"] == 0
    assert len(api.requests) == 8


def test_identical_replies_tie_without_a_request(api, contest):
    assert contest(base="good")["identical_replies"] == 4 and api.requests == []


@pytest.mark.parametrize("failure", ["A better answer would be longer", "", None, 400])
def test_failures_are_counted_and_asked_again(api, contest, failure):
    def fair(question):
        return "A" if "[Answer A]\ngood" in question else "B"

    api.answer = lambda question: failure if "Question 0" in question else fair(question)
    result = contest()
    assert (result["failures"], result["win_rate"]) == (1, 3.5 / 4)
    api.answer = fair
    assert contest()["failures"] == 0 and len(api.requests) == 10 + (failure == 400)


def test_no_verdicts_give_no_win_rate(api, contest):
    api.answer = lambda question: "Who can say?"
    assert contest()["win_rate"] is None


@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [(401, BadInput, "401"), (503, HushtuneError, "in a row"), (400, HushtuneError, "HTTP 400")],
)
def test_a_refusing_or_broken_server_stops_the_stage(api, contest, status, error, cause):
    api.answer = lambda question: status
    with pytest.raises(error, match=cause):
        contest()


def test_openais_key_goes_to_no_other_server(api, contest, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-openai")
    monkeypatch.setenv("HUSHTUNE_JUDGE_API_KEY", "key-for-this-one")
    contest(1)
    assert "key-for-this-one" in str(api.requests) and "key-for-openai" not in str(api.requests)


def test_the_openai_backend_asks_a_current_model_about_held_out_prompts(finished, api, command, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    monkeypatch.setenv("OPENAI_BASE_URL", api.url)
    finished.set({"judge.backend": "openai"})
    api.answer = lambda question: "Neither"
    said = command("run")
    assert finished.json("out/metrics.json")["judge"]["failures"] == 1 and "1 of 1" in said
    assert "n/a" not in said and "n/a of the time" not in (finished.root / "out/report.html").read_text()
    api.answer = lambda question: "A"
    assert computed(command("run")) == ["judge", "report"]
    assert {(r["model"], r["path"]) for r in api.requests} == {(DEFAULT_API_MODEL, "/v1/chat/completions")}
    asked = {re.search(r"\[Request\]\n(.*)", r["messages"][0]["content"])[1] for r in api.requests}
    assert asked == set(PROMPTS) - {
        row["prompt"] for row in read_parquet(finished.root / "out/candidates.parquet")
    }
    assert DEFAULT_API_MODEL in finished.json("out/metrics.json")["judge"]["name"]
    assert DEFAULT_API_MODEL in (finished.root / "out/report.html").read_text()


def train_judge(base, folder, prompt, good, poor):
    """Save a copy of the tiny model that has learnt to give the letter under which `good` is shown."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(base), AutoModelForCausalLM.from_pretrained(base)
    questions = [QUESTION.format(prompt=prompt, first=a, second=b) for a, b in ((good, poor), (poor, good))]
    letters = ["A" if f"[Answer A]\n{good}" in question else "B" for question in questions]
    chats = [[{"role": "user", "content": question}] for question in questions]
    ids = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    targets = torch.tensor(tokenizer.convert_tokens_to_ids(letters))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(300):
        loss = torch.nn.functional.cross_entropy(model(ids, logits_to_keep=1).logits[:, -1], targets)
        if loss < 0.02:
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_the_local_judge_favours_the_reply_whose_letter_its_model_gives(tiny_models, tmp_path):
    judge = LocalJudge(train_judge(tiny_models.chat, tmp_path / "judge", "2 + 2?", "4", "Fish"), Path())
    assert (
        judge.compare_replies("2 + 2?", "4", "Fish")
        > 0.9
        > 0.1
        > judge.compare_replies("2 + 2?", "Fish", "4")
    )
    cache = Cache(tmp_path / "cache")
    assert judge_both_orders(judge, cache, "2 + 2?", "4", "Fish")["outcome"] == "win"
    assert judge_both_orders(judge, cache, "2 + 2?", "Fish", "4")["outcome"] == "loss"


def test_length_control_removes_a_liking_for_length_and_keeps_a_real_gain():
    extra = np.random.default_rng(0).normal(50, 60, 2000)
    by_length = (extra > 0).astype(float)
    assert by_length.mean() > 0.75
    assert fit_length_controlled_rate(by_length, extra)[0] == pytest.approx(0.5, abs=0.1)
    assert fit_length_controlled_rate(np.arange(2000) % 10 < 7, extra)[0] == pytest.approx(0.7, abs=0.03)


def test_the_length_controlled_interval_covers_the_rate_at_equal_length():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        extra = rng.normal(30, 60, 100)
        won = rng.random(100) < 1 / (1 + np.exp(-np.tanh(extra / 67) * 2))
        low, high = fit_length_controlled_rate(won, extra)[1]
        covered.append(low < 0.5 < high)
    assert 0.9 < np.mean(covered) < 0.99


def test_a_judge_is_measured_against_people_in_both_orders(api, tmp_path):
    pairs = [{"prompt": str(n), "chosen": "good" if n else "fine", "rejected": "poor"} for n in range(4)]
    api.answer = lambda question: "B" if "[Answer B]\ngood" in question else "A"
    assert measure_judge_agreement(ApiJudge("m", api.url), Cache(tmp_path), pairs).agreement == 3.5 / 4
