"""All that a message says reaches the pair, in one spelling, or the row is refused by name."""

import json

import pytest
from savers import CONTAINERS, saved

from hushtune import BadInput
from hushtune.pipelines.preferences.units import number_record_units
from hushtune.readers.layouts.pairs import read_pairs, read_protected_pairs
from hushtune.readers.layouts.records import ReadOptions

ARGUMENTS = {"to": "Oslo", "seats": 2}
CALL = '<tool_call>{"name": "book", "arguments": {"seats": 2, "to": "Oslo"}}</tool_call>'
FUNCTION = {"name": "book", "arguments": json.dumps(ARGUMENTS)}
ASKED = {"role": "user", "content": "Q"}


def said(content, role="assistant", **more):
    return {"role": role, "content": content, **more}


def pair_in(tmp_path, row, container="jsonl"):
    (pair,) = read_pairs(saved(tmp_path, CONTAINERS[container]([row])))
    return tuple(pair.values())


EXCHANGES = {
    "openai": [
        said(None, tool_calls=[{"id": "c7", "type": "function", "function": FUNCTION}]),
        said("done", "tool", tool_call_id="c7"),
    ],
    "openai-functions": [said("", function_call=FUNCTION), said("done", "function", name="book")],
    "openai-responses": [
        {"type": "function_call", **FUNCTION},
        {"type": "function_call_output", "output": "done"},
    ],
    "anthropic": [
        said([{"type": "tool_use", "id": "t", "name": "book", "input": ARGUMENTS}]),
        said([{"type": "tool_result", "content": [{"type": "text", "text": "done"}]}], "user"),
    ],
    "gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": "book", "args": ARGUMENTS}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "book", "response": "done"}}]},
    ],
    "sharegpt": [
        {"from": "function_call", "value": json.dumps(FUNCTION)},
        {"from": "observation", "value": "done"},
    ],
    "langchain": [
        {"type": "ai", "content": "", "tool_calls": [], "additional_kwargs": {"function_call": FUNCTION}},
        {"type": "tool", "content": "done"},
    ],
    "swift": [said(json.dumps(FUNCTION), "tool_call"), said("done", "tool_response")],
    "llama-factory": [
        said([{"type": "tool_call", "value": json.dumps(FUNCTION)}]),
        said([{"type": "text", "value": "done"}], "tool"),
    ],
}


@pytest.mark.parametrize("container", ["jsonl", "csv"])
@pytest.mark.parametrize("name", EXCHANGES)
def test_a_call_and_its_result(tmp_path, name, container):
    row = {"prompt": [ASKED, *EXCHANGES[name]], "chosen": "Yes", "rejected": "No"}
    prompt = f"Human: Q\n\nAssistant: {CALL}\n\nHuman: <tool_response>done</tool_response>"
    assert pair_in(tmp_path, row, container) == (prompt, "Yes", "No")


def test_a_call_in_parquet_takes_no_arguments_from_other_rows(tmp_path):
    def row(arguments):
        call = said("Wait.", tool_calls=[{"function": {"name": "book", "arguments": arguments}}])
        return {"prompt": "Q", "chosen": [call], "rejected": "No"}

    path = saved(tmp_path, CONTAINERS["parquet"]([row({"seats": 0.5, "pet": "cat"}), row(ARGUMENTS)]))
    assert read_pairs(path)[1]["chosen"] == f"Wait.\n{CALL}"


