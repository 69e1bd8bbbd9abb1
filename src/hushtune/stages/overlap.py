"""Noticing that the same records are about to get a second budget, or to be used with none.

The answer is one exact bit about private data. So it is a warning to the operator who plans or approves,
and no stage, file or ledger entry carries it.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from hushtune.data.rows import UnreadableFile
from hushtune.errors import BadInput, Refused
from hushtune.files import Json
from hushtune.privacy.ledger import Account, accounts_in
from hushtune.settings import read_params
from hushtune.stages import snapshots
from hushtune.stages.guard import guarded
from hushtune.stages.snapshots import Snapshot
from hushtune.stages.stage import INGEST
from hushtune.stages.vault import ledger_path


def warn_of_overlap(account: Account, snapshot: Snapshot) -> None:
    records = snapshot.records
    if account.is_sample or records is None or snapshots.is_paid(account, snapshot):
        return
    others = [other for other in accounts_in(account.path) if other.id != account.id and not other.is_sample]
    if not others:
        return
    if names := guarded(
        account, INGEST, lambda: [other.name for other in others if _overlaps(other, records)]
    ):
        warnings.warn(
            f"The records of {account.name} overlap those of {', '.join(names)}. For people in both, the "
            "budgets add up. If they are one population, use one data.name. This warning is not private.",
            stacklevel=2,
        )


def refuse_private(path: Path, read: Callable[[Path, str | None], list[Json]]) -> None:
    """For work that charges nothing. `read` takes a file and a user column."""
    contents = set(map(_content, read(path, None)))
    for name, root, private in _declared_private(path):
        if path.resolve().is_relative_to(root / "private") or _shares_records(private, contents, read):
            raise _refusal(path, name)
    for account in (account for account in accounts_in(ledger_path()) if not account.is_sample):
        # A purged snapshot is known only by a fingerprint, which covers the users as that account reads them.
        records = read(path, account.budget().user_column)
        if guarded(account, INGEST, partial(_overlaps, account, records)):
            raise _refusal(path, account.name)


def _declared_private(path: Path) -> Iterator[tuple[str, Path, Path]]:
    """The data set, root and private file of each real workspace around the current folder or `path`.

    Settings are not validated, so that a fault elsewhere in params.yaml does not lift the guard.
    """
    for root in dict.fromkeys([Path.cwd(), *Path.cwd().parents, *path.resolve().parents]):
        data = read_params(root / "params.yaml", {}).get("data") if (root / "params.yaml").is_file() else None
        if isinstance(data, dict) and "private" in data and not str(data.get("name")).startswith("sample-"):
            yield str(data.get("name")), root, root / Path(str(data["private"])).expanduser()


def _shares_records(
    private: Path, contents: set[tuple[object, ...]], read: Callable[[Path, str | None], list[Json]]
) -> bool:
    try:
        return private.exists() and not contents.isdisjoint(map(_content, read(private, None)))
    except UnreadableFile as error:
        raise BadInput(error.without_content()) from None


def _refusal(path: Path, name: str) -> Refused:
    return Refused(
        f"{path} holds private records of {name}, and this command is for public data. For a charged "
        "figure, set data.holdout and use: hushtune run. This refusal is not private."
    )


def _overlaps(other: Account, records: list[Json]) -> bool:
    """Once the other's snapshots are purged, only the very same content can be recognised."""
    contents, fingerprint = set(map(_content, records)), snapshots.fingerprint_of(other, records)
    return any(
        snapshot.fingerprint == fingerprint
        or not contents.isdisjoint(map(_content, snapshots.stored_records(other, snapshot) or ()))
        for snapshot in snapshots.all_of(other)
    )


def _content(record: Json) -> tuple[object, ...]:
    """Without the user: two exports of one table may number their users differently."""
    return tuple(value for field, value in sorted(record.items()) if field != "user")
