"""Replies to public prompts, from a server."""

from collections.abc import Iterator, Sequence

from hushtune.base.files import Json
from hushtune.base.progress import progress_bar
from hushtune.models.endpoints import GENERATOR, Answer, Endpoint, Rejected, Role, ServerDown, Unanswered
from hushtune.models.replies import Sampling, trim_to_whole_sentences
from hushtune.readers.dialogue import require_text, to_chat_messages

_DO_SAMPLE: Json = {"extra_body": {"generation_config": '{"do_sample": true}'}}


class ServedWriter:
    """Generates replies to prompts with a served model, and counts refusals, cut-offs and failures."""

    def __init__(self, model: str, url: str | None, sampling: Sampling, role: Role = GENERATOR) -> None:
        """Prepare the client, without sending anything. A `url` of None is OpenAI's API."""
        self.endpoint, self._sampling, self._takes_n = Endpoint(role, model, url), sampling, True
        self._may_be_greedy, self._extra_options = url is not None, Json()
        self.refused, self.cut_off, self.had_outage = 0, 0, False
        self.failures: dict[str, str] = {}
        """By prompt, why it got no replies."""

    def written(self, prompts: Sequence[str], dispensable: int = 0) -> Iterator[dict[str, list[str]]]:
        """Request replies to the prompts, and yield them one prompt at a time, as they arrive.

        Args:
            prompts: Public prompts. One that gets no answer is left out, and listed in `failures`.
            dispensable: If there are no more prompts than this, a server that fails on them all is not an
                error, since they may be the cause.

        Yields:
            A dict from one prompt to its replies. A refusal is an empty reply.

        Raises:
            ServerDown: Several requests in a row have failed.
        """
        waiting = set(prompts)
        with progress_bar("Writing replies", len(prompts)) as advance:
            try:
                for prompt, answers in self.endpoint.map_unordered(self._sample_answers, prompts):
                    self.refused += sum(not answer.text for answer in answers)
                    self.cut_off += sum(answer.cut_off for answer in answers)
                    if answers:
                        yield {prompt: list(map(_clean_text, answers))}
                    waiting.remove(prompt)
                    advance(1)
            except ServerDown:
                if len(prompts) > dispensable:
                    raise
                self.failures |= dict.fromkeys(waiting, "repeated errors")
                self.had_outage = True

    def _sample_answers(self, prompt: str) -> list[Answer]:
        """Return a prompt's answers, or none after recording why it failed. Ask again if all are the same.

        `transformers serve` ignores the temperature unless it is also told to sample, in its own way.
        """
        extra = self._extra_options
        try:
            answers = self._collect_answers(prompt, extra)
        except Rejected as error:
            self.failures[prompt] = str(error)
            self.had_outage |= isinstance(error, Unanswered)
            return []
        if len(set(answers)) == 1 and answers[0].text and self._may_be_greedy and not extra:
            try:
                answers, self._extra_options = self._collect_answers(prompt, _DO_SAMPLE), _DO_SAMPLE
            except Rejected:
                self._may_be_greedy = False
        return answers

    def _collect_answers(self, prompt: str, extra: Json) -> list[Answer]:
        """Request answers to a prompt until there are `per_prompt` of them.

        Many servers ignore `n`, and give one answer however many are asked for.
        """
        answers: list[Answer] = []
        while (missing := self._sampling.per_prompt - len(answers)) > 0:
            answers += self._request_answers(prompt, missing, len(answers), extra)[:missing]
        return answers

    def _request_answers(self, prompt: str, count: int, done: int, extra: Json) -> list[Answer]:
        """Ask once for `count` more answers to a prompt, or for one if the server refuses `n`."""

        def send(**more: int) -> list[Answer]:
            """Send the prompt with the sampling options and any `more`, and return the answers."""
            # Each request has its own seed, or a server that obeys seeds would repeat one answer.
            options = {
                "temperature": self._sampling.temperature,
                "seed": self._sampling.seed_for(prompt, done) % 2**31,
            }
            return self.endpoint.ask(
                to_chat_messages(prompt), self._sampling.max_tokens, **options, **extra, **more
            )

        if count == 1 or not self._takes_n:
            return send()
        try:
            return send(n=count)
        except Unanswered:
            raise
        except Rejected:
            # Some servers refuse `n`. If this goes through, that was the cause.
            answers, self._takes_n = send(), False
            return answers


def _clean_text(answer: Answer) -> str:
    """Return an answer's text, trimmed to whole sentences if it was cut off."""
    text = require_text(answer.text, "reply")
    return trim_to_whole_sentences(text) if answer.cut_off else text