@pytest.mark.parametrize(
    "reply",
    [
        [said("Yes", reasoning_content="Hm")],
        [said("Yes", reasoning_content="", thinking="Hm")],
        [said([{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Yes"}])],
        [said([{"type": "reasoning", "value": "Hm"}, {"type": "output_text", "text": "Yes"}])],
        [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}, said("Yes")],
    ],
)
def test_reasoning(tmp_path, reply):
    row = {"prompt": "Q", "chosen": reply, "rejected": [said(None, refusal="No")]}
    assert pair_in(tmp_path, row) == ("Q", "<think>Hm</think>\nYes", "No")


@pytest.mark.parametrize(
    "system",
    [
        [said("S", "system")],
        said("S", "developer"),
        [{"type": "text", "text": "S"}],
        json.dumps([said("S", "system")]),
    ],
)
def test_a_system_prompt_in_any_form(tmp_path, system):
    row = {"system": system, "prompt": [ASKED], "chosen": "Yes", "rejected": "No"}
    assert pair_in(tmp_path, row)[0] == "System: S\n\nHuman: Q"


@pytest.mark.parametrize(
    ("more", "name"),
    [
        ({"prompt": [said([{"type": "image_url", "image_url": {"url": "a.png"}}], "user")]}, "an image"),
        ({"prompt": [{"role": "user", "parts": [{"inline_data": {"mime_type": "audio/wav"}}]}]}, "audio"),
        ({"prompt": [said("Q", "user", images=["aGk="])]}, "an image"),
        ({"prompt": [ASKED, said([{"type": "image"}], "tool")]}, "an image"),
        ({"chosen": [said([{"type": "Ann Lee"}])]}, "a part of an unknown kind"),
        ({"images": ["a.png"]}, "an image"),
        ({"Videos": "a.mp4"}, "a video"),
    ],
)
def test_what_is_not_text_is_refused_by_name(tmp_path, more, name):
    with pytest.raises(BadInput, match=f"has {name},") as error:
        pair_in(tmp_path, {"prompt": "Q", "chosen": "Yes", "rejected": "No"} | more)
    assert "Lee" not in str(error.value.for_logs())


@pytest.mark.parametrize("container", ["jsonl", "csv"])
def test_an_empty_column_of_images_is_no_image(tmp_path, container):
    row = {"prompt": "Q", "chosen": "Yes", "rejected": "No", "images": [], "audio": "N/A"}
    assert pair_in(tmp_path, row, container) == ("Q", "Yes", "No")


@pytest.mark.parametrize("container", ["jsonl", "parquet"])
def test_lists_of_replies_are_one_record(tmp_path, container):
    path = saved(
        tmp_path, CONTAINERS[container]([{"prompt": "Q", "chosen": ["a", "b"], "rejected": ["c", "d"]}])
    )
    pairs = read_protected_pairs(path, None, ReadOptions())
    assert [pair["chosen"] + pair["rejected"] for pair in pairs] == ["ac", "ad", "bc", "bd"]
    assert set(number_record_units(pairs)) == {0}


def test_in_cells_only_pythons_lists_are_sure_to_be_lists(tmp_path):
    row = {"prompt": "Q", "chosen": ["a"], "rejected": ["b"]}
    assert pair_in(tmp_path, {name: str(value) for name, value in row.items()}, "csv") == ("Q", "a", "b")
    with pytest.raises(BadInput, match="one reply that is JSON"):
        pair_in(tmp_path, row, "csv")


# The start of a conversation up to the reply, and what follows the reply.
TEMPLATES = {
    "chatml": (
        "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n",
        "<|im_end|>\n",
    ),
    "llama-3": (
        "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|><|start_header_id|>user"
        "<|end_header_id|>\n\nQ<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
        "<|eot_id|>",
    ),
    "llama-2": ("<s>[INST] <<SYS>>\nS\n<</SYS>>\n\nQ [/INST] ", " </s>"),
    "gemma": ("<bos><start_of_turn>user\nQ<end_of_turn>\n<start_of_turn>model\n", "<end_of_turn>\n"),
    "zephyr": ("<|system|>\nS</s>\n<|user|>\nQ</s>\n<|assistant|>\n", "</s>\n"),
    "phi": ("<|user|>\nQ<|end|>\n<|assistant|>\n", "<|end|>\n<|endoftext|>"),
    "deepseek": (
        "<|begin▁of▁sentence|>S<|User|>Q<|Assistant|>".replace("|", "\uff5c"),
        "<\uff5cend▁of▁sentence\uff5c>",
    ),
    "alpaca": (
        "Below is an instruction. Write a response to the request.\n\n### Instruction:\nQ\n\n### Response:\n",
        "",
    ),
    "llama-4": (
        "<|header_start|>user<|header_end|>\n\nQ<|eot|><|header_start|>assistant<|header_end|>\n\n",
        "<|eot|>",
    ),
    "glm": ("[gMASK]<sop><|user|>\nQ<|assistant|>\n", ""),
    "openchat": ("GPT4 Correct User: Q<|end_of_turn|>GPT4 Correct Assistant: ", "<|end_of_turn|>"),
    "harmony": (
        "<|start|>user<|message|>Q<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|return|>",
    ),
    "granite": (
        "<|start_of_role|>user<|end_of_role|>Q<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>",
        "<|end_of_text|>",
    ),
    "command-r": (
        "<BOS_TOKEN><|START_OF_TURN_TOKEN|><|USER_TOKEN|>Q<|END_OF_TURN_TOKEN|>"
        + "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>",
        "<|END_OF_TURN_TOKEN|>",
    ),
    "vicuna": ("USER: Q ASSISTANT: ", "</s>"),
    "one-line-break": ("Human: Q\nAssistant: ", ""),
}


@pytest.mark.parametrize("form", ["split", "whole", "both"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_chat_template_is_taken_off(tmp_path, name, form):
    start, end = TEMPLATES[name]
    row = {
        side: f"{start * (form != 'split')}{text}{end}"
        for side, text in (("chosen", "Yes"), ("rejected", "No"))
    }
    row |= {"split": {"prompt": start}, "whole": {}, "both": {"prompt": "Q"}}[form]
    has_system = name in ("chatml", "llama-3", "llama-2", "zephyr", "deepseek")
    assert pair_in(tmp_path, row) == ("System: S\n\nHuman: Q" if has_system else "Q", "Yes", "No")


@pytest.mark.parametrize(
    "row",
    [
        {
            "prompt": "Write a scene.",
            "chosen": "User: Hi\nAssistant: Hello",
            "rejected": "User: Oh\nAssistant: No",
        },
        {"prompt": "What is <|im_start|>user for?", "chosen": "<s>old</s>", "rejected": "[INST] is a token."},
        {"prompt": "User: locked out", "chosen": '{"role": "user", "name": "Bo"}', "rejected": '["a", "b"]'},
    ],
)
@pytest.mark.parametrize("container", ["jsonl", "csv"])
def test_text_that_only_looks_like_a_format_stays(tmp_path, row, container):
    assert pair_in(tmp_path, row, container) == tuple(row.values())
