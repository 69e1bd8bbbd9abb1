"""Exchanges under real chat templates, which TRL ships, on the tiny model's tokenizer."""

from pathlib import Path

import pytest
import trl

from hushtune import BadInput
from hushtune.models import decoding, template
from hushtune.models.generation import Writer
from hushtune.models.replies import strip_thinking
from hushtune.readers.dialogue import to_chat_messages

TEMPLATES = Path(trl.__file__).parent / "chat_templates"
PLAIN = ["smollm2", "llama3", "qwen2_5", "gemma", "gemma3", "phi3", "mistral_v3"]
THINKING = ["qwen3", "qwen3_5_think", "qwen3_thinking_2507", "deepseek_r1_distill", "glm4moe", "gptoss"]
TALK = "System: Be kind.\n\nHuman: Name a fruit.\n\nAssistant: A pear.\n\nHuman: Another?"
ODD = ["", "Assistant: Hi", "Human: a\n\nHuman: b\n\nAssistant:", "Human: a\n\nAssistant: b", "System: a"]


@pytest.fixture(scope="module")
def folder(tiny_models):
    return Path(tiny_models.chat)


@pytest.fixture(scope="module")
def tokenizer_of(folder):
    tokenizer = template.load_tokenizer(folder)

    def with_template(name):
        tokenizer.chat_template = (TEMPLATES / f"{name}.jinja").read_text() if name else None
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(template.AutoTokenizer, "from_pretrained", lambda *given, **more: tokenizer)
            return template.load_tokenizer(folder)

    return with_template


@pytest.mark.parametrize("name", [None, *PLAIN, "qwen3", "qwen3_5_think"])
def test_an_exchange_is_what_the_template_makes_of_its_turns(tokenizer_of, name):
    tokenizer, talk = tokenizer_of(name), TALK.partition("\n\n")[2]
    exchange = template.tokenize_exchange(tokenizer, talk, "A plum.", 512)
    turns = [*to_chat_messages(talk), {"role": "assistant", "content": "A plum."}]
    assert tokenizer.decode(exchange.question + exchange.answer) == tokenizer.apply_chat_template(
        turns, tokenize=False
    )
    assert tokenizer.decode(exchange.answer).strip().startswith("A plum.")


@pytest.mark.parametrize("name", THINKING)
def test_a_thinking_model_is_led_past_its_thinking(tokenizer_of, name):
    tokenizer = tokenizer_of(name)
    exchange = template.tokenize_exchange(tokenizer, "Name a fruit.", "A pear.", 1024)
    assert tokenizer.decode(exchange.question).rstrip().endswith(("</think>", "final<|message|>"))
    assert "think" not in tokenizer.decode(exchange.answer)


@pytest.mark.parametrize("name", [None, *PLAIN, *THINKING])
def test_no_prompt_is_refused_and_a_system_prompt_is_kept(tokenizer_of, name):
    tokenizer = tokenizer_of(name)
    assert all(template.tokenize_exchange(tokenizer, prompt, "", 1024).answer for prompt in ODD)
    assert "Be kind." in tokenizer.decode(template.tokenize_question(tokenizer, TALK, 1024))


def test_a_long_talk_loses_its_oldest_turns_and_then_the_start_of_the_last(tokenizer_of):
    tokenizer = tokenizer_of("smollm2")
    earlier = "System: Be kind." + "".join(f"\n\nHuman: Turn {n}?\n\nAssistant: Yes." for n in range(5000))
    for last, kept in (
        ("Go on.", ["Be kind.", "user\nTurn 4999?", "Go on."]),
        ("word " * 999 + "End.", ["End."]),
    ):
        asked = template.tokenize_question(tokenizer, f"{earlier}\n\nHuman: {last}", 96)
        assert len(asked) <= 96 and all(text in tokenizer.decode(asked) for text in kept)


@pytest.mark.parametrize(
    ("text", "answer"),
    [("<think>Hm.</think> Yes.", "Yes."), ("Hm.</think>Yes.", "Yes."), ("\n<think>Hm", "")],
)
def test_thinking_is_stripped(text, answer):
    assert strip_thinking(text) == answer


def test_a_model_that_only_thinks_is_an_error_and_no_candidate(folder, monkeypatch):
    writer = Writer(folder)
    thought = template.tokenize(template.load_tokenizer(folder), "<think>\nOkay, the user wants a fruit. So")
    monkeypatch.setattr(decoding, "decode", lambda *given: [thought])
    with pytest.raises(BadInput, match="thinks for all of its 9 tokens"):
        writer.replies(["Name a fruit."], 9)
