"""What each charge took one record to be. Epsilons for different kinds of record do not add up."""

from collections.abc import Iterable

from hushtune.base.files import Json
from hushtune.privacy.ledger.accounts import Account

# The settings that make several rows one record.
_KEYS = ("privacy.by_passage",)


def select_record_terms(descriptions: Iterable[Json]) -> Json:
    """Return the settings by which some releases grouped rows into records. It is empty if they did not."""
    return {key: each["settings"][key] for each in descriptions for key in _KEYS if each["settings"].get(key)}


def has_paid_on_other_terms(account: Account, terms: Json) -> bool:
    """Return whether any charge whose releases the ledger has took a record to be something else."""
    by_charge: dict[str | None, list[Json]] = {}
    for release in account.releases():
        by_charge.setdefault(release.charge, []).append(release.description)
    return any(select_record_terms(descriptions) != terms for descriptions in by_charge.values())
