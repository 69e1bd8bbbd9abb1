"""A model behind OpenAI's API, or behind any server that speaks it. It is sent public text only.

No message quotes a server's answer, since some repeat the key that they refuse.
"""

import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

from hushtune.base import context
from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.files import Json
from hushtune.models.dialects import THINKING_TOKENS, Dialect
from hushtune.models.replies import THINKING_END, THINKING_START, strip_thinking

_SECRET = re.compile("key|token|secret|passw|auth|sig", re.IGNORECASE)
T = TypeVar("T")
R = TypeVar("R")

_RETRIES, _FAILURES_IN_A_ROW = 5, 3
_TRANSIENT_STATUSES = (408, 409, 429)
_TEST_QUESTION, _TEST_TOKENS = [{"role": "user", "content": "Say hello, in one word."}], 1024


@dataclass(frozen=True)
class Role:
    """What a served model is used for, which decides the names in its messages and where its key is read."""

    name: str
    section: str
    """The section of params.yaml that configures the server."""
    key_variable: str
    """The environment variable that holds the key for a server other than OpenAI's."""


JUDGE = Role("judge", "judge", "HUSHTUNE_JUDGE_API_KEY")
GENERATOR = Role("generator", "candidates", "HUSHTUNE_GENERATOR_API_KEY")


@dataclass(frozen=True)
class Answer:
    """One answer from a server, with its thinking removed."""

    text: str
    cut_off: bool = False
    """Whether it hit the token limit."""
    thought: bool = False
    """Whether the model spent tokens on thinking."""
    was_unmarked: bool = False
    """Whether its thinking came with an end and no start."""
    is_refused: bool = False


class Rejected(Exception):
    """The server will not take this request, or gave no answer to it. Others may fare better."""

    def __init__(self, reason: str, server_text: str = "") -> None:
        """Keep a `reason` that may be shown, and the server's own words, which may not."""
        super().__init__(reason)
        self.server_text = server_text
        """The server's own words, which are never shown."""


