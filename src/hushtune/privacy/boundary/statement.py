"""The privacy statement, `out/privacy.json`: made from the ledger's excerpts, and from nothing else."""

from collections.abc import Sequence

from hushtune.base.files import Json
from hushtune.privacy import composition
from hushtune.privacy.boundary.checks import CHECKS, COLLUDERS, REPEATED_IDS

NEIGHBOURS = {
    "record": "Neighbouring data sets differ by adding or removing one record.",
    "user": "Neighbouring data sets differ by adding or removing all the records of one user.",
}
_BY_KEY = " All rows with one key are one record."

NOT_COVERED = (
    "Whoever can read the private file or the vault, the operator included.",
    "Settings chosen by looking at exact figures on the private data, such as those of hushtune score.",
    "How long a run took, and that the private file as a whole was missing or could not be read.",
    "That a scheduled batch's file had many faulty rows and no sound one.",
    "In a scheduled batch, a row that sways others: by passing a limit, by exhausting the machine, or in a "
    "CSV file that is unquoted, ends in ids and has lost its last newline, or has a row that reads as its "
    "header.",
    "Whether batches from before ledger format 3 had to be recounted, which the totals show.",
    "What an operator did after the preflight, which looks at exact data: approving, waiving or giving up.",
    "One person whom the data does not show to be one: under two ids, or in the text of others' records.",
    "Private matter that was typed into a setting, put into a public input in a form that the preflight "
    "cannot recognise, or trained into a model that the settings name.",
    "Spending on the same people that this vault has no trace of, as from another vault.",
)

AMONG_SITES = (
    "Whoever controls the Ray cluster, or the coordinator's code: they can run code at every site.",
    "More sites than federation.colluders that pool what they know: they can take away their own noise.",
    "One person at two sites that are on different machines, who is two units.",
    "The sites' names, which failed or were too slow, and that a site's file changed, is empty or faulty.",
    "How rows were dealt to the sites. The claim is about their files, and not a table that was split.",
)
_COMPOSITION = (
    "Charges compose as Gaussian mechanisms do, and a batch costs nothing to the units that it is proved to "
    "leave out. A total of several charges holds if their number and sizes did not follow from their results."
)
_CAP_HOLDS = "The cap was set before the first charge, so it holds even if they did."
_CAP_CHANGED = (
    "The cap, or the rule that keeps it, was changed after the first charge. It bounds the total only if "
    "that change did not follow from the results either."
)
_CAP_NOT_KEPT = "The ledger did not see every charge's whole cost when it was made, so the cap is no bound."
UNPROVED_BATCHES = (
    "Some batches were drawn with no proof that their units were new, so they may overlap. The totals count "
    "each of them on top of the earlier charges."
)
_RESTORED = "The ledger was restored from a backup on {}. It may lack spending from after that backup."
_TWO_RUNS = (
    "A run has not finished, so out/ holds its releases beside the results of the run before. "
    "This statement covers them all."
)


def build_statement(
    releases: Sequence[Json], budget: Json | None, also_not_covered: Sequence[str] = ()
) -> Json:
    """Return the privacy statement of some releases.

    `releases` are the excerpts in out/releases, and `budget` is the ledger's totals from the lock file.
    """
    data_set = releases[0]["data_set"]
    charges = _collect_charges(releases)
    limits = [
        *_list_setting_limits(releases),
        *_list_ledger_limits(charges, budget),
        *also_not_covered,
        *NOT_COVERED,
    ]
    return {
        "data_set": data_set["name"],
        "unit": data_set["unit"],
        "user_column": data_set["user_column"],
        "record_column": data_set.get("record_column"),
        "neighbours": NEIGHBOURS[data_set["unit"]] + (_BY_KEY if "record_column" in data_set else ""),
        **_compute_totals(charges),
        "composition": _describe_composition(budget),
        "charges": charges,
        "releases": [_summarize_release(release) for release in releases],
        **_quote_budget(budget, charges),
        "not_covered": limits,
    }


