"""Which units no release has used. Whether a unit is new depends on that unit's own past alone.

A user is known by their id, so their later votes and edits are never new. A record is known by its content
and its number among equal records. In a file that only grows, a record then takes no other's place.
"""

import hmac
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from hushtune.base.files import Json
from hushtune.base.records import row_digests, where
from hushtune.privacy.boundary import snapshots
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.ledger import inputs, marks
from hushtune.privacy.ledger.accounts import Account


def key_of(account: Account) -> bytes:
    """Sites get this key, and not the secret that keys the fingerprints."""
    return hmac.digest(bytes.fromhex(account.secret), b"units", "sha256")


def mark_of(key: bytes, name: str) -> bytes:
    return hmac.digest(key, name.encode(errors="replace"), "sha256")[: marks.MARK_BYTES]


def user_field(record: Json) -> str:
    """A table may have a column named user, so it keeps its users under no name."""
    return "" if "" in record else "user"


def marks_of(key: bytes, unit: str, records: Sequence[Json]) -> list[bytes]:
    """One for each record."""
    if unit == "user":
        return [mark_of(key, record[user_field(record)]) for record in records]
    copies: Counter[bytes] = Counter()
    numbered = []
    for digest in row_digests(records):
        copies[digest] += 1
        numbered.append(mark_of(key, f"{digest.hex()}/{copies[digest]}"))
    return numbered


def among(
    key: bytes, unit: str, records: Sequence[Json], used: Set[bytes]
) -> tuple[Sequence[Json], list[bytes]]:
    """The records of the units that are new, and their marks."""
    found = marks_of(key, unit, records)
    return where(records, (mark not in used for mark in found)), [mark for mark in found if mark not in used]


@dataclass(frozen=True)
class Used:
    """Whom the data set's charges have read."""

    marks: set[bytes] = field(repr=False)
    recent: set[bytes] = field(repr=False)
    """Those of the last charge on the whole file, and of the batches since."""
    terms: Json
    """Of a batch that leaves out `marks`. Where a charge's units are unknown, it may hold them too."""
    is_lost: bool
    """Whether some are unknown, and no later charge has read the whole file."""


def used(account: Account) -> Used:
    everyone, recent, is_lost = set[bytes](), set[bytes](), False
    terms: Json = {"apart_from": [], "adds_to": []}
    snapshot_of, known = inputs.charged(account), {s.id: s for s in snapshots.all_of(account)}
    for charge in account.budget().charges:
        snapshot = known.get(snapshot_of[charge["id"]] or "")
        if snapshot is None or (found := _units_of(account, snapshot)) is None:
            is_lost = True
            terms["adds_to"] += [charge["id"]] * ("batch" in charge)
            continue
        if "batch" not in charge:
            recent, is_lost = set(), False
            terms["apart_from"].append(charge["id"])
        everyone |= found
        recent |= found
    return Used(everyone, recent, terms, is_lost)


def note(account: Account, snapshot: Snapshot) -> None:
    """Before its charge. Format 1 kept no marks, so also before a paid snapshot's copy is left behind."""
    if marks.of_snapshot(account, snapshot.id) is None and (found := _from_copy(account, snapshot)):
        marks.note(account, snapshot.id, found)


def note_paid(account: Account) -> None:
    for snapshot in snapshots.paid(account):
        note(account, snapshot)


def are_sites(records: Sequence[Json]) -> bool:
    """A federation's snapshot only names those of its sites."""
    return bool(records) and set(records[0]) == {"site", "snapshot"}


def _units_of(account: Account, snapshot: Snapshot) -> set[bytes] | None:
    noted = marks.of_snapshot(account, snapshot.id)
    return _from_copy(account, snapshot) if noted is None else noted


def _from_copy(account: Account, snapshot: Snapshot) -> set[bytes] | None:
    """A batch's copy does not tell its records' numbers among those of the whole file."""
    if snapshot.batch and account.unit == "record":
        return None
    records = snapshot.records or snapshots.stored_records(account, snapshot)
    if records is None or are_sites(records):
        return None
    if account.unit == "user" and not all(user_field(record) in record for record in records):
        return None
    return set(marks_of(key_of(account), account.unit, records))
