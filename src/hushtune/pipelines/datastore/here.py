"""A workspace with its store, for the commands that work on one."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from hushtune.base.errors import BadInput
from hushtune.engine import budgeted_data, restricted, unprotected_stage
from hushtune.engine.stage import INGEST
from hushtune.engine.workspace import Workspace
from hushtune.pipelines.datastore.settings import Settings
from hushtune.pipelines.datastore.store import CATALOGUE, Store, opened
from hushtune.privacy.boundary.guard import run_guarded_in_folder

T = TypeVar("T")
PathName = str | os.PathLike[str]
Overrides = Mapping[str, Any] | None


@dataclass(frozen=True)
class Here:
    workspace: Workspace
    settings: Settings
    folder: Path

    @classmethod
    def load(cls, root: PathName, overrides: Overrides) -> "Here":
        workspace = Workspace.load(root, overrides)
        if not isinstance(settings := workspace.settings, Settings):
            raise BadInput(
                "This is no datastore workspace. To make one: hushtune init DIR --pipeline datastore"
            )
        if not ((folder := restricted.workspace_data_folder(workspace)) / CATALOGUE).exists():
            budgeted_data.check_no_budget(workspace)
            raise BadInput(f"This vault has no store of {settings.data.name}. To build it: hushtune run")
        return cls(workspace, settings, folder)

    def on_store(self, verb: str, work: Callable[[Store], T]) -> T:
        def on_opened() -> T:
            with opened(self.folder) as store:
                return work(store)

        return run_guarded_in_folder(self.folder, verb, on_opened)

    def bring_up(self, last: str) -> None:
        """All but ingest: only a run reads data.private."""
        for stage in self.workspace.stages.until(last)[1:]:
            unprotected_stage.run_if_stale(self.workspace, stage)

    def outdate(self) -> None:
        unprotected_stage.outdate_after(self.workspace, self.workspace.stages[INGEST])
