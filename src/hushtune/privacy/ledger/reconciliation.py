"""What a workspace has seen of a ledger. A ledger that knows less is an old copy, and must not spend."""

from collections import Counter
from dataclasses import asdict

from hushtune.base.errors import BadInput, Refused
from hushtune.base.files import Json, random_id
from hushtune.privacy import composition
from hushtune.privacy.ledger import database
from hushtune.privacy.ledger.accounts import Account, Bill, Release, Waiver, add_charge, add_releases, log
from hushtune.privacy.ledger.amendments import forfeit, widen_batch


def build_public_summary(account: Account) -> Json:
    """Return the public part of the ledger, for the workspace's lock file."""
    budget = account.budget()
    rounds = _count_stored_rounds(account)
    totals = {key: value for key, value in asdict(budget).items() if key not in ("state", "releases", "log")}
    totals["caps"] = budget.caps
    for name, action in (("restored_at", "restore"), ("rule_changed_at", "rule")):
        totals[name] = [entry["at"][:10] for entry in budget.log if entry["action"] == action]
    waivers = _list_public_waivers(account)
    return {
        **({"rounds": dict(rounds)} if rounds else {}),
        "budget": totals | ({"waivers": waivers} if waivers else {}),
        "stored": [release["id"] for release in budget.releases if release["sha256"]],
        "vault": database.read_vault_id(account.path),
        "moves": len(budget.moves),
    }


def has_moved_on(account: Account, seen: Json) -> bool:
    """Return whether the workspace has seen the data set arrive in another vault, unknown to this one."""
    if not _is_same_budget(account, seen) or seen["vault"] == database.read_vault_id(account.path):
        return False
    return seen["moves"] >= len(account.budget().moves)


def check_not_behind(account: Account, seen: Json) -> None:
    """Raise `Refused` if the workspace's lock entry shows spending that the ledger lacks."""
    if (
        _find_unknown_charges(account, seen)
        or _find_releases_drawn_elsewhere(account, seen)
        or _find_recounted_batches(account, seen)
    ):
        raise Refused(
            f"This workspace has seen spending from {account.name} that the ledger lacks, so the vault is an "
            "old copy. Use the newer vault, or bring this one up to date: hushtune budget reconcile"
        )


def catch_up(account: Account, seen: Json) -> None:
    """Enter in the ledger the spending that the workspace has seen. It has happened, so no cap applies."""
    charges, drawn = _find_unknown_charges(account, seen), _find_releases_drawn_elsewhere(account, seen)
    if not all(charge["epsilon"] >= 0 and charge["delta"] >= 0 for charge in charges):
        raise BadInput("hushtune.lock holds a negative charge. Restore it from Git.")
    ids = {charge["id"] for charge in seen.get("budget", {}).get("charges", ())}
    unseen = [c["id"] for c in account.budget().charges if "batch" in c and c["id"] not in ids]
    known = {(waiver.check, waiver.reason) for waiver in account.budget().waivers}
    for charge in _find_recounted_batches(account, seen):
        widen_batch(account, charge["id"], charge["batch"])
    with database.transaction(account.path, write=True) as db:
        forfeit(db, account.id, drawn)
        for waiver in seen["budget"].get("waivers", ()) if _is_same_budget(account, seen) else ():
            if (waiver["check"], waiver["reason"]) not in known:
                entry = Waiver(waiver["check"], "reconciled", "hushtune.lock", waiver["reason"], "")
                log(db, account.id, "waive", entry.detail)
        for charge in charges:
            add_charge(db, account.id, None, _add_overlapping_batches(charge, unseen))
            query = "UPDATE data_sets SET unit = ?, user_column = coalesce(user_column, ?) WHERE id = ?"
            db.execute(query, (seen["budget"]["unit"], seen["budget"]["user_column"], account.id))
            log(db, account.id, "reconcile", f"epsilon {charge['epsilon']}, delta {charge['delta']}")


def record_past_bill(account: Account, bill: Bill, charged_at: str) -> None:
    """Enter a bill that was paid after the ledger's backup. It has happened, so no cap applies."""
    charge = bill.as_charge() | {"id": random_id(), "charged_at": charged_at}
    with database.transaction(account.path, write=True) as db:
        account.check_open(account.row(db))
        add_charge(db, account.id, bill.snapshot, charge)
        add_releases(db, account.id, charge["id"], bill.releases)
        query = "UPDATE data_sets SET user_column = coalesce(user_column, ?) WHERE id = ?"
        db.execute(query, (bill.user_column, account.id))
        log(db, account.id, "reconcile", f"epsilon {bill.epsilon}, delta {bill.delta}")


def _add_overlapping_batches(charge: Json, batches: list[str]) -> Json:
    """Return a batch's charge, counted on top of these batches too.

    The batches were drawn with no knowledge of the charge, so they may hold the same units.
    """
    if "batch" not in charge:
        return charge
    return charge | {"batch": charge["batch"] | {"adds_to": [*charge["batch"]["adds_to"], *batches]}}


def _list_public_waivers(account: Account) -> list[Json]:
    """Return the waivers as they are published: without who gave them, and with the day alone."""
    told = dict.fromkeys((w.check, w.reason, w.at[:10]) for w in account.budget().waivers)
    return [{"check": check, "reason": reason, "waived_at": day} for check, reason, day in told]


def _find_unknown_charges(account: Account, seen: Json) -> list[Json]:
    """Return the charges that the workspace has seen and the ledger lacks."""
    known = {charge["id"] for charge in account.budget().charges}
    if not _is_same_budget(account, seen):
        return []
    charges = composition.recount(seen["budget"]["charges"], seen["budget"]["unit"])
    return [charge for charge in charges if charge["id"] not in known]


def _find_recounted_batches(account: Account, seen: Json) -> list[Json]:
    """Return the batches that the workspace has seen counted on top, and this ledger takes as apart."""
    if not _is_same_budget(account, seen):
        return []
    apart = {c["id"] for c in account.budget().charges if not composition.has_unproved_batches([c])}
    return [
        c for c in seen["budget"]["charges"] if c["id"] in apart and composition.has_unproved_batches([c])
    ]


def _find_releases_drawn_elsewhere(account: Account, seen: Json) -> list[Release]:
    """Return the releases that are unfinished here, and of which the workspace has seen more.

    A round leaves the vault before its release is whole: as prompts, or as questions to sites.
    """
    known, stored, rounds = _count_stored_rounds(account), seen.get("stored", ()), seen.get("rounds", {})
    unfinished = (release for release in account.releases() if not release.sha256)
    return [r for r in unfinished if r.id in stored or rounds.get(r.id, 0) > known[r.id]]


def _count_stored_rounds(account: Account) -> Counter[str]:
    """Count the stored rounds of each release."""
    return Counter(part.description["of"] for part in account.releases() if "of" in part.description)


def _is_same_budget(account: Account, seen: Json) -> bool:
    """Return whether a workspace's lock entry is about this very budget."""
    return seen.get("budget", {}).get("id") == account.id
