"""Running without the data set's vault: releases that came with `dvc pull` pass through."""

from hushtune.base.arrays import Arrays
from hushtune.base.errors import Refused
from hushtune.base.files import Json, read_document
from hushtune.base.formats import decode_arrays, read_arrays
from hushtune.engine import snapshots
from hushtune.engine.account import find_spendable_account
from hushtune.engine.plan import RunPlan
from hushtune.engine.receipts import list_current_stages
from hushtune.engine.stage import PublicStage, ReleaseStage
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.releases import read_stored_bytes
from hushtune.privacy.boundary.vault import ledger_path
from hushtune.privacy.ledger.accounts import OPEN, find_account

NOTE = "This vault does not hold the data set, so the run uses the releases in out/ and spends nothing."


def load_releases(workspace: Workspace) -> tuple[dict[str, Arrays], dict[str, Json]]:
    """Return the arrays and the descriptions of the settings' releases, from the vault or else from out/.

    Both are by stage. It leaves out the stages that have a switch, and draws nothing.
    """
    stages = [stage for stage in workspace.stages.of(ReleaseStage) if not stage.switch]
    if (account := find_spendable_account(workspace)) is None:
        require_pulled_releases(workspace)
        arrays = {stage.name: read_arrays(workspace.root / stage.outputs[0]) for stage in stages}
        return arrays, {stage.name: read_document(workspace.root / stage.outputs[1]) for stage in stages}
    snapshot = snapshots.find_current(workspace, account)
    releases = RunPlan(workspace, account, snapshot).releases if snapshot else {}
    needed = {stage.name: releases[stage.name] for stage in stages if releases}
    if not (needed and all(release.sha256 for release in needed.values())):
        raise Refused("Nothing has been released for these settings yet. To see the cost: hushtune plan")
    arrays = {name: decode_arrays(read_stored_bytes(account, release)) for name, release in needed.items()}
    return arrays, {name: {"id": release.id, **release.description} for name, release in needed.items()}


def require_pulled_releases(workspace: Workspace) -> None:
    """Raise `Refused` unless out/ holds every release, intact and made with the present settings."""
    current = list_current_stages(workspace)
    lacking = [s for s in workspace.stages if not isinstance(s, PublicStage) and s.name not in current]
    if not lacking:
        return
    name, stage = workspace.settings.data.name, lacking[0]
    account = find_account(ledger_path(), name)
    state = account.budget().state if account else OPEN
    if state != OPEN:
        raise Refused(
            f"{name} was {state}, and is closed here. Run there, and fetch the result with dvc pull."
        )
    if workspace.read_lock_entry().get("budget_id") and not name.startswith("sample-"):
        raise Refused(
            f"Another ledger holds the budget of {name}, and out/ has no {stage.name} result for the present "
            f"{', '.join(stage.reads)}. Undo a change to those and run dvc pull, or run where that vault is "
            "(HUSHTUNE_HOME)."
        )
    raise Refused(
        f"No budget is open for {name}. To open one: hushtune budget open {name} --epsilon 8 --delta 1e-5"
    )
