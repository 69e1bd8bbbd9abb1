"""Looking into the private files, on the machine that has them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hushtune.base.files import Json
from hushtune.engine import site_setup
from hushtune.engine.checks import RecordsCheck, SiteRecordsCheck
from hushtune.engine.findings import Finding, PrivateData
from hushtune.engine.pipeline import pipeline_named
from hushtune.engine.preflight import budgets, exposure
from hushtune.engine.preflight.files import in_files, scanned
from hushtune.engine.settings import CoreSettings
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.checks import CONTENT
from hushtune.readers.sources import Source, is_there
from hushtune.sites.site import Absent


def here(workspace: Workspace, records: Sequence[Json] | None = None) -> list[PrivateData]:
    """Those of the workspace's private sources that this machine has. `records` were just read from it."""
    if workspace.stages.has_sites:
        with suppress(Absent):
            return [PrivateData(*site) for site in site_setup.read_here(workspace)]
        return []
    if records is None and is_there(workspace.private):
        records = workspace.read_private()
    return [] if records is None else [PrivateData("", workspace.private, records)]


def screened_here(workspace: Workspace, private: Sequence[PrivateData]) -> Iterator[Finding]:
    settings, layout = workspace.settings, workspace.pipeline.layout
    scan, ours = scanned(private, settings, layout), settings.payers()
    yield from in_files(scan, settings.data.name)
    if workspace.unit_key:
        yield from _shared_users(private, layout.user_field)
    for check in workspace.stages.select_checks(RecordsCheck):
        yield from check.run(settings, private, scan.columns)
    for site_check in workspace.stages.select_checks(SiteRecordsCheck):
        yield from site_check.run(settings, private)
    yield from budgets.with_copies(private, layout.is_table, ours)
    yield from budgets.without_copies(workspace, private, ours)


def screened_at_node(
    settings: CoreSettings, site: str, source: Source, records: Sequence[Json]
) -> list[list[str]]:
    """Only checks that take no text or value from the coordinator, who could otherwise ask what the file
    holds. The names of the checks go back, and no file's."""
    private, pipeline = [PrivateData(site, source, records)], pipeline_named(settings.pipeline)
    layout, checks = pipeline.layout, pipeline.build_stages(settings).select_checks(SiteRecordsCheck)
    findings = [
        *in_files(scanned(private, settings, layout), settings.data.name, names_files=False),
        *(finding for check in checks for finding in check.run(settings, private)),
        *budgets.with_copies(private, layout.is_table, settings.payers()),
        *exposure.tracked([source], Path.cwd()),
    ]
    return [[finding.check.name, f"Site {site}: {finding.text}"] for finding in findings]


def _shared_users(private: Sequence[PrivateData], field: str) -> Iterator[Finding]:
    home: dict[str, str] = {}
    for data in private:
        for record in data.records:
            if (other := home.setdefault(record[field], data.site)) != data.site:
                yield Finding(
                    CONTENT,
                    f"Sites {other} and {data.site} have a user in common, who would count twice. Keep "
                    "each user's rows at one site.",
                )
                return
