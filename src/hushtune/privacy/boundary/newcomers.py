"""Which units a chain of releases has not used. Whether a unit is new depends on its own past alone.

A chain is a snapshot of the whole file, the batches that follow it, and the chain that it refreshed. A unit
is known by its key: a user's id, or a record's value of `data.record_column`. So its edits and later records
are never new. A batch is proved to be apart from the snapshots of its chain that have the same kind of key,
and is counted on top of every other charge.
"""

import hmac
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field

from hushtune.base.files import Json
from hushtune.base.records import filter_records, iter_record_digests
from hushtune.privacy.boundary import signatures, snapshots
from hushtune.privacy.boundary.signatures import Comparison, Signatures
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.ledger import inputs, marks
from hushtune.privacy.ledger.accounts import Account

Trimmer = Callable[[Iterable[Json]], Iterable[Json]]
"""Drops some fields from each record, and keeps the records' order and ids."""


def derive_mark_key(account: Account) -> bytes:
    """Return the key with which the data set's ids are turned into marks.

    Sites get this key, and not the secret that keys the fingerprints.
    """
    return hmac.digest(bytes.fromhex(account.secret), b"units", "sha256")


def compute_mark(key: bytes, name: str) -> bytes:
    """Return a unit's mark: a keyed digest of its id."""
    return hmac.digest(key, name.encode(errors="replace"), "sha256")[: marks.MARK_BYTES]


def get_id_field(record: Json) -> str:
    """Return the field in which a record has its unit's id. A table may have a column user, so it uses ""."""
    return "" if "" in record else "user"


def compute_marks(key: bytes, records: Sequence[Json], has_keys: bool = True) -> list[bytes]:
    """Return the mark of each record's unit. A record with no key is marked by its content and its number
    among equal records, which finds it again in an unchanged file and proves nothing for a batch."""
    if has_keys:
        return [compute_mark(key, record.get(get_id_field(record), "")) for record in records]
    copies: Counter[bytes] = Counter()
    numbered = []
    for digest in iter_record_digests(records):
        copies[digest] += 1
        numbered.append(compute_mark(key, f"{digest.hex()}/{copies[digest]}"))
    return numbered


def select_unused_units(key: bytes, records: Sequence[Json], used: Set[bytes]) -> Sequence[Json]:
    """Return the records of the units that are not among the used ones."""
    return filter_records(records, (mark not in used for mark in compute_marks(key, records)))


@dataclass(frozen=True)
class UsedUnits:
    """Whom a chain has read, as far as that can be compared with its last snapshot."""

    snapshots: list[Snapshot]
    marks: set[bytes] = field(repr=False)
    is_complete: bool
    """Whether it covers the chain's last snapshot of the whole file, and every batch since."""


def collect_used_units(account: Account, last: Snapshot) -> UsedUnits:
    """Collect the units of the chain that ends in `last`."""
    known, everyone = [], set[bytes]()
    is_complete, is_since_refresh = True, True
    for snapshot in snapshots.trace_chain(account, last):
        found = (
            _load_or_record_marks(account, snapshot) if snapshot.key and snapshot.key == last.key else None
        )
        if found is not None:
            known.append(snapshot)
            everyone |= found
        elif is_since_refresh:
            is_complete = False
        is_since_refresh = is_since_refresh and snapshot.batch is not None
    return UsedUnits(known, everyone, is_complete)


def build_batch_terms(account: Account, used: UsedUnits, key: str | None) -> Json:
    """State which charges a batch that leaves out `used` is apart from, and which batches it adds to."""
    snapshot_ids, apart = inputs.read_charged_snapshots(account), {snapshot.id for snapshot in used.snapshots}
    charges = account.budget().charges
    others = [charge for charge in charges if "batch" in charge and snapshot_ids[charge["id"]] not in apart]
    return {
        "apart_from": [c["id"] for c in charges if "batch" not in c and snapshot_ids[c["id"]] in apart],
        "adds_to": [charge["id"] for charge in _pick_representative_batches(account, others)],
        "key": key,
    }