class Endpoint:
    """A client for one served chat model, which adapts its requests to the server. Threads may share one."""

    def __init__(self, role: Role, model: str, url: str | None) -> None:
        """Prepare the client, without sending anything. A `url` of None is OpenAI's API."""
        self._client = _build_client(url, read_api_key(role, url))
        self._role, self._model, self._lock = role, model, threading.Lock()
        is_openai = self._client.base_url.host == "api.openai.com"
        self._dialect = Dialect.initial(is_openai)
        self._failures = 0
        self._stopped = threading.Event()
        self._usage_counts = Counter[str]()
        self._takes_n = False
        self.has_answered = False
        self.name = f"{model} ({'OpenAI' if is_openai else 'an OpenAI-compatible server'})"
        self.identity = f"{self._client.base_url} {model}"

    def ask(self, messages: Sequence[Json], max_tokens: int, **options: Any) -> list[Answer]:
        """Send a chat to the server, and return its answers.

        A request that is rejected for one of its parameters is sent again without it.

        Args:
            messages: The turns of the chat.
            max_tokens: The most tokens of an answer.
            **options: Further parameters of the API, such as `temperature` and `n`.

        Returns:
            As many answers as the server gave, which may be fewer than `n`. None holds any thinking.

        Raises:
            Rejected: The server will not take this request, or did not answer it (`Unanswered`).
            BadInput: The key, the model or the address is wrong.
            HushtuneError: The quota is used up, or several requests in a row have failed (`ServerDown`).
        """
        while True:
            dialect = self._dialect
            try:
                answers = self._request_answers(messages, dialect.build_parameters(max_tokens, options))
            except Unanswered:
                raise
            except Rejected as error:
                better = self._find_better_dialect(dialect, error, options)
                if not self._switch_dialect(dialect, better):
                    raise
                continue
            cut_short = [answer for answer in answers if answer.thought and answer.cut_off]
            if cut_short and self._switch_dialect(dialect, dialect.after_thinking()):
                continue
            if not all(answer.text for answer in cut_short):
                raise Rejected(f"it thought for over {THINKING_TOKENS:,} tokens")
            self.has_answered = True
            return answers

    def try_out(self, **options: Any) -> None:
        """Send a harmless test question, and raise `HushtuneError` unless it gets a usable answer."""
        who = f"The {self._role.name} {self.name}"
        try:
            answer = self.ask(_TEST_QUESTION, _TEST_TOKENS, **options)[0]
        except Rejected as error:
            raise HushtuneError(f"{who} did not answer a harmless question ({error}).") from None
        if answer.was_unmarked:
            raise BadInput(
                f"{who} thinks, and its server does not mark that, so a cut-off thought would pass for a "
                "reply. Start the server with a reasoning parser."
            )
        if not answer.text:
            raise HushtuneError(f"{who} gave an empty answer to a harmless question.")

    def _find_better_dialect(self, dialect: Dialect, error: Rejected, options: Json) -> Dialect | None:
        """Return the request parameters to try after a rejection, or None if no change would help.

        Until the server has answered once, a rejection that names no cause may be of any parameter. A test
        question then shows whether it is the parameters or the text that the server rejects.
        """
        if named := dialect.after_rejection(error.server_text, options):
            return named
        plain = None if self.has_answered or "n" in options else dialect.without_extras()
        try:
            if plain:
                self._request_answers(_TEST_QUESTION, dialect.build_parameters(_TEST_TOKENS, options))
                self.has_answered = True
        except Unanswered:
            raise
        except Rejected:
            return plain
        return None

    def _switch_dialect(self, tried: Dialect, better: Dialect | None) -> bool:
        """Adopt the `better` request parameters, and return whether there are now others than those `tried`.

        Another thread may have found some meanwhile, and those are kept.
        """
        with self._lock:
            if better and self._dialect == tried:
                self._dialect = better
            return self._dialect != tried

    def _request_answers(self, messages: Sequence[Json], options: Json) -> list[Answer]:
        """Send one request, count its tokens, and return its answers. Raise `Rejected` if it has none."""
        reply = self._send({"model": self._model, "messages": messages, **options})
        usage = getattr(reply, "usage", None)
        thought = bool(getattr(getattr(usage, "completion_tokens_details", None), "reasoning_tokens", 0))
        try:
            answers = [_parse_choice(choice, thought) for choice in reply.choices]
        except (AttributeError, TypeError):
            answers = []
        self._count_usage(usage)
        if not answers:
            raise Rejected("no answer in its reply")
        return answers

    def map_unordered(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[tuple[T, R]]:
        """Call the function on each item in threads, and yield (item, result) in the order that they finish.

        After an error no further call starts. Those under way are still yielded, and then the error is
        raised.
        """
        failure: BaseException | None = None
        # A caller may have left the last one unfinished.
        self._stopped.clear()
        with ThreadPoolExecutor(context.get_current().requests) as pool:
            futures = {pool.submit(self._call_unless_stopped, function, item): item for item in items}
            try:
                for future in as_completed(futures):
                    if (error := future.exception()) is None:
                        yield futures[future], future.result()
                    elif not isinstance(error, _Stopped):
                        failure = failure or error
            finally:
                self._stopped.set()
        self._stopped.clear()
        if failure:
            raise failure

    def usage(self) -> str:
        """Return a note for the user on the tokens and requests so far, and on settings that went unmet."""
        counts = self._usage_counts
        sentences = [
            f"The {self._role.name} used {counts['prompt']:,} prompt tokens and {counts['completion']:,} "
            f"completion tokens, in {counts['requests']:,} requests."
        ]
        if counts["unreported"]:
            sentences.append(
                f"That leaves out the tokens of {counts['unreported']} responses that gave no count."
            )
        if "temperature" in self._dialect.dropped:
            sentences.append("It takes no temperature, and used its own.")
        if self._dialect.thinking_tokens:
            sentences.append("It thinks first, so its replies may pass the token limit.")
        return " ".join(sentences)

    def _call_unless_stopped(self, function: Callable[[T], R], item: T) -> R:
        """Call the function on the item, unless another call has failed. If this one fails, stop the rest."""
        if self._stopped.is_set():
            raise _Stopped
        try:
            return function(item)
        except BaseException:
            self._stopped.set()
            raise

    def _send(self, request: dict[str, Any]) -> Any:
        """Send one chat request and return the raw response, turning the client's errors into ours.

        By then the client has retried by itself, after ever longer waits or as Retry-After asks.
        """
        import openai

        try:
            reply = self._client.chat.completions.create(**request)
        except (openai.APIError, ValueError) as error:
            # Older builds of llama.cpp refuse `n` with an error of their own.
            if getattr(error, "status_code", None) == 500 and "n" in request and not self._takes_n:
                raise Rejected("HTTP 500") from None
            reason = self._name_transient_error(error)
            self._count_failure(reason)
            raise Unanswered(reason) from None
        self._failures, self._takes_n = 0, self._takes_n or "n" in request
        return reply

    def _name_transient_error(self, error: Exception) -> str:
        """Return a short name for an outage or a rate limit. For any lasting error, raise."""
        status, who = getattr(error, "status_code", None), f"The {self._role.name} {self.name}"
        if status is None:
            return type(error).__name__
        if status in (401, 403, 404):
            section = self._role.section
            raise BadInput(
                f"{who} answered with HTTP {status}. Check its key, {section}.model and {section}.url."
            ) from None
        if status == 402 or "insufficient_quota" in (getattr(error, name, None) for name in ("code", "type")):
            raise HushtuneError(f"{who} has used up its quota. What it gave so far is kept.") from None
        if status < 500 and status not in _TRANSIENT_STATUSES:
            raise Rejected(f"HTTP {status}", str(getattr(error, "body", ""))) from None
        return f"HTTP {status}"

    def _count_failure(self, reason: str) -> None:
        """Count an unanswered request, and raise `ServerDown` after several in a row."""
        with self._lock:
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW:
                raise ServerDown(
                    f"The {self._role.name} {self.name} failed {_FAILURES_IN_A_ROW} times in a row "
                    f"({reason}). What it gave so far is kept; run again when it is back."
                ) from None

    def _count_usage(self, usage: Any) -> None:
        """Add one request, and the tokens that the server reports for it, to the running totals."""
        tokens = {kind: getattr(usage, f"{kind}_tokens", None) for kind in ("prompt", "completion")}
        is_reported = all(isinstance(count, int) for count in tokens.values())
        with self._lock:
            self._usage_counts.update({"requests": 1, **(tokens if is_reported else {"unreported": 1})})


class Unanswered(Rejected):
    """Every try met an outage or a rate limit."""


class ServerDown(HushtuneError):
    """Several requests in a row have failed."""


class _Stopped(Exception):
    """Another request has failed for good."""


def check_server(role: Role, backend: str, url: str | None, model: str | None) -> None:
    """Raise `ValueError` if a section's backend, URL and model conflict, or the URL holds a secret."""
    section = role.section
    if backend != "compatible" and url is not None:
        raise ValueError(f"{section}.url is set, but {section}.backend is {backend}. Set it to compatible.")
    if backend == "compatible":
        if url is None or model is None:
            raise ValueError(
                f"{section}.backend is compatible, which needs both {section}.url and {section}.model."
            )
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"{section}.url must start with http:// or https:// and name a host.")
        if (
            parts.username
            or parts.password
            or any(_SECRET.search(name) for name, _ in parse_qsl(parts.query))
        ):
            raise ValueError(f"{section}.url would put a password in dvc.lock. Use {role.key_variable}.")


