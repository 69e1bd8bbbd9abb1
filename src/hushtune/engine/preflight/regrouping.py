"""Whether a plan takes other rows to be one record than earlier charges did. Such epsilons do not add up."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hushtune.base.files import Json
from hushtune.engine import site_setup
from hushtune.engine.findings import PreflightFinding
from hushtune.engine.groupings import are_grouped_alike, list_paid_releases, read_groupings
from hushtune.engine.plan import RunPlan
from hushtune.engine.preflight import shared_ids
from hushtune.engine.preflight.similarity import hash_texts, shares_texts
from hushtune.engine.site_budget import locate_site_folder
from hushtune.engine.site_settings import SiteSettings
from hushtune.privacy.boundary import newcomers, snapshots, vault
from hushtune.privacy.boundary.checks import REPEATED_IDS
from hushtune.privacy.ledger.accounts import Account, Bill, find_account
from hushtune.readers.sources import Source
from hushtune.sites.site import parse_snapshot
from hushtune.sites.store import FolderStore


def find_in_settings(plan: RunPlan, bill: Bill) -> Iterator[PreflightFinding]:
    """Yield a finding if the paid releases' settings group rows unlike the plan's. It reads no row."""
    account = plan.account
    if account.unit != "record":
        return
    paid = [release for _, release in list_paid_releases(plan.workspace, account)]
    planned = [release.description for release in bill.releases]
    if not are_grouped_alike(paid, planned):
        yield PreflightFinding(
            REPEATED_IDS,
            f"The first charge of {account.name} grouped rows into records in another way than this plan, so "
            "their epsilons would not add up. Give each site the name and the task that it had then.",
        )
    elif not paid and account.budget().charges and any(read_groupings(planned).values()):
        yield PreflightFinding(
            REPEATED_IDS,
            "This plan takes several rows as one record, and since the restore nothing shows whether the "
            f"charges of {account.name} did. Bring back their files in out/, as with dvc pull.",
        )


def find_in_records(plan: RunPlan) -> Iterator[PreflightFinding]:
    """Yield the findings that take a look at the private files. It is for an operator's command alone."""
    keys = {*_list_paid_keys(plan.account), plan.snapshot.key}
    if len(keys) > 1:
        for text in _describe_grouping_keys(plan.workspace.all_private, keys, plan.account.name):
            yield PreflightFinding(REPEATED_IDS, text)
    if plan.workspace.stages.has_sites:
        yield from _ask_sites(plan)


def _list_paid_keys(account: Account) -> set[str | None]:
    """Return the keys by which a budget's charges knew their records, with None if a charge had none."""
    keys = {snapshot.key for snapshot in snapshots.list_paid(account)}
    # What a site has paid to a federation leaves no snapshot in its own budget.
    if any("kept_by" in release.description for release in account.releases()):
        keys.add(None)
    return keys


def _describe_grouping_keys(
    files: Sequence[Source], keys: Iterable[str | None], budget: str
) -> Iterator[str]:
    """Yield a finding's text for each of a budget's record keys that several rows of one file share."""
    for column in sorted(key.removeprefix("record:") for key in keys if key):
        if any(_has_repeated_ids(file, column) for file in files):
            yield (
                f"Several rows share a key in {column!r}, and not every charge of {budget} takes them as "
                "one record, so their epsilons would not add up. Use a key that is unique to each row."
            )


def _has_repeated_ids(file: Source, column: str) -> bool:
    """Return whether two rows of a file have the same id in a column."""
    ids = list(shared_ids.read_ids(file, column))
    return len(set(ids)) < len(ids)


def _ask_sites(plan: RunPlan) -> Iterator[PreflightFinding]:
    """Have each site compare its file with what its own budget, and sites of another grouping, paid for."""
    workspace, account = plan.workspace, plan.account
    assert isinstance(workspace.settings, SiteSettings)
    listed: Mapping[str, Json] = {
        n: dict(site) for n, site in (workspace.settings.federation.sites or {}).items()
    }
    budgets = {name: site["budget"] for name, site in listed.items() if site.get("budget")}
    before = read_groupings(release for _, release in list_paid_releases(workspace, account))
    now = read_groupings(release.description for release in plan.releases.values())
    unlike = {name: [other for other in before if before[other] != now[name]] for name in now}
    asked = [name for name in listed if name in budgets or unlike.get(name)]
    if not asked:
        return
    folder = vault.account_folder(account)
    copies = _list_paid_copies(account)
    screen = partial(_screen_site, budgets, unlike, folder.relative_to(vault.vault_home()), copies)
    with site_setup.open_sites(workspace, folder, screen=screen, is_exact=True) as sites:
        yield from (PreflightFinding(REPEATED_IDS, text) for _, text in sites.screen(asked))


def _list_paid_copies(account: Account) -> dict[str, set[str]]:
    """Return, by site, the ids of its snapshots that the account has paid for."""
    copies: dict[str, set[str]] = {}
    for snapshot in snapshots.list_paid(account):
        parts = snapshots.read_verified_records(account, snapshot) or []
        for part in parts if newcomers.is_site_list(parts) else ():
            copies.setdefault(part["site"], set()).add(part["snapshot"])
    return copies


def _screen_site(
    budgets: Mapping[str, str],
    unlike: Mapping[str, list[str]],
    in_vault: Path,
    copies: Mapping[str, set[str]],
    site: str,
    source: Source,
    records: list[Json],
) -> list[list[str]]:
    """Check a site's file on its own machine, and return each finding as its check's name and its text.

    Args:
        budgets: Each site's own budget.
        unlike: For each site, the sites that paid with their rows grouped in another way.
        in_vault: The data set's folder, below the vault's.
        copies: Each site's paid snapshots. Only those on this machine are compared.
        site: This site's name.
        source: Its file.
        records: Its file's records.
    """

    def read_paid(name: str) -> Iterator[Json]:
        """Yield the records that a site has paid for."""
        store = FolderStore(locate_site_folder(vault.vault_home() / in_vault, name))
        for snapshot in copies.get(name, ()):
            yield from parse_snapshot(store.get(f"{snapshot}.snapshot") or b"")

    texts: list[str] = []
    if own := find_account(vault.ledger_path(), budgets.get(site, "")):
        texts += _describe_grouping_keys([source], _list_paid_keys(own), own.name)
    new = np.setdiff1d(hash_texts(records).own, hash_texts(read_paid(site)).own)
    texts += [
        f"It has texts that site {other} paid for with its rows grouped into other records, so their "
        "epsilons would not add up. Give the file to a site with the task that it had."
        for other in unlike.get(site, ())
        if shares_texts(new, hash_texts(read_paid(other)), one_is_enough=False)
    ]
    return [[REPEATED_IDS.name, f"Site {site}: {text}"] for text in texts]
