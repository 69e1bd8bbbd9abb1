"""Where data with no budget lies: in a folder of the vault, and under a workspace's restricted/."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hushtune.base.files import hold_lock, make_folder, remove, write_if_changed
from hushtune.engine.pipeline import PIPELINES, load_pipeline
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import vault

RESULTS = "restricted"
UNFINISHED = ".unfinished"


def ensure_results_folder(root: Path) -> Path:
    """Create the workspace's restricted/ folder, which Git ignores, and return its path."""
    write_if_changed(root / RESULTS / ".gitignore", b"*\n")
    return root / RESULTS


def delete_results(root: Path, names: Iterable[str]) -> None:
    """Delete the named results from restricted/, and any unfinished ones. They may quote removed data."""
    for name in (UNFINISHED, *names):
        remove(root / RESULTS / name)


def data_set_folder(pipeline: str, name: str) -> Path:
    """Return the vault's folder for a pipeline's unprotected data set of this name."""
    return vault.vault_home() / "unprotected" / pipeline / name


def workspace_data_folder(workspace: Workspace) -> Path:
    """Return the vault's folder for the workspace's unprotected data set."""
    return data_set_folder(workspace.pipeline.name, workspace.settings.data.name)


def find_data_set_folders(name: str) -> dict[str, Path]:
    """Return the vault's existing folders of unprotected data with this name, by pipeline."""
    folders = (folder for pipeline in PIPELINES for folder in data_set_folder(pipeline, "x").parent.glob("*"))
    return {folder.parent.name: folder for folder in folders if folder.name == name}


@contextmanager
def lock_folder(folder: Path) -> Iterator[Path]:
    """Create an unprotected data set's folder, and hold its lock so that no other process works in it."""
    vault.create_vault()
    make_folder(folder)
    with hold_lock(folder / "lock", f"the data set {folder.name}"):
        yield folder


def outdate_all(folder: Path) -> None:
    """Mark every stage of an unprotected data set as out of date, so that the next run repeats it."""
    for marker in folder.glob("done/*"):
        vault.store(marker, b"")


def purge(name: str, models: bool) -> bool:
    """Delete the unprotected data of that name from the vault. Return whether there was any."""
    folders = find_data_set_folders(name)
    for pipeline, folder in folders.items():
        with lock_folder(folder):
            remove(folder / "done")
            load_pipeline(pipeline).purge(folder, models)
    return bool(folders)
