"""How a file is read, for the operator alone: the work behind `check` and `convert`."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.engine.workspace import Workspace
from hushtune.pipelines.preferences import check
from hushtune.pipelines.preferences.settings import Embed, Settings
from hushtune.readers.layouts.mapping import Columns
from hushtune.readers.layouts.pairs import iter_pairs_by_record
from hushtune.readers.layouts.prompts import iter_prompts
from hushtune.readers.layouts.records import ReadOptions
from hushtune.readers.sources import Source, get_location, resolve_source, source_exists, sources_overlap

DO_NOT_SHARE = (
    "DO NOT SHARE: this comes straight from the file, with no noise, and is as sensitive as the file."
)
_UNUSED = "These options of check are for preferences, and were not used. Here params.yaml decides."


@dataclass(frozen=True)
class InspectedFile:
    """A file that the operator has named, and the workspace that says how to read it, if there is one."""

    source: Source
    workspace: Workspace | None
    columns: Columns | None
    as_prompts: bool

    @classmethod
    def locate(
        cls, file: Any, folder: Path, columns: Columns | None, as_prompts: bool, encoding: str | None
    ) -> "InspectedFile":
        """Locate a file, and load the workspace in `folder` if there is a valid one."""
        try:
            workspace = Workspace.load(folder)
        except BadInput as error:
            if (folder / "params.yaml").exists():
                warnings.warn(f"params.yaml is not used: {error}", stacklevel=2)
            workspace = None
        source = (
            workspace.resolve_file(file, encoding)
            if workspace
            else resolve_source(file, private=True, encoding=encoding)
        )
        return cls(source, workspace, columns, as_prompts)

    def describe(self, user_column: str | None, prompts: Any) -> list[str]:
        """Return the lines that `hushtune check` prints: how the file is read, and what is in it."""
        if self.workspace and self.workspace.pipeline.inspect:
            lines = self.workspace.pipeline.inspect(self.source, self.workspace.settings, self.workspace.root)
            has_options = self.columns or self.as_prompts or user_column or prompts is not None
            return [DO_NOT_SHARE, *lines, *(["", _UNUSED] if has_options else [])]
        if self.as_prompts or (self._prompts and sources_overlap(self.source, self._prompts)):
            return [
                DO_NOT_SHARE,
                *check.describe_prompts(self.source, self._prompt_column, self._read_private_pairs()),
            ]
        settings, reading = self._settings, self._reading
        options = check.CheckOptions(
            user_column=user_column or (settings and settings.data.user_column) or "user_id",
            embed=settings.embed if settings else Embed(),
            prompts=self._prompts if prompts is None else resolve_source(prompts),
            prompt_column=settings.data.prompt_column if settings and prompts is None else None,
        )
        reading = replace(reading, user_column=user_column or reading.user_column)
        return [DO_NOT_SHARE, *check.describe_pairs(self.source, reading, options)]

    def read_checked_records(self) -> Iterable[list[Json]]:
        """Return each record's rows, once the whole file has been read without a fault.

        A fault must show before any row does, or a part of the file would pass for all of it.
        """
        path = get_location(self.source)
        if isinstance(path, Path) and path.exists() and not (path.is_file() or path.is_dir()):
            return list(self._read_records())  # A pipe can be read only once.
        deque(self._read_records(), maxlen=0)
        return self._read_records()

    def _read_records(self) -> Iterator[list[Json]]:
        """Yield each record's rows: its pairs, or its one prompt."""
        if self.as_prompts:
            return ([{"prompt": prompt}] for prompt in iter_prompts(self.source, self._prompt_column))
        return iter_pairs_by_record(self.source, self._reading)

    @property
    def _settings(self) -> Settings | None:
        """The workspace's settings if it is one of the preferences pipeline, and else None."""
        settings = self.workspace.settings if self.workspace else None
        return settings if isinstance(settings, Settings) else None

    @property
    def _prompts(self) -> Source | None:
        """The source of the workspace's public prompts, if it has any."""
        settings = self._settings
        return (
            resolve_source(settings.data.prompts, self.workspace.root)
            if self.workspace and settings
            else None
        )

    @property
    def _reading(self) -> ReadOptions:
        """How to read the file's rows as pairs, by the command's options and the workspace's settings."""
        settings = self._settings
        if not (self.workspace and settings):
            return ReadOptions(self.columns)
        strict = bool(self.columns) or sources_overlap(self.source, self.workspace.private)
        return ReadOptions(
            self.columns or settings.data.columns, strict, user_column=settings.protected_column()
        )

    @property
    def _prompt_column(self) -> str | None:
        """The column that holds the prompts, if the command or the workspace names one for this file."""
        settings, ours = self._settings, self._prompts
        is_ours = ours is not None and sources_overlap(self.source, ours)
        return (self.columns or {}).get("prompt") or (
            settings.data.prompt_column if settings and is_ours else None
        )

    def _read_private_pairs(self) -> Iterator[Json]:
        """Yield the pairs of the workspace's private file, if it is on this machine."""
        settings = self._settings
        if self.workspace and settings and source_exists(self.workspace.private):
            for pairs in iter_pairs_by_record(self.workspace.private, ReadOptions(settings.data.columns)):
                yield from pairs
