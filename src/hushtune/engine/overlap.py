"""Noticing that records with a budget are about to be used with none."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path

from hushtune.base.errors import Refused
from hushtune.base.files import Json, digest_of
from hushtune.base.formats import TYPE_NOTE
from hushtune.base.settings import read_params
from hushtune.engine import site_setup
from hushtune.engine.samples import is_sample
from hushtune.engine.stage import INGEST
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import snapshots, vault
from hushtune.privacy.boundary.guard import guarded
from hushtune.privacy.boundary.vault import ledger_path, real_accounts
from hushtune.privacy.ledger import amendments
from hushtune.privacy.ledger.accounts import Account, accounts_in, find_account, operator
from hushtune.readers.faults import UnreadableFile
from hushtune.readers.layouts.mapping import Columns, checked_columns
from hushtune.readers.sources import Source, digest_of_source, is_there, local_files, located, overlap

# A shorter text, such as a label, says nothing about whose record it is.
_TELLING = 20

Read = Callable[[Source, str | None, Columns | None], list[Json]]
"""From a source, a user column and a mapping to records, as a snapshot would hold them."""


def refuse_private(source: Source, read: Read, columns: Columns | None = None) -> None:
    """For work that charges nothing."""
    files = [file.resolve() for file in local_files(source)]
    declared = list(_declared_private(files))
    # Before reading, since an error would quote the file.
    for root, data in declared:
        if overlap(source, located(str(data["private"]), root)) or any(
            f.is_relative_to(root / "private") for f in files
        ):
            raise _refusal(source, str(data.get("name")))
    records_by = cache(lambda user_column: read(source, user_column, columns))
    contents = set(map(_content, records_by(None)))
    log_comparison(source)
    for root, data in declared:
        if _shares_records(root, data, contents, read):
            raise _refusal(source, str(data.get("name")))
    for account in real_accounts():
        # A purged snapshot is known only by a fingerprint, which covers the users as that account reads them.
        if guarded(account, INGEST, partial(_overlaps, account, records_by(account.budget().user_column))):
            raise _refusal(source, account.name)


def budget_over(source: Source) -> str | None:
    """The data set with a budget whose workspace lies around the source, and declares it private."""
    names = {account.name for account in accounts_in(ledger_path())}
    for root, data in _declared_private([file.resolve() for file in local_files(source)]):
        if (name := str(data.get("name"))) in names and overlap(source, located(str(data["private"]), root)):
            return name
    return None


def budgeted_texts() -> dict[int, str]:
    """The data set that each longer text in the vault's snapshots belongs to, by the text's `mark_of`."""
    owners: dict[int, str] = {}
    for account in real_accounts():
        stored = (snapshots.stored_records(account, each) or () for each in snapshots.all_of(account))
        for record in chain(site_setup.held_here(account), chain.from_iterable(stored)):
            texts = (text for text in record.values() if isinstance(text, str) and len(text) >= _TELLING)
            owners |= dict.fromkeys(map(mark_of, texts), account.name)
    return owners


def state_of_budgets() -> str:
    """It changes when another data set with a budget comes to have records in the vault. New records of a
    known one change nothing, or any of its people could stop a store by pasting one of its texts."""
    with_records = _accounts_with_records()
    at_sites = [account.id for account in with_records if site_setup.snapshots_here(account)]
    return digest_of([[account.id for account in with_records], at_sites])


def mark_of(text: str) -> int:
    return hash(" ".join(text.split()))


def _declared_private(files: list[Path]) -> Iterator[tuple[Path, Json]]:
    """The root and the `data` settings of each real workspace around the current folder or the files.

    Settings are not validated, so that a fault elsewhere in params.yaml does not lift the guard.
    """
    around = (folder for file in files for folder in file.parents)
    for root in dict.fromkeys([Path.cwd(), *Path.cwd().parents, *around]):
        data = read_params(root / "params.yaml", {}).get("data") if (root / "params.yaml").is_file() else None
        if isinstance(data, dict) and "private" in data and not str(data.get("name")).startswith("sample-"):
            yield root, data


def _shares_records(root: Path, data: Json, contents: set[tuple[object, ...]], read: Read) -> bool:
    private = located(str(data["private"]), root, encoding=data.get("encoding"))
    columns = checked_columns(data.get("columns"), "data.columns")
    try:
        return is_there(private) and not contents.isdisjoint(map(_content, read(private, None, columns)))
    except UnreadableFile as error:
        raise error.for_logs() from None


def _refusal(path: Source, name: str) -> Refused:
    return Refused(
        f"{path} holds private records of {name}, and this command is for public data. For a charged "
        "figure, set data.holdout and use: hushtune run. This message reveals facts about your data, so do "
        "not share it."
    )


def _overlaps(other: Account, records: list[Json]) -> bool:
    """Once the other's snapshots are purged, only the very same content can be recognised."""
    contents, fingerprint = set(map(_content, records)), snapshots.fingerprint_of(other, records)
    return not contents.isdisjoint(map(_content, site_setup.held_here(other))) or any(
        fingerprint in (snapshot.fingerprint, snapshot.file)
        or not contents.isdisjoint(map(_content, snapshots.stored_records(other, snapshot) or ()))
        for snapshot in snapshots.all_of(other)
    )