def _list_setting_limits(releases: Sequence[Json]) -> list[str]:
    """Return the caveats that follow from the unit and the settings, with or without a waiver."""
    by_record = releases[0]["data_set"]["unit"] == "record"
    trusts_sites = any(release["settings"].get("federation.colluders") == 0 for release in releases)
    limits = []
    if by_record:
        limits.append(REPEATED_IDS.caveat)
    if trusts_sites:
        limits.append(COLLUDERS.caveat)
    return limits


def _list_ledger_limits(charges: Sequence[Json], budget: Json | None) -> list[str]:
    """Return the caveats that follow from the ledger's own history."""
    budget, limits = budget or {}, []
    if composition.has_unproved_batches([*charges, *budget.get("charges", ())]):
        limits.append(UNPROVED_BATCHES)
    if days := budget.get("restored_at"):
        limits.append(_RESTORED.format(days[-1]))
    return limits


def _compute_totals(charges: Sequence[Json]) -> Json:
    """Return the epsilon, delta and mu of the charges together."""
    mu, slack = composition.compute_total_mu(charges)
    return {**composition.compute_total(charges)._asdict(), "mu": mu, "mu_slack": slack}


def _describe_composition(budget: Json | None) -> str:
    """Return the sentences on how charges add up, claiming for the cap only what the theorems cover."""
    if not (budget and "caps" in budget):
        return _COMPOSITION
    is_over = budget["epsilon_spent"] > budget["epsilon_cap"] or budget["delta_spent"] > budget["delta_cap"]
    if is_over or budget["restored_at"] or composition.has_unproved_batches(budget["charges"]):
        return f"{_COMPOSITION} {_CAP_NOT_KEPT}"
    is_changed = budget["rule_changed_at"] or any(cap["after_charges"] for cap in budget["caps"])
    return f"{_COMPOSITION} {_CAP_CHANGED if is_changed else _CAP_HOLDS}"


def extend_statement(earlier: Json, release: Json, budget: Json | None) -> Json:
    """Return a statement that covers one more release. One on another data set stays, under `earlier`."""
    if earlier["data_set"] != release["data_set"]["name"]:
        return build_statement([release], budget) | {"note": _TWO_RUNS, "earlier": earlier}
    if _summarize_release(release) in earlier["releases"]:
        return earlier
    charges = _collect_charges([release], earlier["charges"])
    totals = _compute_totals(charges) | {"composition": _describe_composition(budget)}
    both = {
        "charges": charges,
        "releases": [*earlier["releases"], _summarize_release(release)],
        "note": _TWO_RUNS,
    }
    return earlier | totals | both | _quote_budget(budget, charges)


def _quote_budget(budget: Json | None, charges: Sequence[Json]) -> Json:
    """Return the statement's fields for the data set's totals, and all its waivers that bear on the claim."""
    if budget is None or not _includes_charges(budget, charges):
        return {"budget": None, "waivers": None}
    caveats = {name: check.caveat for name, check in CHECKS.items()}
    waivers = [
        w | {"caveat": caveats[w["check"]]} for w in budget.get("waivers", ()) if caveats.get(w["check"])
    ]
    return {"budget": {key: value for key, value in budget.items() if key != "waivers"}, "waivers": waivers}


def _collect_charges(releases: Sequence[Json], known: Sequence[Json] = ()) -> list[Json]:
    """Return, once each, the known charges and all that paid for a part of the releases."""
    charges = list(known)
    for release in releases:
        charges += [*release.get("earlier_charges", ()), *release.get("checks", ()), release["charge"]]
    distinct = {charge["id"]: charge for charge in charges}
    return composition.recount(list(distinct.values()), releases[0]["data_set"]["unit"])


def _summarize_release(release: Json) -> Json:
    """Return the few facts of a release that the statement lists."""
    brief = {key: release[key] for key in ("stage", "id", "mechanism", "sha256", "events")}
    return {**brief, "charge": release["charge"]["id"]}


def _includes_charges(budget: Json, charges: Sequence[Json]) -> bool:
    """Return whether the totals from the lock file include all these charges.

    A lock file that is older than the releases would understate the total, so it is not quoted.
    """
    return {charge["id"] for charge in charges} <= {charge["id"] for charge in budget["charges"]}
