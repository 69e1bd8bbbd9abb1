"""The one way to put an exchange to a local model: by its chat template, with thinking turned off."""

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
_PLACE = "\ue000"


@dataclass(frozen=True)
class Exchange:
    question: list[int]
    answer: list[int]

    def __len__(self) -> int:
        return len(self.question) + len(self.answer)


class _Frame(NamedTuple):
    """What a template puts around a reply, after its generation prompt."""

    opening: str
    """It leads past the thinking, where that cannot be switched off."""
    space: str
    ending: str


def load_tokenizer(folder: Path) -> Any:
    tokenizer: Any = AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    template = tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE
    can_think = "thinking" in template and not template.startswith(_NO_THINKING)
    tokenizer.chat_template = _NO_THINKING * can_think + template
    return tokenizer


def tokenize(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer(text, add_special_tokens=False, verbose=False).input_ids)


def make_user_turn(text: str) -> list[Json]:
    return [{"role": "user", "content": text}]


def render_question(tokenizer: Any, turns: list[Json], max_tokens: int | None = None) -> str:
    """The text that the reply follows. To fit, it loses its oldest turns, and then the start of the last."""
    turns, opening = _normalize_turns(tokenizer, turns), _frame(tokenizer).opening
    if max_tokens is None:
        return _render(tokenizer, turns) + opening
    turns = [turn | {"content": cutting.keep_end(turn["content"], max_tokens)} for turn in turns]
    system = turns[: turns[0]["role"] == "system"]
    # A turn takes several tokens, so more than these cannot fit.
    talk = turns[len(system) :][-(max_tokens // 4 | 1) :]
    for start in range(0, len(talk), 2):
        text = _render(tokenizer, system + talk[start:]) + opening
        if len(tokenize(tokenizer, text)) <= max_tokens:
            return text
    room = max(1, max_tokens - len(tokenize(tokenizer, render_question(tokenizer, make_user_turn("")))) - 2)
    return render_question(
        tokenizer, make_user_turn(tokenizer.decode(tokenize(tokenizer, talk[-1]["content"])[-room:]))
    )


def tokenize_question(tokenizer: Any, prompt: str, max_tokens: int) -> list[int]:
    """A prompt may be a transcript, whose turns stay turns."""
    return tokenize(tokenizer, render_question(tokenizer, to_chat_messages(prompt), max_tokens))


def tokenize_exchange(
    tokenizer: Any, prompt: str, reply: str, max_tokens: int, cut_off: bool = False
) -> Exchange:
    """The prompt may take half of the tokens. The reply loses its end.

    One that was `cut_off` gets no end token. That unlikely token would outweigh the others, and a rejected
    long reply would teach the model never to stop.
    """
    question, frame = render_question(tokenizer, to_chat_messages(prompt), max_tokens // 2), _frame(tokenizer)
    answer = frame.space + cutting.keep_start(reply, max_tokens).strip()
    answer += "" if cut_off and answer.strip() else frame.ending
    asked, whole = tokenize(tokenizer, question), tokenize(tokenizer, question + answer)
    # Where tokens merge across the border, the model still meets the question as it was asked.
    answered = whole[len(asked) :] if whole[: len(asked)] == asked else tokenize(tokenizer, answer)
    asked = asked[-(max_tokens - 1) :]
    return Exchange(asked, answered[: max_tokens - len(asked)])


def _render(tokenizer: Any, turns: list[Json], asks: bool = True) -> str:
    return str(tokenizer.apply_chat_template(turns, add_generation_prompt=asks, tokenize=False))


def _frame(tokenizer: Any) -> _Frame:
    asked = _render(tokenizer, make_user_turn("Hi"))
    whole = _render(tokenizer, [*make_user_turn("Hi"), {"role": "assistant", "content": _PLACE}], asks=False)
    before, _, ending = whole.partition(_PLACE)
    lead = before.removeprefix(asked) if before.startswith(asked) else ""
    opening, space = (lead, "") if lead.strip() else ("", lead)
    if (asked + opening).rstrip().endswith(THINKING_START):
        opening += f"\n{THINKING_END}\n\n"
    return _Frame(opening, space, ending or tokenizer.eos_token)


def _normalize_turns(tokenizer: Any, turns: list[Json]) -> list[Json]:
    """Turns that alternate from the user to the user, as many templates demand. No private prompt may be the
    one that raises an error."""
    system = "\n\n".join(turn["content"] for turn in turns if turn["role"] == "system")
    talk: list[Json] = []
    for turn in (turn for turn in turns if turn["role"] != "system" and turn["content"]):
        if talk and talk[-1]["role"] == turn["role"]:
            talk[-1]["content"] += f"\n\n{turn['content']}"
        else:
            talk += [*make_user_turn("") * (not talk and turn["role"] != "user"), dict(turn)]
    talk += make_user_turn("") * (len(talk) % 2 == 0)
    if system and _takes_system(tokenizer):
        return [{"role": "system", "content": system}, *talk]
    return [*make_user_turn(f"{system}\n\n{talk[0]['content']}"), *talk[1:]] if system else talk


def _takes_system(tokenizer: Any) -> bool:
    try:
        turns = [{"role": "system", "content": _PLACE}, *make_user_turn("Hi")]
        return tokenizer.chat_template != PLAIN_TEMPLATE and _PLACE in _render(tokenizer, turns)
    except TemplateError:
        return False