def _content(record: Json) -> tuple[object, ...]:
    """Without the unit: two exports of one table may number their users differently."""
    return tuple(
        value for field, value in sorted(record.items()) if field not in ("user", "record", "", TYPE_NOTE)
    )


def check_no_budget(workspace: Workspace) -> None:
    """The lock file knows of a budget that another vault holds."""
    name = workspace.settings.data.name
    if find_account(ledger_path(), name) or (
        workspace.pin().get("budget_id") and not name.startswith("sample-")
    ):
        raise refusal(f"The data set {name} has")


def clear_texts(source: Source, texts: Iterable[str], pins: bool = True) -> None:
    """Refuse a file that holds a text of a data set with a budget, or else let later runs use it. The answer
    tells of that data set's records, so this is for an operator's command, and is logged."""
    _refuse_private_file(source)
    log_comparison(source)
    owners = budgeted_texts()
    for text in texts if owners else ():
        if owner := owners.get(mark_of(text)):
            raise refusal(f"{source} holds text of {owner}, which has")
    if pins and (pin := _pin_of(source)):
        vault.store(pin, b"")


def is_cleared(source: Source) -> bool:
    """Whether a run may use the file with no privacy. It reads nothing of any budget's records."""
    if is_sample(source) or not _accounts_with_records() or not is_there(source):
        return True
    return (pin := _pin_of(source)) is not None and pin.exists()


def require_cleared(source: Source) -> None:
    _refuse_private_file(source)
    if not is_cleared(source):
        raise Refused(
            f"This vault holds data with a privacy budget, and only an operator may compare {source} with "
            "it. To do so, on the machine that has the file: hushtune approve --inputs, or hushtune check "
            "FILE"
        )


def _refuse_private_file(source: Source) -> None:
    if name := budget_over(source):
        raise refusal(f"{source} is the private file of {name}, which has")


def log_comparison(source: Source | str) -> None:
    for account in _accounts_with_records():
        amendments.note(account, "compare", f"{source}, for use with no budget, by {operator()}")


def _accounts_with_records() -> list[Account]:
    return [each for each in real_accounts() if snapshots.all_of(each) or site_setup.snapshots_here(each)]


def _pin_of(source: Source) -> Path | None:
    """It holds for this content until another data set enters the vault. A pipe cannot be pinned."""
    accounts = [account.id for account in _accounts_with_records()]
    if not accounts or not all(file.is_file() for file in local_files(source)):
        return None
    content = digest_of_source(source)
    return vault.vault_home() / "cleared" / digest_of([content, accounts]) if content else None


def refusal(subject: str) -> Refused:
    return Refused(
        f"{subject} a privacy budget, and this run would use it with no differential privacy. Within a "
        "budget, the text pipeline gives shareable texts, and federate trains once privacy.epsilon is set."
    )
