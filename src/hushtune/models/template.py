"""Rendering and tokenizing prompts and replies by a local model's chat template, with thinking turned off."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import TemplateError
from transformers import AutoTokenizer

from hushtune.base.files import Json
from hushtune.models import cutting
from hushtune.models.replies import THINKING_END, THINKING_START
from hushtune.readers.dialogue import to_chat_messages

# For base models, such as Pythia, that come without a template.
PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{% if message['role'] == 'assistant' %}{{ '\\n\\nAssistant: ' + message['content'] + eos_token }}"
    "{% else %}{{ '\\n\\nHuman: ' + message['content'] }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ '\\n\\nAssistant:' }}{% endif %}"
)
# Set inside the template, so that a tuned model takes it along to wherever it is served.
_NO_THINKING = "{%- set enable_thinking = false -%}{%- set thinking = false -%}"
PLACEHOLDER = "\ue000"


@dataclass(frozen=True)
class Exchange:
    """The tokens of a prompt under the chat template, and of the reply that follows it."""

    question: list[int]
    answer: list[int]

    def __len__(self) -> int:
        """Return the number of tokens in the question and the answer together."""
        return len(self.question) + len(self.answer)


class _ReplyFrame(NamedTuple):
    """What a template puts around a reply, after its generation prompt."""

    opening: str
    """It leads past the thinking, where that cannot be switched off."""
    space: str
    """The white space before the reply."""
    ending: str
    """What closes the reply, such as the end token."""


def load_tokenizer(folder: Path) -> Any:
    """Load a model's tokenizer, with left padding and a chat template that has thinking turned off.

    A model that has no template gets `PLAIN_TEMPLATE`.
    """
    tokenizer: Any = AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    template = tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE
    if "thinking" in template and not template.startswith(_NO_THINKING):
        template = _NO_THINKING + template
    tokenizer.chat_template = template
    return tokenizer


def tokenize(tokenizer: Any, text: str) -> list[int]:
    """Return a text's token ids, without adding special tokens."""
    return list(tokenizer(text, add_special_tokens=False, verbose=False).input_ids)


def make_user_turn(text: str) -> list[Json]:
    """Return a chat of one message, in which the user says the text."""
    return [{"role": "user", "content": text}]


