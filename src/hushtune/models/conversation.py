"""Talking with a tuned model and with its base, which share one copy of the weights."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from peft import PeftModel

from hushtune.base.files import Json
from hushtune.models import chat, template
from hushtune.models.replies import strip_thinking


class Conversation:
    """A chat in which a base model and its tuned form both answer each prompt."""

    def __init__(self, folder: Path, adapter: Path, max_tokens: int) -> None:
        """Load the model in `folder` with its `adapter`. A reply has at most `max_tokens` tokens."""
        self._tokenizer, self._max_tokens = template.load_tokenizer(folder), max_tokens
        self._model: Any = PeftModel.from_pretrained(chat.load_model(folder), adapter).eval()
        self._max_prompt_tokens = chat.context_length(self._model) - max_tokens
        self._turns: dict[str, list[Json]] = {"base": [], "tuned": []}

    def replies_to(self, prompt: str) -> dict[str, str]:
        """Add the prompt to the chat, and return the replies of the `base` and the `tuned` model.

        Each model goes on from its own earlier replies, with the likeliest token at each step.
        """
        for name, turns in self._turns.items():
            turns += template.make_user_turn(prompt)
            with self._model.disable_adapter() if name == "base" else nullcontext():
                turns.append({"role": "assistant", "content": self._generate_reply(turns)})
        return {name: turns[-1]["content"] for name, turns in self._turns.items()}

    def _generate_reply(self, turns: list[Json]) -> str:
        """Generate the greedy reply to the turns so far, without any thinking."""
        question = template.render_question(self._tokenizer, turns, self._max_prompt_tokens)
        inputs = self._tokenizer(question, add_special_tokens=False, return_tensors="pt")
        output = self._model.generate(
            **inputs.to(self._model.device),
            max_new_tokens=self._max_tokens,
            do_sample=False,
            pad_token_id=self._tokenizer.pad_token_id,
        )
        new = output[0, inputs["input_ids"].shape[1] :]
        return strip_thinking(self._tokenizer.decode(new, skip_special_tokens=True))
