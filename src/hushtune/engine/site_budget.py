"""A site's own budget, in the ledger of the site's machine. It pays as much as the federation's does."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from hushtune.base.files import Json, hash_json, hold_lock, make_folder, random_id
from hushtune.engine.site_settings import SiteSettings
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.erasure import Forgotten
from hushtune.privacy.ledger.accounts import Account, Bill, Release, find_account


@dataclass(frozen=True)
class SiteBudget:
    name: str
    unit: str
    user_column: str | None
    federation: str
    """The coordinator's data set, whose approval covers this charge too."""
    site_folder: Path | None = None
    """Where the site keeps its snapshots."""
    record_terms: Json = field(default_factory=dict)

    def forgotten(self) -> Forgotten:
        return Forgotten.by(find_account(vault.ledger_path(), self.name))

    def check(self, cost: Json) -> None:
        self._account().check_cap(self._bill(cost))

    def pay(self, charge: Json) -> None:
        account = self._account()
        key = hash_json([account.id, charge["id"]])
        # Not the data set's own lock: a backup that holds it may be waiting for the federation's.
        with hold_lock(vault.account_folder(account) / "payments.lock", f"the budget of {self.name}"):
            if all(release.key != key for release in account.releases()):
                facts = {"stage": "site", "mechanism": "federate.site/1", "parents": {}}
                facts |= {
                    "settings": self.record_terms,
                    "events": charge["events"],
                    "kept_by": self.federation,
                }
                account.charge(replace(self._bill(charge), releases=[Release(random_id(), key, facts)]))

    def _account(self) -> Account:
        account = vault.require_account(self.name)
        account.check_unit(self.unit, self.user_column)
        make_folder(vault.account_folder(account))
        if self.site_folder:
            vault.record_site_folder(account, self.site_folder)
        return account

    def _bill(self, cost: Json) -> Bill:
        priced = [Release("", "", {"events": cost["events"]})]
        return Bill("", None, self.user_column, cost["epsilon"], cost["delta"], priced, granted=True)


def record_payers(workspace: Workspace, charge: Json) -> None:
    """Notes in the lock file which budgets of this ledger pay for the charge too."""
    assert isinstance(workspace.settings, SiteSettings)
    sites: list[Json] = [dict(site) for site in (workspace.settings.federation.sites or {}).values()]
    if names := {site["budget"] for site in sites if site.get("budget") and not site.get("node")}:
        noted = workspace.read_lock_entry().get("also_paid_by", {})
        workspace.update_lock_entry(
            also_paid_by=noted | {charge["id"]: sorted({*names, *noted.get(charge["id"], ())})}
        )


def reconcile_site_budgets(workspace: Workspace, account: Account) -> None:
    """After a restore, and once the federation's own charges are back."""
    budget = account.budget()
    for charge in budget.charges:
        for name in workspace.read_lock_entry().get("also_paid_by", {}).get(charge["id"], ()):
            SiteBudget(name, budget.unit, budget.user_column, account.name).pay(charge)
