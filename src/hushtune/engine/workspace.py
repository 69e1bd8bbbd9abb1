"""A workspace: a folder with `params.yaml`, and the lock file that ties it to a ledger."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Self

from typing_extensions import TypeVar

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, read_document, write_document
from hushtune.base.records import Spool
from hushtune.base.settings import (
    get_setting,
    read_params,
    restrict_settings,
    set_value,
    to_cli_value,
    validate,
)
from hushtune.engine.checks import InputCheck
from hushtune.engine.overrides import normalize_overrides
from hushtune.engine.paid_values import PaidValue
from hushtune.engine.pipeline import DEFAULT_PIPELINE, Pipeline, PrivateFile, load_pipeline
from hushtune.engine.recipe import Recipe
from hushtune.engine.settings import CoreSettings
from hushtune.engine.stage import INGEST, Stage, Stages
from hushtune.privacy.boundary.vault import vault_home
from hushtune.readers import sources
from hushtune.readers.frames import Frame
from hushtune.readers.sources import Source

LOCK_FILE = "hushtune.lock"
S_co = TypeVar("S_co", bound=CoreSettings, default=CoreSettings, covariant=True)


@dataclass(frozen=True)
class Workspace(Generic[S_co]):
    """A folder with `params.yaml`, with its validated settings and the stages that they select."""

    root: Path
    pipeline: Pipeline
    settings: S_co
    stages: Stages
    params: Json = field(default_factory=dict)
    """As they were written, with the overrides and without defaults."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    paid_values: Sequence[PaidValue] = ()
    """What the settings keep of an earlier version's meaning, until `hushtune upgrade` writes it."""
    chosen_values: Mapping[str, Any] = field(default_factory=dict)
    """What stands for each setting that says `auto`. The lock file keeps a real data set's."""
    passed_checks: list[InputCheck] | None = field(default=None, compare=False, repr=False)
    """The input checks that have passed during one command. If None, none is remembered."""

    @staticmethod
    def load(
        root: str | os.PathLike[str],
        overrides: Mapping[str, Any] | None = None,
        paid_values: Sequence[PaidValue] = (),
    ) -> "Workspace":
        """Read and validate a workspace's `params.yaml`.

        Args:
            root: The workspace's folder.
            overrides: Values that replace those of `params.yaml`, by dotted key.
            paid_values: Values that the paid releases had, which replace both.

        Returns:
            The workspace, with its settings and stages.

        Raises:
            BadInput: The settings are not valid, or would publish the private file.
        """
        folder = Path(root).resolve()
        overrides = normalize_overrides(overrides or {}, folder / "params.yaml")
        params = read_params(
            folder / "params.yaml", {**overrides, **{each.key: each.value for each in paid_values}}
        )
        pipeline = load_pipeline(params.get("pipeline", DEFAULT_PIPELINE))
        settings, chosen = _apply_choices(pipeline, params, folder)
        settings = pipeline.resolve_settings(settings, folder)
        stages = pipeline.build_stages(settings)
        workspace = Workspace(folder, pipeline, settings, stages, params, overrides, paid_values, chosen)
        for private in workspace.all_private:
            workspace._check_stays_private(private)
        return workspace

    def for_one_command(self) -> Self:
        """Return a copy that runs each input check only once. It must not outlive the command."""
        return replace(self, passed_checks=[])

    def forget_passed_checks(self) -> None:
        """Make each input check run again when it is next asked for."""
        if self.passed_checks is not None:
            self.passed_checks.clear()

    @property
    def recipe(self) -> Recipe:
        """The recipe that the settings select."""
        return self.pipeline.choose_recipe(self.settings)

    @property
    def scratch(self) -> Path:
        """The workspace's `.hushtune` folder, made on first use. It holds caches that are safe to delete."""
        folder = self.root / ".hushtune"
        if not (folder / ".gitignore").exists():
            folder.mkdir(exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        return folder

    @property
    def forgotten(self) -> Path:
        """The path of a copy of the list of users to forget, for a vault restored from an older backup."""
        return self.scratch / "forgotten.json"

    @property
    def user_column(self) -> str | None:
        """The column that names each row's user, or None when the unit is the record."""
        return self.settings.user_column

    @property
    def unit_key(self) -> str | None:
        """What a snapshot knows its units by: `user`, `record:COLUMN`, or None if they have no ids.

        Only equal keys can prove two snapshots apart.
        """
        if self.settings.privacy.unit == "user":
            return "user"
        column = self.settings.protected_column()
        return f"record:{column}" if column else None

    @property
    def is_sample(self) -> bool:
        """Whether `data.name` is that of a bundled sample."""
        return self.settings.data.name.startswith("sample-")

    @property
    def snapshot_kind(self) -> str | None:
        """The kind of snapshot that the settings ask for, where the pipeline has several."""
        return self.pipeline.reader.form(self.settings)

    @property
    def results(self) -> str:
        """The name of the folder that holds the results: `out`, or without a budget `restricted`."""
        return "restricted" if self.stages.is_unprotected else "out"

    @property
    def report(self) -> Path:
        """The path of the HTML report that a run writes."""
        return self.root / next(
            n for stage in self.stages for n in stage.outputs if n.endswith("report.html")
        )

    @property
    def private(self) -> Source:
        """The source that `data.private` names."""
        return self.settings.data.private_source(self.root)

    @property
    def all_private(self) -> list[Source]:
        """Every private source, with the files of any sites, which may be on other machines."""
        return self.settings.private_sources(self.root)

    @property
    def asks_for_unit(self) -> bool:
        """Whether someone chose `privacy.unit`, and did not just keep the one that a new workspace has."""
        return (self.params.get("privacy") or {}).get("unit") not in (None, self.pipeline.sample.unit)

    def command(self, verb: str, allow: Sequence[str] = (), **options: int | None) -> str:
        """Return the hushtune command that a user must type to meet these same settings, for a message.

        `allow` names the checks to waive. With a data frame among the settings, it is a call in Python.
        """
        given = {name: value for name, value in options.items() if value}
        if any(isinstance(value, Frame) for value in vars(self.settings.data).values()):
            arguments = ["overrides=...", *(f"{name}={value}" for name, value in given.items())]
            if allow:
                arguments += [f"allow={list(allow)}", "reason=TEXT"]
            return f"hushtune.{verb}({', '.join(arguments)})"
        words = ["hushtune", verb]
        for name, value in given.items():
            flag = f"--{name.replace('_', '-')}"
            words.append(flag if value is True else f"{flag}={value}")
        for key, override in self.overrides.items():
            words += ["--set", f"{key}={to_cli_value(override)}"]
        for check in allow:
            words += ["--allow", check]
        if allow:
            words += ["--reason", "TEXT"]
        return shlex.join(words)

    def resolve_file(self, file: Any, encoding: str | None) -> Source:
        """Return the source for a file that is named in a command.

        `data.encoding` holds for it if it is among the private files.
        """
        source = sources.resolve_source(file, private=True, encoding=encoding)
        ours = self.settings.data.encoding
        if encoding or not ours:
            return source
        is_ours = any(sources.sources_overlap(source, private) for private in self.all_private)
        return sources.EncodedSource(sources.get_location(source), ours) if is_ours else source

    def settings_for(self, stage: Stage) -> CoreSettings:
        """Return the settings with only those keys that the stage says it reads."""
        return restrict_settings(self.settings, stage.reads)

    def read_private(self) -> Spool:
        """Read the private file's records, which are spooled to disk inside the vault."""
        records = self.pipeline.reader.read(self.settings_for(self.stages[INGEST]), PrivateFile(self.private))
        return Spool(records, vault_home())

    def public_files(self, *stages: Stage) -> dict[str, Source]:
        """Return the public files that the stages read, by the setting that names each."""
        named = {key: get_setting(self.settings, key) for stage in stages for key in stage.files}
        return {
            key: sources.resolve_source(name, self.root) for key, name in named.items() if name is not None
        }

    def check_inputs(self, stages: Iterable[Stage]) -> None:
        """Run the stages' input checks, which raise `BadInput` now for what would stop a stage later."""
        passed = [] if self.passed_checks is None else self.passed_checks
        for stage in stages:
            for check in stage.select_checks(InputCheck):
                if check not in passed:
                    check.run(self.settings, self.root)
                    passed.append(check)

    def list_remarks(self) -> list[str]:
        """Return the warnings and notes that a plan and a run print about the settings."""
        remarks = [*self.settings.list_remarks(), *self.recipe.remarks(self.settings)]
        if not self.is_sample:
            remarks += [
                f"{key} is auto, which for this data set means {value}. {LOCK_FILE} keeps that choice."
                for key, value in self.chosen_values.items()
            ]
        kept = [f"{each.key}: {to_cli_value(each.value)}" for each in self.paid_values if not each.objection]
        if not kept:
            return remarks
        note = f"The paid releases have {', '.join(kept)}, which is kept. To write that into params.yaml:"
        return [*remarks, f"{note} hushtune upgrade"]

    def read_excerpts(self) -> Iterator[Json]:
        """Yield the ledger's excerpt of each release under out/."""
        for stage in (*self.stages, *self.stages.off.values()):
            for folder in ("releases", stage.name):
                with suppress(OSError, BadInput):
                    yield read_document(self.root / "out" / folder / f"{stage.name}.json")

    def read_lock_entry(self) -> Json:
        """Return what the lock file holds on this data set: its budget's id and totals, and a snapshot."""
        entry: Json = self.read_lock_entries().get(self.settings.data.name, {})
        return entry

    def update_lock_entry(self, **changes: Any) -> None:
        """Write changes to this data set's entry in the lock file."""
        entries, name = self.read_lock_entries(), self.settings.data.name
        if self.chosen_values and not self.is_sample:
            changes["chosen"] = dict(self.chosen_values)
        entries[name] = {**entries.get(name, {}), **changes}
        write_document(self.root / LOCK_FILE, {"data_sets": entries})

    def read_lock_entries(self) -> Json:
        """Return the lock file's entries, by data set. Raise `BadInput` if the file is damaged."""
        return _read_lock_entries(self.root / LOCK_FILE)

    def _check_stays_private(self, private: Source) -> None:
        """Raise `BadInput` if a private source lies under out/, or is also named as a public file."""
        out = (self.root / "out").resolve()
        place = sources.get_location(private)
        paths = [*sources.list_local_files(private), *([place] if isinstance(place, Path) else [])]
        if any(path.resolve().is_relative_to(out) for path in paths) or sources.could_include_folder(
            private, out
        ):
            raise BadInput(
                "data.private lies under out/, which is published, or holds it. Move it elsewhere."
            )
        for key, public in self.public_files(*self.stages).items():
            if sources.sources_overlap(private, public):
                raise BadInput(
                    f"{key} is the private file, or a part of it, and whatever {key} holds is published."
                )


def _apply_choices(pipeline: Pipeline, params: Json, root: Path) -> tuple[CoreSettings, Json]:
    """Return the settings with a value in place of each `auto`, and those values by key.

    A value that the lock file keeps comes before what this machine would choose.
    """
    settings = validate(pipeline.schema, params)
    if not (chosen := pipeline.choose_values(settings)):
        return settings, {}
    kept = _read_lock_entries(root / LOCK_FILE).get(settings.data.name, {}).get("chosen") or {}
    chosen, params = {key: kept.get(key, value) for key, value in chosen.items()}, dict(params)
    for key, value in chosen.items():
        set_value(params, key, value)
    return validate(pipeline.schema, params), chosen


def _read_lock_entries(path: Path) -> Json:
    """Return a lock file's entries, by data set. Raise `BadInput` if the file is damaged."""
    if path.exists() and re.search(rb"(?m)^(<{7}|>{7}) ", path.read_bytes()):
        raise BadInput(
            f"{path} has the markers of a merge. Keep the side that ran last, with git checkout --ours "
            f"{LOCK_FILE} or --theirs. The next run beside the vault brings it up to date."
        )
    data_sets = read_document(path).get("data_sets") if path.exists() else {}
    if not (isinstance(data_sets, dict) and all(isinstance(pin, dict) for pin in data_sets.values())):
        raise BadInput(f"{path} is damaged. Restore it from Git.")
    return data_sets
