"""Replies to public prompts, from a server."""

from collections.abc import Iterator, Sequence

from hushtune.base.files import Json
from hushtune.base.progress import progress_bar
from hushtune.models.endpoints import GENERATOR, Answer, Endpoint, Rejected, Role, ServerDown, Unanswered
from hushtune.models.replies import Sampling, trim_to_whole_sentences
from hushtune.readers.dialogue import require_text, to_chat_messages

_DO_SAMPLE: Json = {"extra_body": {"generation_config": '{"do_sample": true}'}}


class ServedWriter:
    def __init__(self, model: str, url: str | None, sampling: Sampling, role: Role = GENERATOR) -> None:
        self.endpoint, self._sampling, self._takes_n = Endpoint(role, model, url), sampling, True
        self._may_be_greedy, self._extra = url is not None, Json()
        self.refused, self.cut_off, self.had_outage = 0, 0, False
        self.failures: dict[str, str] = {}
        """By prompt, why it got no replies."""

    def written(self, prompts: Sequence[str], dispensable: int = 0) -> Iterator[dict[str, list[str]]]:
        """One prompt's replies at a time. A refusal is an empty reply.

        If the server fails on all of up to `dispensable` prompts, they may be the cause, so it is no outage.
        """
        waiting = set(prompts)
        with progress_bar("Writing replies", len(prompts)) as advance:
            try:
                for prompt, answers in self.endpoint.map_unordered(self._varied, prompts):
                    self.refused += sum(not answer.text for answer in answers)
                    self.cut_off += sum(answer.cut_off for answer in answers)
                    if answers:
                        yield {prompt: list(map(_text, answers))}
                    waiting.remove(prompt)
                    advance(1)
            except ServerDown:
                if len(prompts) > dispensable:
                    raise
                self.failures |= dict.fromkeys(waiting, "repeated errors")
                self.had_outage = True

    def _varied(self, prompt: str) -> list[Answer]:
        """`transformers serve` ignores the temperature unless it is also told to sample, in its own way."""
        try:
            answers = self._answers(prompt, extra := self._extra)
        except Rejected as error:
            self.failures[prompt] = str(error)
            self.had_outage |= isinstance(error, Unanswered)
            return []
        if len(set(answers)) == 1 and answers[0].text and self._may_be_greedy and not extra:
            try:
                answers, self._extra = self._answers(prompt, _DO_SAMPLE), _DO_SAMPLE
            except Rejected:
                self._may_be_greedy = False
        return answers

    def _answers(self, prompt: str, extra: Json) -> list[Answer]:
        """Many servers ignore `n`, and give one answer however many are asked for."""
        answers: list[Answer] = []
        while (lacking := self._sampling.per_prompt - len(answers)) > 0:
            answers += self._ask(prompt, lacking, len(answers), extra)[:lacking]
        return answers

    def _ask(self, prompt: str, count: int, done: int, extra: Json) -> list[Answer]:
        def send(**more: int) -> list[Answer]:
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


def _text(answer: Answer) -> str:
    text = require_text(answer.text, "reply")
    return trim_to_whole_sentences(text) if answer.cut_off else text
