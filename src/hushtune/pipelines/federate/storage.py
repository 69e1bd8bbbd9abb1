"""What the vault holds of a federation without a budget: how it comes in, and how it goes."""

import json
import warnings
from pathlib import Path

from hushtune.base.errors import HushtuneError
from hushtune.base.files import remove
from hushtune.engine.jobs import UnprotectedJob
from hushtune.engine.preflight.waivers import LOG as WAIVERS
from hushtune.pipelines.federate.settings import Settings
from hushtune.privacy.boundary import vault


def ingest(job: UnprotectedJob[Settings]) -> None:
    """Each site keeps a copy of its rows, so that a file which changes meanwhile does not change the run."""
    job.sites.hold(snapshots := job.sites.identify())
    vault.store(job.folder / "snapshots.json", json.dumps(snapshots).encode())


def purge(folder: Path, models: bool) -> None:
    """On a node, a site's model is the only copy."""
    kept = [] if models else list(folder.glob("sites/*/model"))
    for path in (*folder.glob("sites/*/*"), *folder.iterdir()):
        if path.name not in ("lock", WAIVERS) and not any(model.is_relative_to(path) for model in kept):
            remove(path)
    for model in kept:
        warnings.warn(
            f"The model in {model} may be the only copy, and was kept. It can give its site's texts away. To "
            f"delete it too: hushtune vault purge {folder.name} --models",
            stacklevel=2,
        )


def lost(folder: Path) -> HushtuneError:
    return HushtuneError(
        f"A part of a model is lost. To train anew: hushtune vault purge {folder.name}, then run"
    )
