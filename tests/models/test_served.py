"""A served generator: against a real `transformers serve`, and against a mock for the faults."""

import os
import subprocess
import time
from email.utils import formatdate

import pytest
from helpers import write_jsonl
from mock_judge import mock_judge
from prefect_server import free_port, wait_for

import hushtune
from hushtune.base import context
from hushtune.base.formats import read_parquet
from hushtune.base.processes import is_listening, start_child
from hushtune.models.replies import Sampling
from hushtune.models.served import ServedWriter
from hushtune.pipelines.preferences.settings import SMALL_CHAT_MODEL
from hushtune.readers.layouts.prompts import read_prompts

KEY = "sk-planted-key"


def reply(*choices):
    choices = [
        {"index": 0, "finish_reason": "stop", "message": {"content": c}} if isinstance(c, str) else c
        for c in choices
    ]
    return 200, {"choices": choices, "usage": {"prompt_tokens": 10, "completion_tokens": 3}}, {}


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)
    monkeypatch.setenv("HUSHTUNE_GENERATOR_API_KEY", KEY)
    with mock_judge() as server:
        yield server


@pytest.fixture
def served(site, api):
    site.set({"candidates.backend": "compatible", "candidates.url": api.url, "candidates.model": "m"})
    hushtune.approve(inputs=True)
    return site


def written(api, prompts=("Q",), at_once=1):
    with context.activate(context.Context(requests=at_once)):
        parts = ServedWriter("m", api.url, Sampling(9, 3, 0.9)).written(prompts)
        return {prompt: replies for part in parts for prompt, replies in part.items()}


def candidates(site):
    return {row["prompt"]: row["replies"] for row in read_parquet(site.root / "out/candidates.parquet")}


@pytest.mark.full
def test_a_real_server_that_ignores_n(site, command, tmp_path):
    port = free_port()
    serve = ["transformers", "serve", "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    with (
        (tmp_path / "log").open("w") as log,
        start_child(serve, stdout=log, stderr=subprocess.STDOUT, env=os.environ) as server,
    ):
        wait_for(lambda: is_listening("127.0.0.1", port) or server.poll() is not None)
        site.set({"candidates.backend": "compatible", "candidates.url": f"http://127.0.0.1:{port}/v1"})
        site.set({"candidates.model": SMALL_CHAT_MODEL, "candidates.max_prompts": 2, "compute.requests": 1})
        command("approve", "--inputs")
        said = command("stage", "candidates")
    # The first prompt is asked again, once its replies show that the server does not sample.
    assert "in 9 requests" in said and "used 0 prompt" not in said
    assert all(len(replies) == 3 and all(replies) for replies in candidates(site).values())
    assert any(len(set(replies)) > 1 for replies in candidates(site).values())


@pytest.mark.parametrize("treats_n", ["obeys", "ignores", "refuses"])
def test_every_prompt_gets_its_count_of_replies(api, treats_n):
    def answer(prompt):
        request = api.requests[-1]
        if treats_n == "refuses" and "n" in request:
            return 400
        return reply(
            *(f"{request['seed']} {k}" for k in range(request.get("n", 1) if treats_n == "obeys" else 1))
        )

    api.answer = answer
    assert [len(set(replies)) for replies in written(api, ["Q", "R"]).values()] == [3, 3]
    assert len(api.requests) == {"obeys": 2, "ignores": 6, "refuses": 7}[treats_n]


def test_a_server_that_does_not_sample_is_told_to(api):
    def answer(prompt):
        request = api.requests[-1]
        return reply(str(request["seed"]) if "generation_config" in request else "Always this.")

    api.answer = answer
    assert [len(set(replies)) for replies in written(api, ["Q", "R"]).values()] == [3, 3]
    # Only the first prompt is asked twice.
    assert len(api.requests) == 9


def test_no_more_requests_at_once_than_allowed(api):
    api.answer = lambda prompt: wait_for(lambda: api.busiest >= 3, 30) and reply("a", "b", "c")
    assert len(written(api, list("abcdefghij"), at_once=3)) == 10 and api.busiest == 3


