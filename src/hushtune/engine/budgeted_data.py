"""Refusing to use, with no differential privacy, records that belong to a data set with a budget."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path

from hushtune.base.errors import Refused
from hushtune.base.files import Json, hash_json
from hushtune.base.settings import read_params
from hushtune.engine import site_setup
from hushtune.engine.same_text import hash_text
from hushtune.engine.samples import is_sample
from hushtune.engine.stage import INGEST
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import snapshots, vault
from hushtune.privacy.boundary.guard import run_guarded
from hushtune.privacy.boundary.vault import ledger_path, list_real_accounts
from hushtune.privacy.ledger import amendments
from hushtune.privacy.ledger.accounts import Account, find_account, get_operator, list_accounts
from hushtune.readers.faults import UnreadableFile
from hushtune.readers.layouts.mapping import Columns, validate_columns
from hushtune.readers.record_texts import join_content
from hushtune.readers.sources import (
    Source,
    hash_source,
    list_local_files,
    resolve_source,
    source_exists,
    sources_overlap,
)

# A shorter text, such as a label, says nothing about whose record it is.
_TELLING = 20

Read = Callable[[Source, str | None, Columns | None], list[Json]]
"""From a source, a user column and a mapping to records, as a snapshot would hold them."""


def refuse_private_records(source: Source, read: Read, columns: Columns | None = None) -> None:
    """Raise `Refused` if a file that is declared public holds records of any private data set.

    It is for work that charges nothing, such as a benchmark.
    """
    files = [file.resolve() for file in list_local_files(source)]
    declared = list(_find_enclosing_workspaces(files))
    # Before reading, since an error would quote the file.
    for root, data in declared:
        if sources_overlap(source, resolve_source(str(data["private"]), root)) or any(
            f.is_relative_to(root / "private") for f in files
        ):
            raise _private_records_error(source, str(data.get("name")))
    records_by = cache(lambda user_column: read(source, user_column, columns))
    hashes = set(map(_hash_record, records_by(None)))
    log_comparison(source)
    for root, data in declared:
        if _shares_records(root, data, hashes, read):
            raise _private_records_error(source, str(data.get("name")))
    for account in list_real_accounts():
        # A purged snapshot is known only by a fingerprint, which covers the users as that account reads them.
        if run_guarded(
            account, INGEST, partial(_vault_holds_any, account, records_by(account.budget().user_column))
        ):
            raise _private_records_error(source, account.name)


def find_budget_of_file(source: Source) -> str | None:
    """Return the name of the data set with a budget whose private file this is, or None.

    It looks in the workspaces around the file and around the current folder.
    """
    names = {account.name for account in list_accounts(ledger_path())}
    for root, data in _find_enclosing_workspaces([file.resolve() for file in list_local_files(source)]):
        name = str(data.get("name"))
        if name in names and sources_overlap(source, resolve_source(str(data["private"]), root)):
            return name
    return None


def index_budgeted_texts() -> dict[int, str]:
    """Return the name of the data set that each longer text in the vault belongs to, by the text's hash."""
    owners: dict[int, str] = {}
    for account in list_real_accounts():
        stored = (
            snapshots.read_verified_records(account, each) or () for each in snapshots.list_snapshots(account)
        )
        for record in chain(site_setup.read_local_site_records(account), chain.from_iterable(stored)):
            texts = (text for text in record.values() if isinstance(text, str) and len(text) >= _TELLING)
            owners |= dict.fromkeys(map(hash_text, texts), account.name)
    return owners


def digest_budgets() -> str:
    """Return a digest that changes when another data set with a budget comes to have records in the vault.

    New records of a known one change nothing, or any of its people could stop a store by pasting one of its
    texts.
    """
    with_records = _list_accounts_with_records()
    at_sites = [account.id for account in with_records if site_setup.list_local_site_snapshots(account)]
    return hash_json([[account.id for account in with_records], at_sites])


def _find_enclosing_workspaces(files: list[Path]) -> Iterator[tuple[Path, Json]]:
    """Yield the root and the `data` settings of each real workspace around the current folder or the files.

    Settings are not validated, so that a fault elsewhere in params.yaml does not lift the guard.
    """
    around = (folder for file in files for folder in file.parents)
    for root in dict.fromkeys([Path.cwd(), *Path.cwd().parents, *around]):
        data = read_params(root / "params.yaml", {}).get("data") if (root / "params.yaml").is_file() else None
        if isinstance(data, dict) and "private" in data and not str(data.get("name")).startswith("sample-"):
            yield root, data


def _shares_records(root: Path, data: Json, hashes: set[int], read: Read) -> bool:
    """Return whether the private file of the workspace at `root` has a record with one of these hashes."""
    private = resolve_source(str(data["private"]), root, encoding=data.get("encoding"))
    columns = validate_columns(data.get("columns"), "data.columns")
    try:
        return source_exists(private) and not hashes.isdisjoint(
            map(_hash_record, read(private, None, columns))
        )
    except UnreadableFile as error:
        raise error.for_logs() from None


