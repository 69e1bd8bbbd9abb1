"""Servers that reject a parameter or think first. The mock stands in for paid APIs."""

import pytest
from helpers import spent
from mock_judge import mock_judge
from test_served import reply, written

from hushtune import BadInput, HushtuneError
from hushtune.models.endpoints import JUDGE, Endpoint
from hushtune.models.judges import ApiJudge


@pytest.fixture
def api():
    with mock_judge() as server:
        yield server


def refusal(message, status=400):
    return status, {"error": {"message": message}}, {"Retry-After-Ms": "1"}


def verdict(api):
    return ApiJudge("m", api.url).compare_replies("Q", "good", "poor")


def thought(text, finish, **message):
    return reply({"finish_reason": finish, "message": {"content": text, **message}})


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("max_tokens", refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")),
        ("temperature", refusal("Unsupported value: 'temperature' does not support 0 with this model.")),
        ("seed", refusal('Unknown name "seed": Cannot find field.')),
        ("seed", refusal("Bad request")),
        ("chat_template_kwargs", refusal("body.chat_template_kwargs: Extra inputs are not permitted", 422)),
        ("chat_template_kwargs", refusal("Bad request")),
        ("n", refusal("Only one completion choice is allowed", 500)),
    ],
)
def test_a_rejected_parameter_is_given_up_once(api, name, error):
    api.answer = lambda _: error if name in api.requests[-1] else reply("A")
    assert verdict(api) == 1 and written(api, "QR") == {"Q": ["A"] * 3, "R": ["A"] * 3}
    assert not any(name in request for request in api.requests if request["messages"][0]["content"] == "R")
    assert all({"max_tokens", "max_completion_tokens"} & set(request) for request in api.requests)


@pytest.mark.parametrize("least", ["none", "low", None])
@pytest.mark.parametrize("thinking", [thought(None, "length"), thought("<think>A or", "length")])
def test_a_thinking_model_is_told_not_to_or_is_given_room(api, least, thinking):
    def answer(_):
        request = api.requests[-1]
        if request.get("reasoning_effort") not in (None, least):
            return refusal("Unsupported value for reasoning_effort")
        if request.get("reasoning_effort") == "none":
            return reply("B")
        return thought("<think>A? No.</think>\n\nB", "stop") if request["max_tokens"] > 2000 else thinking

    api.answer = answer
    assert verdict(api) == 0 and written(api) == {"Q": ["B"] * 3}
    assert api.requests[0]["chat_template_kwargs"]["enable_thinking"] is False


def test_endless_thinking_is_no_reply_and_unmarked_thinking_is_refused(api):
    api.answer = lambda _: thought("", "length", reasoning="Okay, so")
    assert written(api) == {}
    with pytest.raises(HushtuneError, match="thought for over"):
        verdict(api)
    api.answer = lambda _: reply("Okay, a greeting.</think>Hello")
    with pytest.raises(BadInput, match="reasoning parser"):
        Endpoint(JUDGE, "m", api.url).try_out()


@pytest.mark.parametrize("text", ["Answer: B", "**Answer: B**", "The answer is B.", "B is better."])
def test_a_verdict_may_be_spelt_out(api, text):
    api.answer = lambda _: text
    assert verdict(api) == 0


def test_a_query_stays_at_the_end_of_the_address(api):
    ApiJudge("m", f"{api.url}?api-version=2026-01-01").compare_replies("Q", "a", "b")
    assert api.requests[0]["path"] == "/v1/chat/completions?api-version=2026-01-01"


def test_filtered_prompts_do_not_stop_the_judge_or_make_it_run_again(api):
    api.answer = lambda question: refusal("content_filter") if "Rude" in question else "A"
    judge = ApiJudge("m", api.url)
    assert [judge.compare_replies("Rude", "a", "b") for _ in range(6)] == [None] * 6
    assert not judge.may_answer_later and judge.compare_replies("Kind", "a", "b") == 1


@pytest.mark.parametrize("section", ["judge", "candidates"])
def test_each_server_is_asked_before_the_charge(site, api, command, no_noise, section):
    site.set({f"{section}.backend": "compatible", f"{section}.url": api.url, f"{section}.model": "m"})
    api.answer = lambda _: 404
    command("approve")
    assert api.requests == [] and f"{section}.model" in command("stage", "pca", status=2) and spent() == 0
