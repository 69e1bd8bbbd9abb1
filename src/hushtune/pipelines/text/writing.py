"""Writing one batch of texts: every generator fills its quota of every label, with texts that are new."""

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
from hushtune.pipelines.text.generators import Generator
from hushtune.pipelines.text.prompts import Prompt, Subject, build_next_field_prompt, draw_first_field_prompt
from hushtune.pipelines.text.settings import Settings
from hushtune.pipelines.text.steering import Examples, Guidance, compute_quotas

_TRIES = 3
# Some lines are empty or repeats, and reading the prompts again costs more than a few spare lines.
_OVERSAMPLING = 1.3
# A large quota from a few prompts would be all about a few words.
_TEXTS_PER_WORD_PROMPT = 10


def write_batch(
    settings: Settings,
    generators: Sequence[Generator],
    pool: Sequence[Json],
    guidance: Guidance,
    number: int,
    size: int,
    seed: int,
) -> list[Json]:
    """Have the generators write a batch of new texts.

    Args:
        settings: The workspace's settings.
        generators: The models that write.
        pool: The texts so far, none of which is written again.
        guidance: The generators' shares, and each label's examples or words.
        number: The batch's number, from 0.
        size: How many texts to write.
        seed: Settles the prompts and the sampling, together with `number`.

    Returns:
        Records with the fields, `label`, the `generator`'s number and the `batch`'s. They are fewer than
        `size` where the generators only repeat themselves.

    Raises:
        HushtuneError: If a generator fails, or returns no text at all.
    """
    writer = _BatchWriter(settings, pool, guidance.examples, random.Random(f"{seed}/{number}"))
    label_shares = np.array([label["quota"] for label in settings.labels.values()])
    quotas = compute_quotas(size, label_shares, guidance.weights)
    texts = []
    with progress_bar(f"Writing batch {number + 1}", size) as advance:
        for author, generator in enumerate(generators):
            own_quotas = dict(zip(settings.labels, quotas[:, author].tolist(), strict=True))
            for text in writer.fill_quotas(generator, own_quotas):
                texts.append(text | {"generator": author, "batch": number})
            advance(sum(own_quotas.values()))
    return texts


class _BatchWriter:
    """Prompts the generators for one batch, and remembers every line so that none comes twice."""

    def __init__(
        self, settings: Settings, pool: Sequence[Json], examples: dict[str, Examples], rng: random.Random
    ) -> None:
        data = settings.data
        self._fields = data.fields
        self._rule = settings.prompts
        self._subjects = {
            name: Subject(data.about, label["topic"], data.fields) for name, label in settings.labels.items()
        }
        self._examples = examples
        self._seen = {_normalize(text[data.fields[0]]) for text in pool}
        self._rng = rng
        self._sampling = Sampling(settings.generate.max_tokens, temperature=settings.generate.temperature)

    def fill_quotas(self, generator: Generator, quotas: dict[str, int]) -> list[Json]:
        """Have one generator write so many new records for each label, asking again for any that it lacks."""
        missing = {label: count for label, count in quotas.items() if count}
        if not missing:
            return []
        texts: list[Json] = []
        has_replied = False
        for _ in range(_TRIES):
            for label, lines in self._write_first_fields(generator, missing).items():
                usable = [line for line in lines if _is_usable(line)]
                has_replied |= bool(usable)
                new = self._take_new_lines(usable, missing[label])
                texts += [{self._fields[0]: line, "label": label} for line in new]
                missing[label] -= len(new)
            missing = {label: count for label, count in missing.items() if count}
            if not missing:
                break
        if not has_replied:
            raise HushtuneError(f"The generator {generator.name} returned no text.")
        if texts:
            for field in self._fields[1:]:
                texts = self._write_next_field(generator, texts, field)
        return texts

    def _write_first_fields(self, generator: Generator, counts: dict[str, int]) -> dict[str, list[str]]:
        """Generate a few more lines than `counts` asks for each label, interleaving its prompts' lines."""
        prompts = {label: self._draw_prompts(label, count) for label, count in counts.items()}
        most_needed = max(count / len(prompts[label]) for label, count in counts.items())
        sampling = self._draw_sampling(math.ceil(_OVERSAMPLING * most_needed))
        replies = iter(generator.write_lines(list(chain(*prompts.values())), sampling))
        lines = {}
        for label, own_prompts in prompts.items():
            own_replies = islice(replies, len(own_prompts))
            lines[label] = list(chain(*zip_longest(*own_replies, fillvalue="")))
        return lines

    def _draw_prompts(self, label: str, count: int) -> list[Prompt]:
        """Draw the distinct prompts with which to ask for `count` texts of a label."""
        subject, examples = self._subjects[label], self._examples[label]
        wanted = self._rule.per_label
        if examples.words:
            wanted = max(wanted, count // _TEXTS_PER_WORD_PROMPT)
        drawn = [
            draw_first_field_prompt(subject, examples, self._rule, self._rng)
            for _ in range(min(wanted, count))
        ]
        return list(dict.fromkeys(drawn))

    def _write_next_field(self, generator: Generator, texts: list[Json], field: str) -> list[Json]:
        """Return the records with one more field, which the generator writes from the earlier ones."""
        prompts = [
            build_next_field_prompt(
                self._subjects[text["label"]], text, self._examples[text["label"]], self._rule.shown
            )
            for text in texts
        ]
        replies = generator.write_lines(prompts, self._draw_sampling(1))
        return [text | {field: "".join(lines)} for text, lines in zip(texts, replies, strict=True)]

    def _draw_sampling(self, per_prompt: int) -> Sampling:
        """Return the sampling settings for so many lines a prompt, with a newly drawn seed."""
        return replace(self._sampling, per_prompt=per_prompt, seed=self._rng.getrandbits(48))

    def _take_new_lines(self, lines: list[str], count: int) -> list[str]:
        """Return the first `count` lines that have not been seen, and record them as seen."""
        new: list[str] = []
        for line in lines:
            if len(new) == count:
                break
            normalized = _normalize(line)
            if normalized not in self._seen:
                self._seen.add(normalized)
                new.append(line)
        return new


def _is_usable(line: str) -> bool:
    """Return whether a line can be a text. One that ends in a comma or a colon is a greeting or a lead-in."""
    return bool(line.strip()) and not line.rstrip().endswith((",", ":"))


def _normalize(line: str) -> str:
    """Fold a line's case and spacing, so that its duplicates compare equal."""
    return " ".join(line.casefold().split())
