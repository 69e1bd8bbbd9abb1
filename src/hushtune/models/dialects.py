"""The request parameters that a server accepts, which are learnt from what it rejects."""

import re
from dataclasses import dataclass, replace

from hushtune.base.files import Json

THINKING_TOKENS = 4096
_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
_EFFORTS = ("none", "minimal", "low")
_TEMPLATE_OPTIONS = "chat_template_kwargs"
_OPTIONAL = (_TEMPLATE_OPTIONS, "seed", "temperature")


@dataclass(frozen=True)
class Dialect:
    """The parameters to send to one server, and their names there."""

    limit_names: tuple[str, ...]
    """The names for the token limit that have not been rejected. The first is sent."""
    dropped: frozenset[str] = frozenset()
    """The optional parameters that are not sent."""
    efforts: tuple[str, ...] | None = None
    """The values of `reasoning_effort` that have not been rejected. None until the model is seen to think."""
    thinking_tokens: int = 0
    """Added to the limit, for a model that thinks all the same."""

    @classmethod
    def initial(cls, is_openai: bool) -> "Dialect":
        """Return the dialect to try first, with OpenAI itself or with another server."""
        if is_openai:
            return cls(_LIMIT_NAMES[::-1], frozenset({_TEMPLATE_OPTIONS}))
        # vLLM may hand over cut-off thinking with no mark on it, so the template's switch is sent at once.
        return cls(_LIMIT_NAMES)

    def build_parameters(self, max_tokens: int, options: Json) -> Json:
        """Return a request's parameters in this dialect, from the token limit and the caller's options."""
        parameters = {name: value for name, value in options.items() if name not in self.dropped}
        if self.efforts:
            parameters["reasoning_effort"] = self.efforts[0]
        extra_body = dict(parameters.get("extra_body", {}))
        if _TEMPLATE_OPTIONS not in self.dropped:
            extra_body[_TEMPLATE_OPTIONS] = {"enable_thinking": False, "thinking": False}
        parameters["extra_body"] = extra_body
        parameters[self.limit_names[0]] = max_tokens + self.thinking_tokens
        return parameters

    def after_rejection(self, error_text: str, options: Json) -> "Dialect | None":
        """Return the dialect to try after the server rejected a request with this error text.

        The result is None if the text names nothing that can be changed.
        """
        if re.search(r"(?i)limit was reached", error_text):
            return self.after_thinking()
        named = set(re.findall(r"\w+", error_text))
        if self.efforts and "reasoning_effort" in named:
            return replace(self, efforts=self.efforts[1:])
        droppable = set(_OPTIONAL) - self.dropped
        unwanted = named & {*options, _TEMPLATE_OPTIONS} & droppable
        if unwanted:
            return replace(self, dropped=self.dropped | unwanted)
        is_unknown = re.search(r"(?i)support|unrecogni|unknown|unexpected|permitted", error_text)
        if self.limit_names[1:] and self.limit_names[0] in named and is_unknown:
            return replace(self, limit_names=self.limit_names[1:])
        return None

    def without_extras(self) -> "Dialect | None":
        """Return this dialect without the seed and the template's switch, or None if it sends neither.

        It is for a server that does not say what it rejects. The temperature matters too much to be dropped
        on a guess.
        """
        plain = replace(self, dropped=self.dropped | {_TEMPLATE_OPTIONS, "seed"})
        return None if plain == self else plain

    def after_thinking(self) -> "Dialect | None":
        """Return the dialect to try after the model spent its tokens on thinking, or None if none is left.

        First the model is asked not to think, and then it is given the room to finish.
        """
        if self.efforts is None:
            return replace(self, efforts=_EFFORTS)
        return None if self.thinking_tokens else replace(self, thinking_tokens=THINKING_TOKENS)
