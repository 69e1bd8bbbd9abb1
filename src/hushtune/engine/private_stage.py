"""Private results made from a snapshot, such as embeddings. They never leave the vault."""

import hmac
from pathlib import Path

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, digest_of
from hushtune.base.formats import arrays_bytes, mapped_arrays
from hushtune.base.settings import value_of, values_of
from hushtune.engine import contexts, ingest
from hushtune.engine.stage import Stage, imported
from hushtune.engine.workspace import Workspace
from hushtune.models import hub
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.guard import guarded
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.ledger import inputs
from hushtune.privacy.ledger.accounts import Account


def identity(workspace: Workspace, account: Account, stage: Stage) -> Json:
    """What, besides the snapshot, fixes the stage's result. A model stands as its revision, not its path."""
    settings = stage.keyed_settings(workspace.settings)
    revisions = {key: _revision(workspace, account, settings[key]) for key in stage.models}
    variant = {"variant": stage.variant} if stage.variant else {}
    return {"version": stage.version, **variant, "settings": settings | revisions}


def receipt_id(workspace: Workspace, account: Account, snapshot: Snapshot, stage: Stage) -> str:
    """Made from the snapshot's random id and public settings, and from nothing in the data."""
    made_from = digest_of([snapshot.id, stage.name, identity(workspace, account, stage)])
    return hmac.digest(bytes.fromhex(account.secret), made_from.encode(), "sha256").hex()[:32]


def path_of(workspace: Workspace, account: Account, snapshot: Snapshot, stage: Stage) -> Path:
    name = receipt_id(workspace, account, snapshot, stage)
    return vault.stored_path(account, "intermediates", f"{name}.safetensors")


def ensure(workspace: Workspace, account: Account, snapshot: Snapshot, stage: Stage) -> bool:
    """Computes the result unless the vault has it. Returns whether it had."""
    path = path_of(workspace, account, snapshot, stage)
    if path.exists():
        return True
    workspace.check_inputs([stage])
    models = fetch_models(workspace, account, stage)
    compute = imported(stage.function)

    def work() -> None:
        with contexts.for_private(workspace, account):
            arrays = compute(
                workspace.settings_for(stage), ingest.records_of(workspace, account, snapshot), models
            )
        vault.store(path, arrays_bytes(arrays))

    guarded(account, stage.name, work)
    return False


def load(workspace: Workspace, account: Account, snapshot: Snapshot, stage: Stage) -> Arrays:
    path = path_of(workspace, account, snapshot, stage)
    ensure(workspace, account, snapshot, stage)
    try:
        return mapped_arrays(path)
    except BadInput:
        # Unlike a release, a damaged intermediate is free to make again.
        path.unlink()
    ensure(workspace, account, snapshot, stage)
    return mapped_arrays(path)


def fetch_models(workspace: Workspace, account: Account, stage: Stage) -> dict[str, Path]:
    revisions = remember_revisions(workspace, account, stage)
    return {
        key: hub.fetch(value_of(workspace.settings, key), workspace.root, revision)
        for key, revision in revisions.items()
    }


def remember_revisions(workspace: Workspace, account: Account, stage: Stage) -> dict[str, str]:
    models = values_of(workspace.settings, stage.models)
    revisions = {key: _revision(workspace, account, name) for key, name in models.items()}
    from_hub = [key for key, name in models.items() if not hub.local_folder(name, workspace.root)]
    inputs.add_revisions(account, {models[key]: revisions[key] for key in from_hub})
    return revisions


def _revision(workspace: Workspace, account: Account, name: str) -> str:
    return inputs.revisions(account).get(name) or hub.revision_of(name, workspace.root)
