"""Writing one batch: every generator fills its quota of every label, with texts that are new."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest

import numpy as np

from hushtune.base.errors import HushtuneError
from hushtune.base.files import Json
from hushtune.base.progress import progress_bar
from hushtune.models.replies import Sampling
from hushtune.pipelines.text import prompts, steering
from hushtune.pipelines.text.generators import Generator
from hushtune.pipelines.text.prompts import Subject
from hushtune.pipelines.text.settings import Settings
from hushtune.pipelines.text.steering import Examples, Guidance

_TRIES = 3
# Some lines are empty or repeats, and reading the prompts again costs more than a few spare lines.
_SPARE = 1.3
# A large quota from a few prompts would be all about a few words.
_TEXTS_PER_DRAW = 10


def written_batch(
    settings: Settings,
    generators: Sequence[Generator],
    pool: Sequence[Json],
    guidance: Guidance,
    number: int,
    size: int,
    seed: int,
) -> list[Json]:
    """Texts that the pool lacks. They are fewer than `size` where the generators only repeat themselves."""
    batch = _Batch(settings, pool, guidance.examples, random.Random(f"{seed}/{number}"))
    quotas = steering.quotas_of(
        size, np.array([label["quota"] for label in settings.labels.values()]), guidance.weights
    )
    texts = []
    with progress_bar(f"Writing batch {number + 1}", size) as advance:
        for author, generator in enumerate(generators):
            written = batch.written(
                generator, dict(zip(settings.labels, quotas[:, author].tolist(), strict=True))
            )
            texts += [text | {"generator": author, "batch": number} for text in written]
            advance(int(quotas[:, author].sum()))
    return texts


class _Batch:
    def __init__(
        self, settings: Settings, pool: Sequence[Json], examples: dict[str, Examples], rng: random.Random
    ) -> None:
        data = settings.data
        self._fields, self._rule = data.fields, settings.prompts
        self._subjects = {
            n: Subject(data.about, label["topic"], data.fields) for n, label in settings.labels.items()
        }
        self._examples = examples
        self._seen = {_key_of(text[data.fields[0]]) for text in pool}
        self._rng = rng
        self._sampling = Sampling(settings.generate.max_tokens, temperature=settings.generate.temperature)

    def written(self, generator: Generator, quotas: dict[str, int]) -> list[Json]:
        texts: list[Json] = []
        lacking, has_spoken = dict(quotas), not any(quotas.values())
        for _ in range(_TRIES):
            for label, lines in self._lines(
                generator, {n: count for n, count in lacking.items() if count}
            ).items():
                has_spoken |= bool(lines := list(filter(_is_usable, lines)))
                new = list(islice(filter(self._is_new, lines), lacking[label]))
                texts += [{self._fields[0]: line, "label": label} for line in new]
                lacking[label] -= len(new)
        if not has_spoken:
            raise HushtuneError(f"The generator {generator.name} returned no text.")
        for field in self._fields[1:] if texts else ():
            texts = self._continued(generator, texts, field)
        return texts

    def _lines(self, generator: Generator, counts: dict[str, int]) -> dict[str, list[str]]:
        """A label's prompts take turns."""
        if not counts:
            return {}
        asked = {label: self._prompts(label, count) for label, count in counts.items()}
        each = math.ceil(_SPARE * max(count / len(asked[label]) for label, count in counts.items()))
        replies = iter(generator.lines(list(chain(*asked.values())), self._fresh(each)))
        return {
            label: list(chain(*zip_longest(*islice(replies, len(some)), fillvalue="")))
            for label, some in asked.items()
        }

    def _prompts(self, label: str, count: int) -> list[prompts.Prompt]:
        subject, examples, rule = self._subjects[label], self._examples[label], self._rule
        wanted = max(rule.per_label, count // _TEXTS_PER_DRAW) if examples.words else rule.per_label
        drawn = (prompts.opening(subject, examples, rule, self._rng) for _ in range(min(wanted, count)))
        return list(dict.fromkeys(drawn))

    def _continued(self, generator: Generator, texts: list[Json], field: str) -> list[Json]:
        asked = [
            prompts.following(
                self._subjects[text["label"]], text, self._examples[text["label"]], self._rule.shown
            )
            for text in texts
        ]
        replies = generator.lines(asked, self._fresh(1))
        return [text | {field: "".join(lines)} for text, lines in zip(texts, replies, strict=True)]

    def _fresh(self, per_prompt: int) -> Sampling:
        return replace(self._sampling, per_prompt=per_prompt, seed=self._rng.getrandbits(48))

    def _is_new(self, line: str) -> bool:
        is_new = (key := _key_of(line)) not in self._seen
        self._seen.add(key)
        return is_new


def _is_usable(line: str) -> bool:
    """One that ends in a comma or a colon is a greeting or a lead-in."""
    return bool(line.strip()) and not line.rstrip().endswith((",", ":"))


def _key_of(line: str) -> str:
    return " ".join(line.casefold().split())