def _private_records_error(path: Source, name: str) -> Refused:
    """Return the refusal for a file that is declared public and holds records of the data set `name`."""
    return Refused(
        f"{path} holds private records of {name}, and this command is for public data. For a charged "
        "figure, set data.holdout and use: hushtune run. This message reveals facts about your data, so do "
        "not share it."
    )


def _vault_holds_any(other: Account, records: list[Json]) -> bool:
    """Return whether the vault holds any of these records for the `other` data set.

    Once its snapshots are purged, only the very same set of records can be recognised.
    """
    hashes = set(map(_hash_record, records))
    if not hashes.isdisjoint(map(_hash_record, site_setup.read_local_site_records(other))):
        return True
    fingerprint = snapshots.compute_fingerprint(other, records)
    for snapshot in snapshots.list_snapshots(other):
        if fingerprint in (snapshot.fingerprint, snapshot.file):
            return True
        if not hashes.isdisjoint(map(_hash_record, snapshots.read_verified_records(other, snapshot) or ())):
            return True
    return False


def _hash_record(record: Json) -> int:
    """Return the hash of a record's content, which does not depend on whose record it is."""
    return hash_text(join_content(record))


def check_no_budget(workspace: Workspace) -> None:
    """Raise `Refused` if the workspace's data set has a budget, and so may not be used without one.

    The lock file knows of a budget that another vault holds.
    """
    name = workspace.settings.data.name
    if find_account(ledger_path(), name) or (
        workspace.read_lock_entry().get("budget_id") and not name.startswith("sample-")
    ):
        raise unprotected_use_error(f"The data set {name} has")


def clear_for_unprotected_use(source: Source, texts: Iterable[str], pins: bool = True) -> None:
    """Raise `Refused` if a file holds a text of a data set with a budget, and else let later runs use it.

    The answer tells of that data set's records, so this is for an operator's command, and is logged. Without
    `pins` the file is only checked.
    """
    _refuse_private_file(source)
    log_comparison(source)
    owners = index_budgeted_texts()
    if owners:
        for text in texts:
            if owner := owners.get(hash_text(text)):
                raise unprotected_use_error(f"{source} holds text of {owner}, which has")
    clearance = _clearance_path(source) if pins else None
    if clearance:
        vault.store(clearance, b"")


def is_cleared(source: Source) -> bool:
    """Return whether a run may use the file with no differential privacy. It reads no budget's records."""
    if is_sample(source) or not _list_accounts_with_records() or not source_exists(source):
        return True
    clearance = _clearance_path(source)
    return clearance is not None and clearance.exists()


def require_cleared(source: Source) -> None:
    """Raise `Refused` unless the file may be used with no differential privacy.

    It reads no budget's records.
    """
    _refuse_private_file(source)
    if not is_cleared(source):
        raise Refused(
            f"This vault holds data with a privacy budget, and only an operator may compare {source} with "
            "it. To do so, on the machine that has the file: hushtune approve --inputs, or hushtune check "
            "FILE"
        )


def _refuse_private_file(source: Source) -> None:
    """Raise `Refused` if the source is the private file of a data set with a budget."""
    if name := find_budget_of_file(source):
        raise unprotected_use_error(f"{source} is the private file of {name}, which has")


def log_comparison(source: Source | str) -> None:
    """Log, in the ledger of each data set with records in the vault, that `source` was compared with them."""
    for account in _list_accounts_with_records():
        amendments.append_to_log(account, "compare", f"{source}, for use with no budget, by {get_operator()}")


def _list_accounts_with_records() -> list[Account]:
    """Return the accounts of real data that have a snapshot in the vault, their own or a site's."""
    return [
        each
        for each in list_real_accounts()
        if snapshots.list_snapshots(each) or site_setup.list_local_site_snapshots(each)
    ]


def _clearance_path(source: Source) -> Path | None:
    """Return the path of the vault's marker that this content was cleared for use with no budget.

    It holds until another data set enters the vault. A pipe cannot be cleared, and gets None.
    """
    accounts = [account.id for account in _list_accounts_with_records()]
    if not accounts or not all(file.is_file() for file in list_local_files(source)):
        return None
    content = hash_source(source)
    return vault.vault_home() / "cleared" / hash_json([content, accounts]) if content else None


def unprotected_use_error(subject: str) -> Refused:
    """Return the refusal for using data that has a budget with no differential privacy.

    `subject` is the start of the message, up to the words "a privacy budget".
    """
    return Refused(
        f"{subject} a privacy budget, and this run would use it with no differential privacy. Within a "
        "budget, the text pipeline gives shareable texts, and federate trains once privacy.epsilon is set."
    )
