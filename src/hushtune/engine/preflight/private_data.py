"""Looking into the private files, on the machine that has them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hushtune.base.files import Json
from hushtune.engine import site_setup
from hushtune.engine.checks import RecordsCheck, SiteRecordsCheck
from hushtune.engine.findings import PreflightFinding, PrivateData
from hushtune.engine.pipeline import load_pipeline
from hushtune.engine.preflight import budgets, exposure
from hushtune.engine.preflight.files import find_in_scan, scan_files
from hushtune.engine.settings import CoreSettings
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.checks import CONTENT
from hushtune.readers.sources import Source, source_exists
from hushtune.sites.site import SiteAbsent


def read_local(workspace: Workspace, records: Sequence[Json] | None = None) -> list[PrivateData]:
    """Return the workspace's private sources that this machine has, with their records.

    `records` were just read from the private file, and save reading it again.
    """
    if workspace.stages.has_sites:
        with suppress(SiteAbsent):
            return [PrivateData(*site) for site in site_setup.read_local_sites(workspace)]
        return []
    if records is None and source_exists(workspace.private):
        records = workspace.read_private()
    return [] if records is None else [PrivateData("", workspace.private, records)]


def screen_local(workspace: Workspace, private: Sequence[PrivateData]) -> Iterator[PreflightFinding]:
    """Yield the findings of all the exact checks on the private files that this machine has."""
    settings, layout = workspace.settings, workspace.pipeline.layout
    scan, ours = scan_files(private, settings, layout), settings.payers()
    yield from find_in_scan(scan, settings.data.name)
    if workspace.unit_key:
        yield from _find_shared_users(private, layout.user_field)
    for check in workspace.stages.select_checks(RecordsCheck):
        yield from check.run(settings, private, scan.columns)
    for site_check in workspace.stages.select_checks(SiteRecordsCheck):
        yield from site_check.run(settings, private)
    yield from budgets.compare_with_copies(private, layout.is_table, ours)
    yield from budgets.compare_with_fingerprints(workspace, private, ours)
    if workspace.unit_key:
        yield from budgets.compare_ids(private, ours)


def screen_at_node(
    settings: CoreSettings, site: str, source: Source, records: Sequence[Json]
) -> list[list[str]]:
    """Check a site's file on its own machine, and return each finding as its check's name and its text.

    Only checks that take no text or value from the coordinator run, who could otherwise ask what the file
    holds. No file's name goes back.
    """
    private, pipeline = [PrivateData(site, source, records)], load_pipeline(settings.pipeline)
    layout, checks = pipeline.layout, pipeline.build_stages(settings).select_checks(SiteRecordsCheck)
    findings = [
        *find_in_scan(scan_files(private, settings, layout), settings.data.name, names_files=False),
        *(finding for check in checks for finding in check.run(settings, private)),
        *budgets.compare_with_copies(private, layout.is_table, settings.payers()),
        *(budgets.compare_ids(private, settings.payers()) if settings.protected_column() else ()),
        *exposure.find_tracked([source], Path.cwd()),
    ]
    return [[finding.check.name, f"Site {site}: {finding.text}"] for finding in findings]


def _find_shared_users(private: Sequence[PrivateData], field: str) -> Iterator[PreflightFinding]:
    """Yield a finding if one user has records at two sites."""
    home: dict[str, str] = {}
    for data in private:
        for record in data.records:
            if (other := home.setdefault(record[field], data.site)) != data.site:
                yield PreflightFinding(
                    CONTENT,
                    f"Sites {other} and {data.site} have a user in common, who would count twice. Keep "
                    "each user's rows at one site.",
                )
                return
