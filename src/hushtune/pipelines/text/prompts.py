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
    """One request to a generator, in a form for either kind of model."""

    instruction: str
    """For a model that follows instructions."""
    beginning: str
    """For a model that only continues a text. It ends inside a quotation."""


@dataclass(frozen=True)
class Subject:
    """What the texts of one label are about, according to the public settings."""

    about: str
    topic: str
    fields: Sequence[str]

    @property
    def description(self) -> str:
        """The phrase that completes "Write ...", for a record's first field."""
        whole = f"{self.about} about {self.topic}" if self.topic else self.about
        return whole if len(self.fields) == 1 else f"the {self.fields[0]} of {whole}"


def draw_first_field_prompt(
    subject: Subject, examples: Examples, rule: Prompts, rng: random.Random
) -> Prompt:
    """Return a random prompt for a record's first field, from a label's guiding words or example texts."""
    if examples.words is not None:
        return _build_word_prompt(subject, _draw_words(examples.words, rule.words, rng))
    good = _draw_quotations(examples.good, subject.fields[0], rule.shown, rng)
    bad = _draw_quotations(examples.bad, subject.fields[0], rule.shown, rng)
    if not good:
        return _build_word_prompt(subject, [])
    if rule.kind == "rephrase":
        task = f"Rephrase {subject.description}, in a {rng.choice(_STYLES)} way"
        return Prompt(f"{task}:\n{good[0]}", f'{task}.\nBefore: {good[0]}\nAfter: "')
    lists = _format_example_list("Unrealistic", bad) + _format_example_list("Realistic", good)
    unlike = ", and unlike the unrealistic ones" if bad else ""
    task = f"Write {subject.description}. Make it like the realistic examples, in new words{unlike}."
    return Prompt(f"{lists}\n\n{task}".strip(), f'Each line is {subject.description}.{lists}\n"')


def build_next_field_prompt(subject: Subject, record: Json, examples: Examples, shown: int) -> Prompt:
    """Return the prompt for the first field that `record` lacks, such as a question's answer."""
    given = [name for name in subject.fields if name in record]
    wanted = subject.fields[len(given)]
    earlier = "".join(f"{_format_fields(text, [*given, wanted])}\n" for text in examples.good[:shown])
    own = _format_fields(record, given)
    return Prompt(f"{own}\nWrite the {wanted} that goes with this.", f'{earlier}{own}{wanted}: "')


def _draw_words(chances: dict[str, float], count: int, rng: random.Random) -> list[str]:
    """Draw `count` words by their chances, and return the distinct ones."""
    if not chances:
        return []
    return list(dict.fromkeys(rng.choices(list(chances), list(chances.values()), k=count)))


def _draw_quotations(texts: list[Json], field: str, count: int, rng: random.Random) -> list[str]:
    """Draw up to `count` of the texts, and return one field of each in quotation marks."""
    return [_quote(text[field]) for text in rng.sample(texts, min(count, len(texts)))]


def _build_word_prompt(subject: Subject, words: list[str]) -> Prompt:
    """Return a prompt that asks for a text on the subject, which uses the words if there are any."""
    if not words:
        return Prompt(f"Write {subject.description}.", f'Here is {subject.description}:\n"')
    listed = ", ".join(words)
    return Prompt(
        f"Write {subject.description}. Use the words: {listed}.",
        f'Here is {subject.description}, with the words {listed}:\n"',
    )


def _format_fields(record: Json, fields: list[str]) -> str:
    """Return a line with the name and the quoted text of each of these fields."""
    return "".join(f"{field}: {_quote(record[field])}\n" for field in fields)


def _format_example_list(kind: str, texts: list[str]) -> str:
    """Return the texts one to a line under a heading, or nothing if there are none."""
    return f"\n\n{kind} examples:\n" + "\n".join(texts) if texts else ""


def _quote(text: str) -> str:
    """Put a text in double quotation marks, and turn those inside it into single ones."""
    return '"{}"'.format(text.replace('"', "'"))
