"""The privacy statement, `out/privacy.json`: made from the ledger's excerpts, and from nothing else."""

from collections.abc import Sequence
from decimal import Decimal

from hushtune.files import Json

NEIGHBOURS = {
    "record": "Neighbouring data sets differ by adding or removing one record.",
    "user": "Neighbouring data sets differ by adding or removing all the records of one user.",
}

NOT_COVERED = (
    "Settings chosen by looking at exact figures on the private data, such as those of hushtune score.",
    "Whoever can read the private file or the vault, the operator included.",
    "How long a run took, and the counts in progress bars on a terminal.",
    "That the private file changed, that it could not be read, and the kind of fault in it.",
    "Text about one person that is repeated in the records of several units, or one person with two ids.",
    "Private text in the files that are declared public, such as the prompts.",
    "Spending that the ledger does not know of: an old copy of the vault that was restored, even after "
    "a move, or a second budget opened for the same people.",
)


AMONG_SITES = (
    "Whoever controls the Ray cluster, or the coordinator's code: they can run code at every site.",
    "Sites that pool what they know with the coordinator, beyond federation.colluders: they can take away "
    "their own part of the noise. That includes a site that reads the results.",
    "One person at two sites, who is two units.",
    "The sites' names, which failed or were too slow, and that a site's file changed, is empty or faulty.",
    "How rows were dealt to the sites. The claim is about their files, and not a table that was split.",
)


def statement(releases: Sequence[Json], budget: Json | None, also_not_covered: Sequence[str] = ()) -> Json:
    """`releases` are the excerpts in out/releases; `budget` is the ledger's totals, from the lock file."""
    data_set = releases[0]["data_set"]
    charges = list({release["charge"]["id"]: release["charge"] for release in releases}.values())
    return {
        "data_set": data_set["name"],
        "unit": data_set["unit"],
        "user_column": data_set["user_column"],
        "neighbours": NEIGHBOURS[data_set["unit"]],
        "epsilon": _total(charges, "epsilon"),
        "delta": _total(charges, "delta"),
        "composition": "The events of one charge compose tightly. Charges add up, in epsilon and in delta.",
        "charges": charges,
        "releases": [_brief(release) for release in releases],
        "budget": budget if _covers(budget, charges) else None,
        "not_covered": [*also_not_covered, *NOT_COVERED],
    }


def _total(charges: Sequence[Json], quantity: str) -> float:
    return float(sum(Decimal(repr(charge[quantity])) for charge in charges))


def _brief(release: Json) -> Json:
    brief = {key: release[key] for key in ("stage", "id", "mechanism", "sha256", "events")}
    return {**brief, "charge": release["charge"]["id"]}


def _covers(budget: Json | None, charges: Sequence[Json]) -> bool:
    """A lock file that is older than the releases would understate the total, so it is not quoted."""
    return budget is not None and all(charge in budget["charges"] for charge in charges)
