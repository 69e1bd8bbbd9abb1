"""What the vault holds of a federation without a budget: how it comes in, and how it goes."""

import json
from pathlib import Path

from hushtune import means
from hushtune.errors import HushtuneError
from hushtune.federate.settings import Settings
from hushtune.files import remove
from hushtune.stages import vault
from hushtune.stages.unprotected import Job


def ingest(job: Job[Settings]) -> None:
    """Each site keeps a copy of its rows, so that a file which changes meanwhile does not change the run."""
    sites = means.current().sites
    assert sites is not None
    sites.hold(snapshots := sites.identify())
    vault.store(job.folder / "snapshots.json", json.dumps(snapshots).encode())


def purge(folder: Path) -> None:
    for path in (path for path in folder.iterdir() if path.name != "lock"):
        remove(path)


def lost(folder: Path) -> HushtuneError:
    return HushtuneError(
        f"A part of a model is lost. To train anew: hushtune vault purge {folder.name}, then run"
    )
