"""A site's own budget, in the ledger of the site's machine. It pays as much as the federation's does."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from hushtune.base.errors import Refused
from hushtune.base.files import Json, hash_json, hold_lock, make_folder, random_id
from hushtune.engine.groupings import list_paid_releases, read_groupings, select_record_terms
from hushtune.engine.site_settings import SiteSettings
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.erasure import Forgotten
from hushtune.privacy.ledger.accounts import Account, Bill, Release, find_account
from hushtune.privacy.ledger.reconciliation import record_past_bill


@dataclass(frozen=True)
class SiteBudget:
    """A budget that a site keeps for its own data, and that each charge of its federation is also made to."""

    name: str
    unit: str
    user_column: str | None
    federation: str
    """The coordinator's data set, whose approval covers this charge too."""
    site_folder: Path | None = None
    """Where the site keeps its snapshots."""
    record_terms: Json = field(default_factory=dict)

    def forgotten(self) -> Forgotten:
        """Return the users whom this budget has been told to forget."""
        return Forgotten.by(find_account(vault.ledger_path(), self.name))

    def record_site_folder(self) -> None:
        """Note where the site keeps its copies, so that this budget's `forget` and `purge` reach them."""
        account = find_account(vault.ledger_path(), self.name)
        if account and self.site_folder:
            make_folder(vault.account_folder(account))
            vault.record_site_folder(account, self.site_folder)

    def check(self, cost: Json) -> None:
        """Raise `Refused` unless this budget's cap has room for `cost`, and it protects the same records."""
        account = self._open_account()
        account.check_cap(self._build_bill(cost))
        if self._was_grouped(account) not in (None, bool(self.record_terms)):
            raise Refused(
                f"The first charge of {self.name} grouped rows into records in another way than this plan, "
                "so their epsilons would not add up. Give the site the task that it had, or another budget."
            )

    def pay(self, charge: Json) -> None:
        """Enter a charge of the federation in this budget's ledger, unless it is there already."""
        self._enter_once(charge, Account.charge)

    def reconcile(self, charge: Json) -> None:
        """Enter a charge that this budget paid before a restore, even if that passes its cap."""
        self._enter_once(charge, partial(record_past_bill, charged_at=charge["charged_at"]))

    def _enter_once(self, charge: Json, enter: Callable[[Account, Bill], None]) -> None:
        """Have `enter` write the bill for a federation's charge, unless this budget's ledger has it."""
        account = self._open_account()
        key = _compute_entry_key(account, charge["id"])
        # Not the data set's own lock: a backup that holds it may be waiting for the federation's.
        with hold_lock(vault.account_folder(account) / "payments.lock", f"the budget of {self.name}"):
            if all(release.key != key for release in account.releases()):
                facts = {"stage": "site", "mechanism": "federate.site/1", "parents": {}}
                facts |= {
                    "settings": self.record_terms,
                    "events": charge["events"],
                    "kept_by": self.federation,
                }
                enter(account, replace(self._build_bill(charge), releases=[Release(random_id(), key, facts)]))

    def _was_grouped(self, account: Account) -> bool | None:
        """Return whether the budget's first charge made several rows one record.

        It is None before any charge, and where only the coordinator's preflight can tell.
        """
        releases = account.releases()
        if not releases:
            return None
        first = [release.description for release in releases if release.charge == releases[0].charge]
        is_grouped = any(read_groupings(first).values())
        # An older entry has the terms of its whole federation, whose own releases tell each site's.
        if at_our_sites := _read_groupings_for_entry(account, releases[0]):
            return is_grouped and any(at_our_sites)
        return None if first[0].get("kept_by") == self.federation else is_grouped

    def _open_account(self) -> Account:
        """Return this budget's account, having checked its unit and recorded the site's folder with it."""
        account = vault.require_account(self.name)
        account.check_unit(self.unit, self.user_column)
        make_folder(vault.account_folder(account))
        self.record_site_folder()
        return account

    def _build_bill(self, cost: Json) -> Bill:
        """Return a bill for the cost of a federation's charge. It needs no approval of its own."""
        priced = [Release("", "", {"events": cost["events"]})]
        return Bill("", None, self.user_column, cost["epsilon"], cost["delta"], priced, granted=True)


def locate_site_folder(folder: Path, site: str) -> Path:
    """Return the folder in which a site keeps its things, below its data set's `folder` in the vault."""
    return folder / "sites" / hash_json(site)[:32]


def _compute_entry_key(account: Account, charge: str | None) -> str:
    """Return the key under which a site's budget enters the federation's charge with this id."""
    return hash_json([account.id, charge])


def _read_groupings_for_entry(account: Account, entry: Release) -> list[bool]:
    """Return whether the federation's charge behind an entry grouped rows, for each site of this budget.

    The list is empty unless this vault has the federation's releases.
    """
    name = entry.description.get("kept_by")
    federation = find_account(vault.ledger_path(), name) if name else None
    if federation is None:
        return []
    paid = (r for r in federation.releases() if _compute_entry_key(account, r.charge) == entry.key)
    folder, ours = vault.account_folder(federation), vault.list_site_folders(account)
    groupings = read_groupings(release.description for release in paid)
    return [grouped for site, grouped in groupings.items() if locate_site_folder(folder, site) in ours]


def record_payers(workspace: Workspace, charge: Json) -> None:
    """Record in the lock file which sites' budgets in this ledger pay for the charge too."""
    assert isinstance(workspace.settings, SiteSettings)
    sites: list[Json] = [dict(site) for site in (workspace.settings.federation.sites or {}).values()]
    if names := {site["budget"] for site in sites if site.get("budget") and not site.get("node")}:
        noted = workspace.read_lock_entry().get("also_paid_by", {})
        workspace.update_lock_entry(
            also_paid_by=noted | {charge["id"]: sorted({*names, *noted.get(charge["id"], ())})}
        )


def reconcile_site_budgets(workspace: Workspace, account: Account) -> None:
    """Enter in each site's budget the charges that the lock file says it has paid, and that it lacks.

    It is for after a restore, once the federation's own charges are back.

    Raises:
        Refused: If a site's budget cannot take its charge, as when the backup lacks it. All others do.
    """
    budget, refusals = account.budget(), []
    known = list_paid_releases(workspace, account)
    for charge in budget.charges:
        names = workspace.read_lock_entry().get("also_paid_by", {}).get(charge["id"], ())
        paid = [release for paid_by, release in known if paid_by == charge["id"]]
        for name in names:
            terms = _find_record_terms(workspace, name, paid or [release for _, release in known])
            own = SiteBudget(name, budget.unit, budget.user_column, account.name, record_terms=terms)
            try:
                own.reconcile(charge)
            except Refused as refusal:
                refusals.append(refusal)
    if refusals:
        raise Refused(
            f"A site's own budget still lacks a charge, so reconcile again after this: {refusals[0]}"
        )


def _find_record_terms(workspace: Workspace, budget: str, paid: list[Json]) -> Json:
    """Return the record terms of the site that has this budget, as the `paid` releases had them.

    If they do not name the site, its present settings stand in.
    """
    assert isinstance(workspace.settings, SiteSettings)
    grouped = read_groupings(paid)
    for name, site in (workspace.settings.federation.sites or {}).items():
        if dict(site).get("budget") != budget:
            continue
        if name not in grouped:
            return workspace.settings.record_terms(site)
        return select_record_terms(paid) if grouped[name] else {}
    return {}
