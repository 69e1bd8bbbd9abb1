"""The frozen language models, local or served, behind one interface. They are sent public text only."""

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
from hushtune.pipelines.text.prompts import Prompt
from hushtune.pipelines.text.settings import GeneratorSettings, Settings

if TYPE_CHECKING:
    from hushtune.models.lines import LineWriter


class Generator(Protocol):
    """A language model that writes one-line texts."""

    name: str

    def write_lines(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[list[str]]:
        """Return the lines generated for each prompt. Some may be empty, or fewer than were asked for."""


def build_generators(settings: Settings, folders: dict[str, Path], cache: Cache | None) -> list[Generator]:
    """Return a generator for each entry of the `generators` setting. No model is loaded yet.

    Args:
        settings: The workspace's settings.
        folders: The local models' folders, by the keys of their settings.
        cache: Where replies are kept for a rerun, if anywhere.
    """
    generators: list[Generator] = []
    for number, entry in enumerate(settings.generators):
        if entry.backend == "local":
            generators.append(LocalGenerator(entry.model, folders[f"generators.{number}.model"], cache))
        else:
            generators.append(ServedGenerator(entry, cache))
    return generators


class LocalGenerator:
    """A chat model, base model or encoder-decoder that runs in this process."""

    def __init__(self, name: str, folder: Path, cache: Cache | None) -> None:
        self.name = name
        self._folder = folder
        self._cache = cache

    def write_lines(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[list[str]]:
        """Return the lines generated for each prompt, or raise `HushtuneError` if the model fails."""
        try:
            texts = [prompt.beginning if self._writer.continues else prompt.instruction for prompt in prompts]
            write = partial(self._writer.batches, sampling=sampling)
            return _get_or_write_lines(self._cache, [self._revision, asdict(sampling)], texts, write)
        except (RuntimeError, ValueError, IndexError, MemoryError) as error:
            reason = str(error).partition("\n")[0] or type(error).__name__
            raise HushtuneError(f"The generator {self.name} failed: {reason}") from None

    @cached_property
    def _writer(self) -> "LineWriter":
        """The model, which is loaded on first use."""
        from hushtune.models.lines import load_line_writer

        return load_line_writer(self._folder)

    @cached_property
    def _revision(self) -> str:
        """The model's revision, which is part of the key of its cached replies."""
        return hub.read_folder_revision(self._folder)


class ServedGenerator:
    """A model behind an OpenAI-compatible API."""

    def __init__(self, entry: GeneratorSettings, cache: Cache | None) -> None:
        self.name = entry.model
        self._entry = entry
        self._cache = cache

    def write_lines(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[list[str]]:
        """Return the lines generated for each prompt, or raise `HushtuneError` if every request fails."""
        writer = ServedWriter(self.name, self._entry.url, sampling, self._entry.role)

        def request_replies(uncached: list[str]) -> Iterator[Replies]:
            """Yield the server's replies. Empty ones stay out of the cache, so a rerun asks again."""
            for replies in writer.written(uncached):
                if any(any(lines) for lines in replies.values()):
                    yield replies

        texts = [f"{prompt.instruction} Reply with that text alone, on one line." for prompt in prompts]
        replies = _get_or_write_lines(self._cache, [self.name, asdict(sampling)], texts, request_replies)
        if writer.failures and not any(replies):
            reasons = ", ".join(sorted(set(writer.failures.values())))
            raise HushtuneError(f"The generator {self.name} answered no prompt ({reasons}).")
        return [[extract_line(reply) for reply in some] for some in replies]


def _get_or_write_lines(
    cache: Cache | None, key: object, prompts: list[str], write: Callable[[list[str]], Iterator[Replies]]
) -> list[list[str]]:
    """Return the replies to each prompt, calling `write` only for those that the cache lacks under `key`."""
    distinct = list(dict.fromkeys(prompts))
    if cache is None:
        replies = {prompt: lines for some in write(distinct) for prompt, lines in some.items()}
    else:
        replies = cache.get_or_compute_many(["lines", key], distinct, write)
    return [replies.get(prompt, []) for prompt in prompts]
