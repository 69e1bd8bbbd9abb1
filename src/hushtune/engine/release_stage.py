"""Running a release stage: its inputs, and its files in out/."""

from contextlib import suppress
from functools import partial
from typing import Any

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, read_document, write_document, write_durably
from hushtune.base.formats import arrays_from
from hushtune.engine import billing, contexts, ingest, private_stage
from hushtune.engine.receipts import clear_later_releases
from hushtune.engine.stage import INGEST, Kind, Stage, imported
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import releases
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.boundary.statement import widened
from hushtune.privacy.ledger.accounts import Account, Release
from hushtune.privacy.ledger.reconciliation import public_part


def finish(workspace: Workspace, account: Account, snapshot: Snapshot, stage: Stage) -> Release:
    """The stage's stored release. One that was charged and never stored is computed under that charge."""
    release = billing.needed_releases(workspace, account, snapshot)[stage.name]
    if release.charge is None:
        raise RuntimeError(f"{stage.name} was not charged")
    if release.sha256 is not None:
        return release
    inputs = {p.name: _input(workspace, account, snapshot, p) for p in workspace.pipeline.parents(stage)}
    if stage.models:
        inputs["models"] = private_stage.fetch_models(workspace, account, stage)
    compute = partial(imported(stage.function), workspace.settings_for(stage), inputs)
    with contexts.for_release(workspace, account, stage, release, inputs.get("models", {})):
        return releases.draw(account, release, compute)


def export(workspace: Workspace, account: Account, stage: Stage, release: Release) -> None:
    """Writes the release, and its excerpt of the ledger. Neither ever changes."""
    content, facts = releases.stored_bytes(account, release), releases.excerpt_of(account, release)
    weights, excerpt = (workspace.root / name for name in stage.outputs)
    if not (weights.is_file() and weights.read_bytes() == content):
        _widen_statements(workspace, facts)
        clear_later_releases(workspace, stage)
        write_durably(weights, content)
    write_document(excerpt, facts)


def _widen_statements(workspace: Workspace, excerpt: Json) -> None:
    """The last results stay in out/ until new ones replace them. Meanwhile its statement covers both."""
    for name in (name for stage in workspace.pipeline.stages for name in stage.outputs):
        if name.endswith("/privacy.json"):
            with suppress(FileNotFoundError, BadInput, KeyError):
                path = workspace.root / name
                write_document(path, widened(read_document(path), excerpt, workspace.pin().get("budget")))


def publish_budget(workspace: Workspace, account: Account) -> None:
    """Public stages cannot open the ledger, so the lock file carries its totals to them."""
    workspace.update_pin(**public_part(account))


def _input(workspace: Workspace, account: Account, snapshot: Snapshot, parent: Stage) -> Any:
    if parent.name == INGEST:
        return ingest.records_of(workspace, account, snapshot)
    if parent.kind is Kind.PRIVATE:
        return private_stage.load(workspace, account, snapshot, parent)
    return arrays_from(releases.stored_bytes(account, finish(workspace, account, snapshot, parent)))
