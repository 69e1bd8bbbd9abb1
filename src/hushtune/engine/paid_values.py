"""Settings that meant something else when a data set paid for its releases.

A pipeline's `find_paid_values` compares a workspace's settings with its `History`. `hushtune upgrade` writes
what it finds into `params.yaml`, so that the releases go on replaying.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from hushtune.base.files import Json
from hushtune.base.settings import get_setting, is_stated
from hushtune.engine.jobs import S

COLLUDERS = "federation.colluders"


@dataclass(frozen=True)
class PaidValue:
    """The value that a key had for the paid releases."""

    key: str
    value: Any
    objection: str = ""
    """Why no new charge may use the value. Such a value serves for replaying, and is never written."""


@dataclass(frozen=True)
class History(Generic[S]):
    """A workspace's settings as they are written, beside what its data set has paid for."""

    root: Path
    params: Json
    settings: S
    releases: list[Json]
    """The descriptions of this pipeline's releases, oldest first."""
    charges: list[Json]
    first_charges: Mapping[str, list[Json]]
    """For each budget in the vault that pays and has spent, the releases of its first charge."""
    revisions: Mapping[str, str] = field(default_factory=dict)
    """The revision to which the data set keeps each model of the hub, by the model's name."""
    kept_choices: Mapping[str, Any] = field(default_factory=dict)
    """What the lock file keeps for each setting that says `auto`."""

    @property
    def paid_settings(self) -> list[Json]:
        """The settings that each release read, oldest first."""
        return [release["settings"] for release in self.releases]


def find_paid_embed_prompt(history: History) -> Iterator[PaidValue]:
    """Yield a null `embed.prompt` in place of `auto`, if the releases were all paid for with no prompt."""
    if get_setting(history.settings, "embed.prompt") != "auto":
        return
    parts = [part for release in history.releases for part in (release, *release.get("inputs", {}).values())]
    prompts = {part["settings"].get("embed.prompt") for part in parts if "embed.model" in part["settings"]}
    if None in prompts and "auto" not in prompts:
        yield PaidValue("embed.prompt", None)


def find_paid_colluders(history: History) -> Iterator[PaidValue]:
    """Yield 0 for an unstated `federation.colluders`, if the last release that read it had 0."""
    paid = [settings[COLLUDERS] for settings in history.paid_settings if COLLUDERS in settings]
    if paid and paid[-1] == 0 and not is_stated(history.params, COLLUDERS):
        yield PaidValue(COLLUDERS, 0)
