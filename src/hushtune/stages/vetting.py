"""What is looked into for the operator who plans or approves a charge.

The answers are exact facts about private data. So no stage asks, and neither DVC nor Prefect hears of them.
Sites on other machines are not asked either: the operator may not read their files.
"""

from collections.abc import Mapping
from itertools import chain

from hushtune.errors import BadInput
from hushtune.files import Json
from hushtune.privacy.ledger import Account
from hushtune.stages import federated, snapshots
from hushtune.stages.guard import guarded
from hushtune.stages.overlap import warn_of_overlap
from hushtune.stages.snapshots import Snapshot
from hushtune.stages.stage import INGEST, imported
from hushtune.stages.workspace import Workspace


def vet(workspace: Workspace, account: Account, snapshot: Snapshot, warn: bool = True) -> None:
    pipeline, records = workspace.pipeline, snapshot.records
    if records is None and pipeline.vetting and not pipeline.is_federated:
        # The file has changed or is gone, and the run stays on the vault's copy.
        records = snapshots.stored_records(account, snapshot)
    if account.is_sample or records is None:
        return
    if pipeline.is_federated:
        parts = guarded(account, INGEST, lambda: federated.read_here(workspace))
        if workspace.user_column:
            _refuse_shared_users(parts, pipeline.user_field)
        records = list(chain.from_iterable(parts.values()))
    if records and (check := pipeline.vetting):
        imported(check)(workspace.settings, parts if pipeline.stage(INGEST).site_reader else records, warn)
    if warn and not snapshots.is_paid(account, snapshot):
        warn_of_overlap(account, records)


def _refuse_shared_users(parts: Mapping[str, list[Json]], field: str) -> None:
    home: dict[str, str] = {}
    for name, records in parts.items():
        for record in records:
            if (other := home.setdefault(record[field], name)) != name:
                raise BadInput(
                    f"Sites {other} and {name} have a user in common, who would count twice. Keep each "
                    "user's rows at one site. This refusal is not private."
                )
