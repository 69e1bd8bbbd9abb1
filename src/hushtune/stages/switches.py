"""Stages that a setting has switched off."""

from hushtune.files import remove, write_document
from hushtune.stages.receipts import read_receipt
from hushtune.stages.workspace import Workspace


def clear_switched_off(workspace: Workspace) -> None:
    """Leaves only a receipt in each one's folder. DVC needs the folder, and a release that stayed in it
    would be missing from the privacy statement."""
    for stage in workspace.pipeline.switched_off:
        receipt = {"stage": stage.name, "off": True}
        if read_receipt(workspace, stage) != receipt or any(
            (workspace.root / n).exists() for n in stage.outputs
        ):
            remove(workspace.root / "out" / stage.name)
            write_document(workspace.root / stage.receipt, receipt)
