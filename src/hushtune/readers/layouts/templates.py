"""Turning text that a chat template was applied to back into a transcript."""

import re

from hushtune.readers.dialogue import ASSISTANT, HUMAN, SPEAKERS, SYSTEM, Turn, join_turns

_BAR = "[|\uff5c]"
# Each has one group, which names who speaks next.
_TOKENS = (
    r"<\|im_start\|>(\w+)(?:<\|im_sep\|>)?",  # ChatML: Qwen, SmolLM
    r"<\|(?:start_header_id|header_start)\|>(\w+)<\|(?:end_header_id|header_end)\|>",  # Llama 3 and 4
    r"(\[/?INST\]|<</?SYS>>|\[SYSTEM_PROMPT\])",  # Llama 2, Mistral
    r"<start_of_turn>(\w+)",  # Gemma
    rf"<{_BAR}((?i:system|user|prompter|assistant)){_BAR}>",  # Zephyr, Phi, DeepSeek, GLM
    r"<\|START_OF_TURN_TOKEN\|><\|([A-Z]+)_TOKEN\|>",  # Command R
    r"<\|start_of_role\|>(\w+)<\|end_of_role\|>",  # Granite
    r"<\|start\|>(\w+)(?:<\|channel\|>\w+)?(?:<\|message\|>|$)",  # Harmony
)
_WORDS = (
    r"(?m)^ ?(System|Human|User|Assistant|AI):",
    r"(?<!\w)(SYSTEM|USER|ASSISTANT):",  # Vicuna
    r"GPT4 Correct (User|Assistant):",  # OpenChat
    r"### (System|Human|User|Assistant|Instruction|Response):",  # Alpaca, Guanaco
)
_SPEAKERS = {
    **SPEAKERS,
    **dict.fromkeys(("[inst]", "<</sys>>", "instruction", "tool", "ipython"), HUMAN),
    **dict.fromkeys(("[/inst]", "response"), ASSISTANT),
    **dict.fromkeys(("<<sys>>", "[system_prompt]"), SYSTEM),
}
_BEGIN = (
    rf"<s>|<bos>|\[gMASK\]<sop>|<BOS_TOKEN>|<{_BAR}(?:begin.of.text|begin.of.sentence|startoftext){_BAR}>"
)
_END = (
    rf"</s>|<eos>|<end_of_turn>|\[/SYSTEM_PROMPT\]|<{_BAR}(?:im_end|eot|eot_id|eom_id|end|return|endoftext|"
    rf"end.of.text|end.of.sentence|end_of_turn|END_OF_TURN_TOKEN){_BAR}>"
)
_STOCK_OPENING = r"(?:Below is an instruction|A chat between a)[^\n]{0,300}?(?:request|questions)\."
_OPENING = re.compile(rf"\s*(?:{_BEGIN}|{_STOCK_OPENING})?\s*")
_MAY_START = re.compile(r"\s*([<[#]|\w+:|Below is|A chat|GPT4 )")
_EDGES = re.compile(f"{_BEGIN}|{_END}")
_LAST_TOKENS = re.compile(rf"(?:(?:{_END})\s*)+$")
_BY_TOKENS, _BY_WORDS = (list(map(re.compile, marks)) for marks in (_TOKENS, _WORDS))


def remove_chat_template(text: str) -> str:
    """Return templated chat text as a Human and Assistant transcript, and any other text as it is."""
    if ASSISTANT in text and text.lstrip().startswith((HUMAN.lstrip(), SYSTEM.lstrip())):
        return text
    turns = _parse_templated_turns(text) if _MAY_START.match(text) else []
    return join_turns(turns) if turns else text


def strip_template_tokens(reply: str) -> str:
    """Return a reply without the chat template's tokens around it.

    A reply may close a tag of HTML that only looks like such a token, and that stays.
    """
    reply = reply.removeprefix("<|channel|>final<|message|>")
    if not (reply.startswith(("<", "[")) or reply.rstrip().endswith(">")):
        return reply
    opening = next(filter(None, (mark.match(reply) for mark in _BY_TOKENS)), None)
    if opening and _SPEAKERS.get(opening[1].lower()) == ASSISTANT:
        reply = reply[opening.end() :]
    closing = _LAST_TOKENS.search(reply, max(0, len(reply) - 200))
    return reply[: closing.start()] if closing and "<s>" not in reply else reply


def _parse_templated_turns(text: str) -> list[Turn]:
    """Return the (speaker label, text) turns of text in a known chat template, or none for other text."""
    body = text[_OPENING.match(text).end() :]  # type: ignore[union-attr]
    if mark := next((mark for mark in _BY_TOKENS if mark.match(body)), None):
        return _split_at_speakers(body, mark)
    # DeepSeek's system prompt has no token of its own.
    if text.startswith("<\uff5cbegin") and _BY_TOKENS[4].search(body):
        return _split_at_speakers(f"<|system|>{body}", _BY_TOKENS[4])
    # A label that is only a word may be the writer's own, unless both sides have one.
    turns = next((_split_at_speakers(body, mark) for mark in _BY_WORDS if mark.match(body)), [])
    return turns if {HUMAN, ASSISTANT} <= {speaker for speaker, _ in turns} else []


def _split_at_speakers(body: str, mark: re.Pattern[str]) -> list[Turn]:
    """Split text into turns at each match of a speaker's marker. Return none if a speaker is unknown."""
    _, *parts = mark.split(body)
    if not all(name.lower() in _SPEAKERS for name in parts[::2]):
        return []
    spoken = zip(parts[::2], parts[1::2], strict=True)
    turns = [(_SPEAKERS[name.lower()], _EDGES.sub("", text).strip()) for name, text in spoken]
    return [(speaker, text) for speaker, text in turns if text or speaker == ASSISTANT]
