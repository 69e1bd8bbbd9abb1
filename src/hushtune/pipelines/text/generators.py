"""The frozen models, local or served, behind one face. They are sent public text only."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from hushtune.base.cache import Cache
from hushtune.base.errors import HushtuneError
from hushtune.models import hub
from hushtune.models.replies import Replies, Sampling, extract_line
from hushtune.models.served import ServedWriter
from hushtune.pipelines.text import settings as listed
from hushtune.pipelines.text.prompts import Prompt

if TYPE_CHECKING:
    from hushtune.models.lines import LineWriter


class Generator(Protocol):
    name: str

    def lines(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[list[str]]:
        """For each prompt. A line may be empty, and there may be fewer than were asked for."""


def generators_of(
    settings: listed.Settings, folders: dict[str, Path], cache: Cache | None
) -> list[Generator]:
    """`folders` holds the local models, by the keys of their settings."""
    return [
        LocalGenerator(entry.model, folders[f"generators.{number}.model"], cache)
        if entry.backend == "local"
        else Served(entry, cache)
        for number, entry in enumerate(settings.generators)
    ]


class LocalGenerator:
    def __init__(self, name: str, folder: Path, cache: Cache | None) -> None:
        self.name, self._folder, self._cache = name, folder, cache

    def lines(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[list[str]]:
        try:
            asked = [p.beginning if self._writer.continues else p.instruction for p in prompts]
            write = partial(self._writer.batches, sampling=sampling)
            return _recalled(self._cache, [self._revision, asdict(sampling)], asked, write)
        except (RuntimeError, ValueError, IndexError, MemoryError) as error:
            reason = str(error).partition("\n")[0] or type(error).__name__
            raise HushtuneError(f"The generator {self.name} failed: {reason}") from None

    @cached_property
    def _writer(self) -> "LineWriter":
        from hushtune.models.lines import load_line_writer

        return load_line_writer(self._folder)

    @cached_property
    def _revision(self) -> str:
        return hub.read_folder_revision(self._folder)


class Served:
    def __init__(self, entry: listed.Generator, cache: Cache | None) -> None:
        self.name, self._entry, self._cache = entry.model, entry, cache

    def lines(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[list[str]]:
        writer = ServedWriter(self.name, self._entry.url, sampling, self._entry.role)

        def write(lacking: list[str]) -> Iterator[Replies]:
            # Empty replies are not kept, so that a rerun asks again.
            return (some for some in writer.written(lacking) if any(map(any, some.values())))

        asked = [f"{prompt.instruction} Reply with that text alone, on one line." for prompt in prompts]
        replies = _recalled(self._cache, [self.name, asdict(sampling)], asked, write)
        if writer.failures and not any(replies):
            reasons = ", ".join(sorted(set(writer.failures.values())))
            raise HushtuneError(f"The generator {self.name} answered no prompt ({reasons}).")
        return [list(map(extract_line, some)) for some in replies]


def _recalled(
    cache: Cache | None, question: object, asked: list[str], write: Callable[[list[str]], Iterator[Replies]]
) -> list[list[str]]:
    distinct = list(dict.fromkeys(asked))
    if cache is None:
        replies = {prompt: lines for some in write(distinct) for prompt, lines in some.items()}
    else:
        replies = cache.get_or_compute_many(["lines", question], distinct, write)
    return [replies.get(prompt, []) for prompt in asked]
