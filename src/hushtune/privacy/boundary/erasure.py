"""Taking a user out of the vault, and keeping them out. Every step can be repeated after a kill."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from hushtune.base.files import FORMAT, Json, read_document, remove, write_durably
from hushtune.base.records import filter_records
from hushtune.privacy.boundary import newcomers, snapshots, vault
from hushtune.privacy.boundary.guard import run_guarded
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.ledger import amendments, marks
from hushtune.privacy.ledger.accounts import Account


@dataclass(frozen=True)
class Forgotten:
    """The users whom a data set must leave out, as keyed digests of their ids."""

    key: bytes = field(default=b"", repr=False)
    marks: frozenset[bytes] = field(default=frozenset(), repr=False)

    @classmethod
    def by(cls, account: Account | None) -> "Forgotten":
        """Return those whom the account has been asked to forget."""
        found = frozenset(marks.read_forgotten(account)) if account else frozenset()
        return cls(newcomers.derive_mark_key(account), found) if account and found else cls()

    def filter_out(self, records: Sequence[Json]) -> Sequence[Json]:
        """Return the records of everyone who is not forgotten."""
        if not self.marks:
            return records
        users = (record.get(newcomers.get_id_field(record), "") for record in records)
        return filter_records(
            records, (newcomers.compute_mark(self.key, user) not in self.marks for user in users)
        )


def finish_erasures(account: Account) -> bool:
    """Erases whoever still awaits it, and returns whether a copy held them. The caller holds the lock."""
    if all(marks.read_forgotten(account).values()):
        return False
    # The record of who was used must stay whole, and a copy is about to lose them.
    newcomers.record_paid_units(account)
    found = run_guarded(account, "forget", lambda: _erase_from_copies(account))
    delete_caches(account)
    marks.mark_erased(account)
    return found


def delete_caches(account: Account, site_patterns: Iterable[str] = ()) -> None:
    """Delete all that was computed from records and is no release. A cache does not know whose it is."""
    remove(vault.hub_cache_folder())
    remove(vault.vault_home() / "private.log")
    for name in ("stamps", "intermediates", "vectors", "checkpoints", "private.log"):
        remove(vault.account_folder(account) / name)
    # A site's message holds only a part of the noise. An unfinished release must resend its own.
    done = [r.id for r in account.releases() if r.sha256 and "round" not in r.description]
    sent = [pattern for run in done for pattern in (f"{run}-*", f"checkpoints/{run}")]
    patterns = (*site_patterns, "*.snapshot.partial", "*.stamp", "vectors", "private.log", *sent)
    for site_folder, pattern in product(vault.list_site_folders(account), patterns):
        for path in site_folder.glob(pattern):
            remove(path)


def _erase_from_copies(account: Account) -> bool:
    """Take the forgotten users out of every snapshot in the vault. Return whether any held one."""
    forgotten, known = Forgotten.by(account), snapshots.list_snapshots(account)
    found = [_erase_from_snapshot(account, snapshot, forgotten) for snapshot in known]
    # What a killed write left.
    for path in set(vault.account_folder(account).glob("snapshots/*")) - {
        snapshots.snapshot_path(account, s) for s in known
    }:
        remove(path)
    at_sites = [path for folder in vault.list_site_folders(account) for path in folder.glob("*.snapshot")]
    found += [_erase_from_site(path, forgotten) for path in at_sites]
    _stop_plans_at_sites(account, known, at_sites)
    return any(found)


def _stop_plans_at_sites(account: Account, known: Sequence[Snapshot], copies: Sequence[Path]) -> None:
    """Make any approved or unfinished plan at sites wait for an operator, whoever their copies held.

    A site loses its whole copy if that held the user, so a run that went on would tell that none did.
    """
    approved = (snapshot for snapshot in known if snapshots.is_approved(account, snapshot))
    if any(
        newcomers.is_site_list(snapshots.read_unverified_records(account, each) or []) for each in approved
    ):
        amendments.revoke_approvals(account)
    is_unfinished = not all(release.sha256 for release in account.releases())
    for path in copies:
        # A site's own budget does not know the plans of the federation in whose folder its copies lie.
        if is_unfinished or not path.is_relative_to(vault.account_folder(account)):
            remove(path)


def _erase_from_snapshot(account: Account, snapshot: Snapshot, forgotten: Forgotten) -> bool:
    """Take the forgotten users out of one snapshot, and return whether it held one.

    A copy that fits the ledger neither before nor after the erasure is damaged, and goes.
    """
    if (records := snapshots.read_unverified_records(account, snapshot)) is not None:
        kept = forgotten.filter_out(records)
        content = snapshots.compute_fingerprint(account, kept)
        if snapshot.content in (content, snapshots.compute_fingerprint(account, records)):
            if len(kept) < len(records):
                snapshots.rewrite(account, snapshot, kept)
            return len(kept) < len(records)
    remove(snapshots.snapshot_path(account, snapshot))
    return False


def _erase_from_site(path: Path, forgotten: Forgotten) -> bool:
    """Delete a site's copy if it holds a forgotten user, and return whether it did.

    A site names its copy by its content, so the copy cannot be edited.
    """
    try:
        records = json.loads(path.read_bytes())["records"]
    except (ValueError, KeyError, TypeError):
        remove(path)
        return False
    holds_them = len(forgotten.filter_out(records)) < len(records)
    if holds_them:
        remove(path)
    return holds_them


def import_forgotten_list(account: Account, path: Path) -> None:
    """Takes in a copy of the list that lies outside the vault, and may be newer than a restored ledger."""
    listed = read_document(path).get("marks", {}).get(account.id, ()) if path.exists() else ()
    if new := set(map(bytes.fromhex, listed)) - set(marks.read_forgotten(account)):
        marks.forget(account, new, source=path.name)


def export_forgotten_list(account: Account, path: Path) -> None:
    """Write the marks of the forgotten users to a file outside the vault.

    Without the vault's key the marks name nobody.
    """
    lists = read_document(path).get("marks", {}) if path.exists() else {}
    ours = {mark.hex() for mark in marks.read_forgotten(account)}
    known = lists.get(account.id, ())
    if not ours <= set(known):
        document = {"format": FORMAT, "marks": lists | {account.id: sorted(ours.union(known))}}
        write_durably(path, json.dumps(document).encode(), mode=0o600)
