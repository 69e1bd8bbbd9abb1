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
from hushtune.pipelines.datastore.store import CATALOGUE, Store, open_store
from hushtune.privacy.boundary.guard import run_guarded_in_folder

T = TypeVar("T")
PathName = str | os.PathLike[str]
Overrides = Mapping[str, Any] | None


@dataclass(frozen=True)
class StoreContext:
    """A datastore workspace, its settings, and its store's folder in the vault."""

    workspace: Workspace
    settings: Settings
    folder: Path

    @classmethod
    def load(cls, root: PathName, overrides: Overrides) -> "StoreContext":
        """Load the workspace at `root`. Raise `BadInput` unless it is a datastore whose store was built."""
        workspace = Workspace.load(root, overrides)
        settings = workspace.settings
        if not isinstance(settings, Settings):
            raise BadInput(
                "This is not a datastore workspace. To make one: hushtune init DIR --pipeline datastore"
            )
        folder = restricted.workspace_data_folder(workspace)
        if not (folder / CATALOGUE).exists():
            budgeted_data.check_no_budget(workspace)
            raise BadInput(f"This vault has no store of {settings.data.name}. To build it: hushtune run")
        return cls(workspace, settings, folder)

    def run_on_store(self, verb: str, work: Callable[[Store], T]) -> T:
        """Open the store, call `work` on it, and return the result. The caller must hold the folder's lock.

        An unexpected error may quote a document, so it goes to the private log, under the command's name
        `verb`.
        """

        def open_and_work() -> T:
            """Open the store and call `work` on it."""
            with open_store(self.folder) as store:
                return work(store)

        return run_guarded_in_folder(self.folder, verb, open_and_work)

    def run_stale_stages(self, last: str) -> None:
        """Run the stages up to `last` that are out of date, except ingest: only a run reads data.private."""
        for stage in self.workspace.stages.until(last)[1:]:
            unprotected_stage.run_if_stale(self.workspace, stage)

    def mark_stages_stale(self) -> None:
        """Mark every stage after ingest as out of date, before the store's documents change."""
        unprotected_stage.outdate_after(self.workspace, self.workspace.stages[INGEST])
