"""A site's own budget, in the ledger of the site's machine. It pays as much as the federation's does."""

from dataclasses import dataclass, replace

from hushtune.files import Json, digest_of, random_id
from hushtune.privacy.ledger import Account, Bill, Release
from hushtune.stages import vault


@dataclass(frozen=True)
class OwnBudget:
    name: str
    unit: str
    user_column: str | None
    federation: str
    """The coordinator's data set, whose approval covers this charge too."""

    def check(self, cost: Json) -> None:
        self._account().check_cap(self._bill(cost))

    def pay(self, charge: Json) -> None:
        account = self._account()
        key = digest_of([account.id, charge["id"]])
        with vault.sole_access(account):
            if all(release.key != key for release in account.releases()):
                facts = {"stage": "site", "mechanism": "federate.site/1", "settings": {}, "parents": {}}
                facts |= {"events": charge["events"], "kept_by": self.federation}
                account.charge(replace(self._bill(charge), releases=[Release(random_id(), key, facts)]))

    def _account(self) -> Account:
        account = vault.account_named(self.name)
        account.check_unit(self.unit, self.user_column)
        return account

    def _bill(self, cost: Json) -> Bill:
        return Bill("", None, self.user_column, cost["epsilon"], cost["delta"], [], granted=True)