def _pick_representative_batches(account: Account, batches: Sequence[Json]) -> list[Json]:
    """Return one of each group of batches that cost the same and share no unit, to stand for its group."""
    snapshot_ids, known = (
        inputs.read_charged_snapshots(account),
        {each.id: each for each in snapshots.list_snapshots(account)},
    )
    groups: list[list[Json]] = []
    chains: dict[str, set[str | None]] = {}
    for charge in batches:
        snapshot = known.get(snapshot_ids[charge["id"]] or "")
        # Without the marks, a later batch must list each, or it would pass for being apart from the rest.
        is_proved = (
            snapshot and charge["batch"].get("key") and _load_or_record_marks(account, snapshot) is not None
        )
        chain = snapshots.trace_chain(account, snapshot) if snapshot and is_proved else []
        chains[charge["id"]] = {each.id for each in chain}

    def is_apart_at_same_cost(earlier: Json, later: Json) -> bool:
        return (
            bool(chains[earlier["id"]])
            and snapshot_ids[earlier["id"]] in chains[later["id"]]
            and earlier["id"] not in later["batch"]["adds_to"]
            and earlier["batch"]["key"] == later["batch"]["key"]
            and all(earlier[part] == later[part] for part in ("epsilon", "delta", "events"))
        )

    for charge in batches:
        group = next((g for g in groups if all(is_apart_at_same_cost(member, charge) for member in g)), None)
        if group is None:
            groups.append([charge])
        else:
            group.append(charge)
    return [group[-1] for group in groups]


def compare_with_used(
    account: Account,
    used: Sequence[Snapshot],
    new: Sequence[Json],
    file: Sequence[Json],
    trim: Trimmer = iter,
) -> list[Comparison]:
    """Compare the units of `new` with those of the `used` snapshots, by all but their ids. It is exact.

    Every side goes through `trim`, so that a column which only some have hides no likeness.
    """
    copied: Signatures = {}
    without_copies: dict[bytes, bytes] = {}
    for snapshot in used:
        if (records := snapshots.read_verified_records(account, snapshot)) is not None:
            copied = _sign(account, records, trim) | copied
        else:
            without_copies |= marks.read_id_digests(account, snapshot.id) or {}
    in_file = compute_marks(derive_mark_key(account), file)
    # After a purge or a restore, the file still shows the records of the used units that it holds.
    still_there = _sign(account, filter_records(file, (mark in without_copies for mark in in_file)), trim)
    earlier = signatures.from_id_digests(without_copies) | still_there | copied
    return signatures.compare(earlier, _sign(account, new, trim), set(in_file))


def record_used_units(account: Account, snapshot: Snapshot, records: Sequence[Json]) -> None:
    """Enter in the ledger whom the snapshot holds."""
    if not is_site_list(records):
        marks.record_marks(
            account, snapshot.id, compute_marks(derive_mark_key(account), records, snapshot.key is not None)
        )


def record_paid_units(account: Account) -> None:
    """Enter what the ledger still lacks of the paid snapshots, before their copies are left behind."""
    for snapshot in snapshots.list_paid(account):
        is_known = snapshot.key and _load_or_record_marks(account, snapshot) is not None
        if is_known and marks.read_id_digests(account, snapshot.id) is None:
            _record_id_digests(account, snapshot)


def is_site_list(records: Sequence[Json]) -> bool:
    """Return whether a snapshot's records only name the snapshots of sites."""
    return bool(records) and set(records[0]) == {"site", "snapshot"}


def _load_or_record_marks(account: Account, snapshot: Snapshot) -> set[bytes] | None:
    """Return the marks of a snapshot's units, or None if they cannot be had.

    Format 1 kept no marks, so they may have to be taken from the copy.
    """
    if (noted := marks.read_marks(account, snapshot.id)) is not None:
        return noted
    records = snapshots.read_verified_records(account, snapshot)
    if records is None or not all(get_id_field(record) in record for record in records):
        return None
    record_used_units(account, snapshot, records)
    return marks.read_marks(account, snapshot.id)


def _record_id_digests(account: Account, snapshot: Snapshot) -> None:
    """Store a digest of each id in a snapshot's copy, by which a respelt id is known after a purge."""
    if (records := snapshots.read_verified_records(account, snapshot)) is not None:
        key, secret = derive_mark_key(account), _derive_signing_secret(account)
        names = {record[get_id_field(record)] for record in records}
        digests = {compute_mark(key, name): signatures.digest_id(secret, name) for name in names}
        marks.record_id_digests(account, snapshot.id, digests)


def _sign(account: Account, records: Sequence[Json], trim: Trimmer) -> Signatures:
    """Return the signatures of the units in these records, by their marks."""
    id_field = get_id_field(records[0]) if records else ""
    return signatures.sign_units(
        _derive_signing_secret(account),
        compute_marks(derive_mark_key(account), records),
        trim(records),
        id_field,
    )


def _derive_signing_secret(account: Account) -> bytes:
    """Return the key of the data set's signatures."""
    return hmac.digest(bytes.fromhex(account.secret), b"signatures", "sha256")
