"""A model behind OpenAI's API, or behind any server that speaks it. It is sent public text only.

No message quotes a server's answer, since some repeat the key that they refuse.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from hushtune.base import context
from hushtune.base.errors import BadInput, HushtuneError

T = TypeVar("T")
R = TypeVar("R")

_RETRIES, _FAILURES_IN_A_ROW = 5, 3
_PASSING = (408, 409, 429)


@dataclass(frozen=True)
class Role:
    name: str
    section: str
    key_variable: str


JUDGE = Role("judge", "judge", "HUSHTUNE_JUDGE_API_KEY")
GENERATOR = Role("generator", "candidates", "HUSHTUNE_GENERATOR_API_KEY")


@dataclass(frozen=True)
class Answer:
    text: str
    """Empty if it was refused."""
    cut_off: bool = False


class Rejected(Exception):
    """The server will not take this request, or gave no answer to it. Others may fare better."""


class Endpoint:
    """Threads may share one."""

    def __init__(self, role: Role, model: str, url: str | None) -> None:
        from openai import OpenAI

        self._client = OpenAI(base_url=url, api_key=api_key(role, url), timeout=300, max_retries=_RETRIES)
        if url is not None:
            # The library takes these from OPENAI_* variables, which are not meant for this server.
            self._client.organization = self._client.project = None
            self._client._custom_headers = {}
        self._role, self._model, self._lock = role, model, threading.Lock()
        self._from_openai = self._client.base_url.host == "api.openai.com"
        self._failures, self._stopped = 0, threading.Event()
        self._used: Counter[str] = Counter()
        self.name = f"{model} ({'OpenAI' if self._from_openai else 'an OpenAI-compatible server'})"
        self.identity = f"{self._client.base_url} {model}"

    def ask(self, messages: Sequence[dict[str, str]], max_tokens: int, **options: Any) -> list[Answer]:
        """As many answers as the server gave, which may be fewer than `n`."""
        limit = "max_completion_tokens" if self._from_openai else "max_tokens"
        reply = self._send({"model": self._model, "messages": messages, limit: max_tokens, **options})
        try:
            answers = list(map(_answer_in, reply.choices))
        except (AttributeError, TypeError):
            answers = []
        self._count(getattr(reply, "usage", None))
        if not answers:
            raise Rejected("no answer in its reply")
        return answers

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[tuple[T, R]]:
        """In the order that they finish. After an error, what was under way is still handed over."""
        failure: BaseException | None = None
        with ThreadPoolExecutor(context.current().requests) as pool:
            futures = {pool.submit(self._unless_stopped, function, item): item for item in items}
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
        used = self._used
        unknown = f" {used['untold']} replies did not say." if used["untold"] else ""
        return (
            f"The {self._role.name} used {used['prompt']:,} prompt tokens and {used['completion']:,} "
            f"completion tokens, in {used['requests']:,} requests.{unknown}"
        )

    def _unless_stopped(self, function: Callable[[T], R], item: T) -> R:
        if self._stopped.is_set():
            raise _Stopped
        try:
            return function(item)
        except BaseException:
            self._stopped.set()
            raise

    def _send(self, request: dict[str, Any]) -> Any:
        """The client has tried again by itself, after ever longer waits or as Retry-After asks."""
        import openai

        try:
            reply = self._client.chat.completions.create(**request)
        except (openai.APIError, ValueError) as error:
            self.count_failure(reason := self._outage(error))
            raise Unanswered(reason) from None
        self._failures = 0
        return reply

    def _outage(self, error: Exception) -> str:
        """Names an error that may pass, and raises on any other."""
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
        if status < 500 and status not in _PASSING:
            raise Rejected(f"HTTP {status}") from None
        return f"HTTP {status}"

    def count_failure(self, reason: str) -> None:
        with self._lock:
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW:
                raise Down(
                    f"The {self._role.name} {self.name} failed {_FAILURES_IN_A_ROW} times in a row "
                    f"({reason}). What it gave so far is kept; run again when it is back."
                ) from None

    def _count(self, usage: Any) -> None:
        tokens = {kind: getattr(usage, f"{kind}_tokens", None) for kind in ("prompt", "completion")}
        told = all(isinstance(count, int) for count in tokens.values())
        with self._lock:
            self._used.update({"requests": 1, **(tokens if told else {"untold": 1})})


class Unanswered(Rejected):
    """Every try met an outage or a rate limit."""


class Down(HushtuneError):
    """Several requests in a row have failed."""


class _Stopped(Exception):
    """Another request has failed for good."""


def check_server(role: Role, backend: str, url: str | None, model: str | None) -> None:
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
        if parts.username or parts.password:
            raise ValueError(f"{section}.url would put a password in dvc.lock. Use {role.key_variable}.")


def api_key(role: Role, url: str | None) -> str:
    """OpenAI's key never goes to another server."""
    variable = "OPENAI_API_KEY" if url is None else role.key_variable
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise BadInput(f"{variable} holds characters that no key has.")
    if not key and url is None:
        raise BadInput(f"{role.section}.backend is openai, and OPENAI_API_KEY is not set.")
    return key or "none"


def _answer_in(choice: Any) -> Answer:
    refused = getattr(choice.message, "refusal", None) or choice.finish_reason == "content_filter"
    text = choice.message.content
    return Answer(
        text.strip() if isinstance(text, str) and not refused else "", choice.finish_reason == "length"
    )
