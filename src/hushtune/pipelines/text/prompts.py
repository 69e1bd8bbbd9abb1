"""What the generators are asked. A prompt is made of public settings and of what noisy results chose."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from hushtune.base.files import Json
from hushtune.pipelines.text.settings import Prompts
from hushtune.pipelines.text.steering import Examples

_STYLES = ("casual", "formal", "brief", "detailed", "plain", "polite")


@dataclass(frozen=True)
class Prompt:
    instruction: str
    """For a model that follows one."""
    beginning: str
    """For a model that only continues a text. It ends inside a quotation."""


@dataclass(frozen=True)
class Subject:
    about: str
    topic: str
    fields: Sequence[str]

    @property
    def wanted(self) -> str:
        whole = f"{self.about} about {self.topic}" if self.topic else self.about
        return whole if len(self.fields) == 1 else f"the {self.fields[0]} of {whole}"


def opening(subject: Subject, examples: Examples, rule: Prompts, rng: random.Random) -> Prompt:
    """For a record's first field."""
    if examples.words is not None:
        return _with_words(subject, _drawn(examples.words, rule.words, rng))
    good, bad = (
        [_quoted(text[subject.fields[0]]) for text in rng.sample(texts, min(rule.shown, len(texts)))]
        for texts in (examples.good, examples.bad)
    )
    if not good:
        return _with_words(subject, [])
    if rule.kind == "rephrase":
        task = f"Rephrase {subject.wanted}, in a {rng.choice(_STYLES)} way"
        return Prompt(f"{task}:\n{good[0]}", f'{task}.\nBefore: {good[0]}\nAfter: "')
    lists = "".join(_listed(name, texts) for name, texts in (("Unrealistic", bad), ("Realistic", good)))
    unlike = ", and unlike the unrealistic ones" if bad else ""
    task = f"Write {subject.wanted}. Make it like the realistic examples, in new words{unlike}."
    return Prompt(f"{lists}\n\n{task}".strip(), f'Each line is {subject.wanted}.{lists}\n"')


def _drawn(chances: dict[str, float], count: int, rng: random.Random) -> list[str]:
    return list(dict.fromkeys(rng.choices(list(chances), list(chances.values()), k=count))) if chances else []


def _with_words(subject: Subject, words: list[str]) -> Prompt:
    if not (listed := ", ".join(words)):
        return Prompt(f"Write {subject.wanted}.", f'Here is {subject.wanted}:\n"')
    return Prompt(
        f"Write {subject.wanted}. Use the words: {listed}.",
        f'Here is {subject.wanted}, with the words {listed}:\n"',
    )


def following(subject: Subject, record: Json, examples: Examples, shown: int) -> Prompt:
    """For the first field that `record` lacks, such as a question's answer."""
    given = [name for name in subject.fields if name in record]
    name = subject.fields[len(given)]

    def lines(text: Json, names: list[str]) -> str:
        return "".join(f"{field}: {_quoted(text[field])}\n" for field in names)

    earlier = "".join(f"{lines(text, [*given, name])}\n" for text in examples.good[:shown])
    own = lines(record, given)
    return Prompt(f"{own}\nWrite the {name} that goes with this.", f'{earlier}{own}{name}: "')


def _listed(name: str, texts: list[str]) -> str:
    return f"\n\n{name} examples:\n" + "\n".join(texts) if texts else ""


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', "'"))
