"""Whether charges took the same rows to be one record. Epsilons for different records do not add up."""

from collections.abc import Iterable, Sequence

from hushtune.base.files import Json
from hushtune.engine.pipeline import load_pipeline


def read_groupings(releases: Iterable[Json]) -> dict[str, bool]:
    """Return, by site, whether the first of these releases that read it made several rows one record."""
    groupings: dict[str, bool] = {}
    for release in releases:
        layout = load_pipeline(release["mechanism"].partition(".")[0]).layout
        groupings = layout.read_groupings(release["settings"]) | groupings
    return groupings


def are_grouped_alike(paid: Sequence[Json], planned: Sequence[Json]) -> bool:
    """Return whether planned releases group each site's rows as the paid ones first did.

    If they have no site in common, as when another pipeline reads the data, both or neither must group rows.
    """
    before, now = read_groupings(paid), read_groupings(planned)
    if common := before.keys() & now.keys():
        return all(before[site] == now[site] for site in common)
    return not paid or any(before.values()) == any(now.values())
