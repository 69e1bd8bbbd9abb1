"""The kinds of check that a stage can list in `Stage.checks`, which is a pipeline's only way to refuse a run.

The kind decides when the engine calls a check, and so what the check may look at.

| Kind | Is called | Looks at |
|---|---|---|
| `InputCheck` | before the stage runs, and before a charge | public inputs |
| `DryRun`, `ModelDryRun` | just before a charge | servers and models, with made-up data |
| `SettingsCheck` | by an operator's command, before a charge | the settings |
| `RecordsCheck`, `SiteRecordsCheck` | by an operator's command, before a charge | the exact records |
| `BatchCheck` | before a batch is approved or drawn | the file, with records only for an operator |
| `NoBudgetCheck` | before a run on real data with no budget | `params.yaml` |
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.engine.findings import PreflightFinding, PrivateData
from hushtune.engine.jobs import S


@dataclass(frozen=True)
class InputCheck(Generic[S]):
    """Raises `BadInput` for a setting, public file or library that would stop the stage."""

    run: Callable[[S, Path], object]
    """Gets the settings and the workspace's folder."""


@dataclass(frozen=True)
class DryRun(Generic[S]):
    """Tries a public stage's work on a small scale, such as one question to a server."""

    run: Callable[[S], None]


@dataclass(frozen=True)
class ModelDryRun(Generic[S]):
    """Tries a release's work on made-up data."""

    run: Callable[[S, dict[str, Path]], None]
    """Gets the settings, and the folder of each of the stage's models."""


@dataclass(frozen=True)
class SettingsCheck(Generic[S]):
    """Finds settings under which a new charge would be unsafe. Paid releases replay without it."""

    run: Callable[[S], Iterable[PreflightFinding]]


@dataclass(frozen=True)
class RecordsCheck(Generic[S]):
    """Finds mistakes in the private records on this machine."""

    run: Callable[[S, Sequence[PrivateData], set[str]], Iterable[PreflightFinding]]
    """Also gets the names of the files' columns, used or not."""


@dataclass(frozen=True)
class SiteRecordsCheck(Generic[S]):
    """Finds mistakes in the private records, also at a site on another machine.

    It may look for no value that the settings give, or a coordinator could probe the site's file.
    """

    run: Callable[[S, Sequence[PrivateData]], Iterable[PreflightFinding]]


@dataclass(frozen=True)
class BatchCheck:
    """Finds what the private file as a whole lacks for a batch."""

    run: Callable[[dict[str, Arrays], PrivateData], Iterable[PreflightFinding]]
    """Gets the earlier releases by stage, and the file. In an unattended run the file has no records."""


@dataclass(frozen=True)
class NoBudgetCheck:
    """Finds a reason not to run on real data with no differential privacy."""

    run: Callable[[Json], Iterable[PreflightFinding]]
    """Gets `params.yaml` as it was written."""


StageCheck = (
    InputCheck[S]
    | DryRun[S]
    | ModelDryRun[S]
    | SettingsCheck[S]
    | RecordsCheck[S]
    | SiteRecordsCheck[S]
    | BatchCheck
    | NoBudgetCheck
)
