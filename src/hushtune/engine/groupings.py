"""Whether charges took the same rows to be one record. Epsilons for different records do not add up."""

from collections.abc import Iterable, Sequence

from hushtune.base.files import Json
from hushtune.engine.pipeline import load_pipeline
from hushtune.engine.workspace import Workspace
from hushtune.privacy.ledger.accounts import Account


def list_paid_releases(workspace: Workspace, account: Account) -> list[tuple[str, Json]]:
    """Return each known release of the account as (its charge's id, its description), oldest charge first.

    The ledger has no releases for a charge that was reconciled after a restore, but out/ may.
    """
    known = [(release.charge, release.description) for release in account.releases()]
    known += [(each.get("charge", {}).get("id"), each) for each in workspace.read_excerpts()]
    order = [charge["id"] for charge in account.budget().charges]
    return [(charge, release) for charge in order for paid_by, release in known if paid_by == charge]


def read_groupings(releases: Iterable[Json]) -> dict[str, bool]:
    """Return, by site, whether the first of these releases that read it made several rows one record."""
    groupings: dict[str, bool] = {}
    for release in releases:
        layout = load_pipeline(release["mechanism"].partition(".")[0]).layout
        groupings = layout.read_groupings(release["settings"]) | groupings
    return groupings


def select_record_terms(releases: Iterable[Json]) -> Json:
    """Return those of the releases' settings that make several rows one record."""
    return {
        key: value
        for release in releases
        for key, value in release["settings"].items()
        if any(read_groupings([release | {"settings": {key: value}}]).values())
    }


def are_grouped_alike(paid: Sequence[Json], planned: Sequence[Json]) -> bool:
    """Return whether planned releases group each site's rows as the paid ones first did.

    New sites may hold the rows of those that have left, as after a renaming or when another pipeline reads
    the data. So both or neither of these must group rows.
    """
    before, now = read_groupings(paid), read_groupings(planned)
    common = before.keys() & now.keys()
    if any(before[site] != now[site] for site in common):
        return False
    gone, new = ([sites[site] for site in sites.keys() - common] for sites in (before, now))
    may_have_moved = bool(gone and new) if common else bool(paid)
    return not may_have_moved or any(gone) == any(new)
