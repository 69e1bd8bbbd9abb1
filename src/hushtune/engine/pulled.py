"""Running without the data set's vault: releases that came with `dvc pull` pass through."""

from hushtune.base.arrays import Arrays
from hushtune.base.errors import Refused
from hushtune.base.files import Json, read_document
from hushtune.base.formats import read_arrays
from hushtune.engine.receipts import current_stages
from hushtune.engine.stage import Kind
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.vault import ledger_path
from hushtune.privacy.ledger.accounts import OPEN, find_account

NOTE = "This vault does not hold the data set, so the run uses the releases in out/ and spends nothing."


def load(workspace: Workspace) -> tuple[dict[str, Arrays], dict[str, Json]]:
    """The arrays and the ledger's excerpt of each release."""
    check(workspace)
    stages = workspace.pipeline.of_kind(Kind.RELEASE)
    arrays = {stage.name: read_arrays(workspace.root / stage.outputs[0]) for stage in stages}
    return arrays, {stage.name: read_document(workspace.root / stage.outputs[1]) for stage in stages}


def check(workspace: Workspace) -> None:
    """Refuses unless out/ holds every release, intact and made with the present settings."""
    current = current_stages(workspace)
    lacking = [s for s in workspace.pipeline.of_kind(Kind.PRIVATE, Kind.RELEASE) if s.name not in current]
    if not lacking:
        return
    name, stage = workspace.settings.data.name, lacking[0]
    if (account := find_account(ledger_path(), name)) and (state := account.budget().state) != OPEN:
        raise Refused(
            f"{name} was {state}, and is closed here. Run there, and fetch the result with dvc pull."
        )
    if workspace.pin().get("budget_id") and not name.startswith("sample-"):
        raise Refused(
            f"Another ledger holds the budget of {name}, and out/ has no {stage.name} result for the present "
            f"{', '.join(stage.reads)}. Undo a change to those and run dvc pull, or run where that vault is "
            "(HUSHTUNE_HOME)."
        )
    raise Refused(
        f"No budget is open for {name}. To open one: hushtune budget open {name} --epsilon 8 --delta 1e-5"
    )