def render_question(tokenizer: Any, turns: list[Json], max_tokens: int | None = None) -> str:
    """Render a chat by the model's template, up to where the model's reply begins.

    To fit in `max_tokens`, it loses its oldest turns, and then the start of the last.
    """
    turns, opening = _normalize_turns(tokenizer, turns), _find_reply_frame(tokenizer).opening
    if max_tokens is None:
        return _render(tokenizer, turns) + opening
    turns = [turn | {"content": cutting.keep_end(turn["content"], max_tokens)} for turn in turns]
    system = turns[:1] if turns[0]["role"] == "system" else []
    # A turn takes several tokens, so more than these cannot fit. An odd number starts with the user.
    most_turns = (max_tokens // 4) | 1
    talk = turns[len(system) :][-most_turns:]
    for start in range(0, len(talk), 2):
        text = _render(tokenizer, system + talk[start:]) + opening
        if len(tokenize(tokenizer, text)) <= max_tokens:
            return text
    template_tokens = len(tokenize(tokenizer, render_question(tokenizer, make_user_turn(""))))
    room = max(1, max_tokens - template_tokens - 2)
    end_of_last_turn = tokenizer.decode(tokenize(tokenizer, talk[-1]["content"])[-room:])
    return render_question(tokenizer, make_user_turn(end_of_last_turn))


def tokenize_question(tokenizer: Any, prompt: str, max_tokens: int) -> list[int]:
    """Return a prompt's tokens under the chat template. The turns of a transcript stay separate turns."""
    return tokenize(tokenizer, render_question(tokenizer, to_chat_messages(prompt), max_tokens))


def tokenize_exchange(
    tokenizer: Any, prompt: str, reply: str, max_tokens: int, cut_off: bool = False
) -> Exchange:
    """Tokenize a prompt and its reply under the chat template, for training or scoring.

    Args:
        tokenizer: As `load_tokenizer` gives it.
        prompt: A text or a transcript. It may take half of the tokens, and loses its start.
        reply: The assistant's text. If it does not fit, it loses its end.
        max_tokens: The most tokens of both together.
        cut_off: Whether the reply hit a token limit, and so gets no end token. That unlikely token would
            outweigh the others, and a rejected long reply would teach the model never to stop.

    Returns:
        The tokens of the question and of the answer.
    """
    question = render_question(tokenizer, to_chat_messages(prompt), max_tokens // 2)
    frame = _find_reply_frame(tokenizer)
    answer = frame.space + cutting.keep_start(reply, max_tokens).strip()
    if not cut_off or not answer.strip():
        answer += frame.ending
    asked, whole = tokenize(tokenizer, question), tokenize(tokenizer, question + answer)
    # Where tokens merge across the border, the model still meets the question as it was asked.
    answered = whole[len(asked) :] if whole[: len(asked)] == asked else tokenize(tokenizer, answer)
    asked = asked[-(max_tokens - 1) :]
    return Exchange(asked, answered[: max_tokens - len(asked)])


def _render(tokenizer: Any, turns: list[Json], add_generation_prompt: bool = True) -> str:
    """Apply the tokenizer's chat template to the turns, and return the text."""
    return str(
        tokenizer.apply_chat_template(turns, add_generation_prompt=add_generation_prompt, tokenize=False)
    )


def _find_reply_frame(tokenizer: Any) -> _ReplyFrame:
    """Find what the chat template puts before and after a reply, by rendering a placeholder."""
    asked = _render(tokenizer, make_user_turn("Hi"))
    whole = _render(
        tokenizer,
        [*make_user_turn("Hi"), {"role": "assistant", "content": PLACEHOLDER}],
        add_generation_prompt=False,
    )
    before, _, ending = whole.partition(PLACEHOLDER)
    lead = before.removeprefix(asked) if before.startswith(asked) else ""
    opening, space = (lead, "") if lead.strip() else ("", lead)
    if (asked + opening).rstrip().endswith(THINKING_START):
        opening += f"\n{THINKING_END}\n\n"
    return _ReplyFrame(opening, space, ending or tokenizer.eos_token)


def _normalize_turns(tokenizer: Any, turns: list[Json]) -> list[Json]:
    """Rewrite a chat so that user and assistant alternate, and the user speaks first and last.

    Many templates demand that, and no private prompt may be the one that raises an error. A system prompt
    joins the first turn if the template has no place for it.
    """
    system = "\n\n".join(turn["content"] for turn in turns if turn["role"] == "system")
    talk: list[Json] = []
    for turn in (turn for turn in turns if turn["role"] != "system" and turn["content"]):
        if talk and talk[-1]["role"] == turn["role"]:
            talk[-1]["content"] += f"\n\n{turn['content']}"
        else:
            if not talk and turn["role"] != "user":
                talk += make_user_turn("")
            talk.append(dict(turn))
    if len(talk) % 2 == 0:
        talk += make_user_turn("")
    if system and _accepts_system_turn(tokenizer):
        return [{"role": "system", "content": system}, *talk]
    return [*make_user_turn(f"{system}\n\n{talk[0]['content']}"), *talk[1:]] if system else talk


def _accepts_system_turn(tokenizer: Any) -> bool:
    """Return whether the chat template shows a system message, and neither drops nor rejects it."""
    try:
        turns = [{"role": "system", "content": PLACEHOLDER}, *make_user_turn("Hi")]
        return tokenizer.chat_template != PLAIN_TEMPLATE and PLACEHOLDER in _render(tokenizer, turns)
    except TemplateError:
        return False