def read_api_key(role: Role, url: str | None) -> str:
    """Return the API key for a server from the environment. OpenAI's key never goes to another server.

    Raises:
        BadInput: The key is malformed, or OpenAI's is needed and not set.
    """
    variable = "OPENAI_API_KEY" if url is None else role.key_variable
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise BadInput(f"{variable} holds characters that no key has.")
    if not key and url is None:
        raise BadInput(f"{role.section}.backend is openai, and OPENAI_API_KEY is not set.")
    return key or "none"


def _build_client(url: str | None, key: str) -> Any:
    """Return an OpenAI client for the server at `url`, or for OpenAI itself if that is None."""
    from openai import OpenAI

    address, _, query = (url or "").partition("?")
    # The library would send what these variables hold, which is not meant for another server.
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if url and name.startswith("OPENAI_")}
    try:
        options: Json = {"timeout": 300, "max_retries": _RETRIES, "default_query": dict(parse_qsl(query))}
        return OpenAI(base_url=address or None, api_key=key, **options)
    finally:
        os.environ.update(hidden)


def _parse_choice(choice: Any, thought: bool) -> Answer:
    """Convert one choice of an API response into an `Answer`, noting any refusal, cut-off or thinking.

    A server may keep the thinking apart, or leave it in the text, or only count its tokens (`thought`).
    """
    message, cut_off = choice.message, choice.finish_reason == "length"
    if getattr(message, "refusal", None) or choice.finish_reason == "content_filter":
        return Answer("", is_refused=True)
    text = message.content if isinstance(message.content, str) else ""
    thought |= any(getattr(message, name, None) for name in ("reasoning", "reasoning_content"))
    answer = strip_thinking(text)
    thought |= answer != text.strip() or (cut_off and not answer)
    was_unmarked = THINKING_END in text and THINKING_START not in text
    return Answer(answer, cut_off, thought, was_unmarked)