@pytest.mark.parametrize(
    "header", [lambda: "1", lambda: formatdate(time.time() + 2.2, usegmt=True)], ids=["seconds", "date"]
)
def test_retry_after_is_honoured(api, header):
    times = []
    api.answer = lambda _: (
        times.append(time.monotonic())
        or ((429, {}, {"Retry-After": header()}) if len(times) == 1 else reply(*"abc"))
    )
    assert written(api) == {"Q": list("abc")} and times[1] - times[0] >= 1


def test_an_outage_is_tried_again_after_ever_longer_waits(api, monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.08)
    times = []
    api.answer = lambda _: (
        times.append(time.monotonic()) or ((503, {}, {}) if len(times) < 5 else reply(*"abc"))
    )
    assert written(api) == {"Q": list("abc")}
    assert all(times[n + 1] - times[n] >= 0.05 * 2**n for n in range(4))


@pytest.mark.parametrize(
    ("status", "error", "exit_status", "cause", "tries"),
    [
        (401, {"message": f"Wrong key {KEY}"}, 2, "HTTP 401", 1),
        (429, {"code": "insufficient_quota"}, 1, "quota", 6),
    ],
)
def test_a_bad_key_or_a_spent_quota_stops_the_stage_and_what_was_paid_for_is_kept(
    served, api, command, status, error, exit_status, cause, tries
):
    served.set({"compute.requests": 1})
    api.answer = lambda _: reply(*"abc") if len(api.requests) == 1 else (status, {"error": error}, {})
    said = command("stage", "candidates", status=exit_status)
    assert cause in said and KEY not in said and len(api.requests) == 1 + tries
    api.answer = lambda _: reply(*"xyz")
    assert "30 prompt tokens and 9 completion tokens, in 3 requests" in command("stage", "candidates")
    assert sorted(map("".join, candidates(served).values())) == ["abc", "xyz", "xyz", "xyz"]
    assert f"Bearer {KEY}" in api.requests[0]["headers"].values()
    assert not any(KEY.encode() in path.read_bytes() for path in served.root.rglob("*") if path.is_file())


def test_refusals_are_left_empty_and_cut_replies_end_at_a_sentence(served, api, command):
    refusal = {"finish_reason": "stop", "message": {"content": None, "refusal": "I cannot."}}
    filtered = {"finish_reason": "content_filter", "message": {"content": "Well, first"}}
    api.answer = lambda _: reply(
        refusal, filtered, {"finish_reason": "length", "message": {"content": "One. Tw"}}
    )
    assert "refused 8 replies, and 4 were cut off" in command("stage", "candidates")
    assert list(candidates(served).values()) == [["", "", "One."]] * 4


@pytest.mark.parametrize(("status", "asked_again"), [(400, False), (503, True)])
def test_a_prompt_with_no_answer_is_reported_and_left_out(served, api, command, status, asked_again):
    api.answer = lambda prompt: (
        status if prompt == api.requests[0]["messages"][0]["content"] else reply(*"abc")
    )
    assert f"1 of 4 prompts got no answer (HTTP {status})" in command("stage", "candidates")
    api.answer = lambda _: reply(*"abc")
    command("stage", "candidates")
    assert len(candidates(served)) == 3 + asked_again


def test_a_few_prompts_that_always_fail_do_not_stop_the_stage(served, api, command):
    write_jsonl(served.root / "data/prompts.jsonl", [{"prompt": f"Q{n}"} for n in range(50)])
    bad = read_prompts(served.root / "data/prompts.jsonl").tuning[::14]
    command("approve", "--inputs")
    served.set({"compute.requests": 1})
    api.answer = lambda prompt: 500 if prompt in bad else reply(*"abc")
    assert all("3 of 40 prompts got no answer" in command("stage", "candidates") for _ in range(2))


def test_nothing_that_is_meant_for_openai_goes_to_another_server(api, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: for-openai")
    api.answer = lambda _: reply(*"abc")
    assert written(api) and KEY in str(api.requests) and "for-openai" not in str(api.requests)
