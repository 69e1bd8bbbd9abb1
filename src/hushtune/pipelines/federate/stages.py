"""The parts of the stage definitions that the recipes share.

A stage's `reads` are part of its key. A change to any list of keys here makes users pay for a release again.
"""

from hushtune.engine.reports.html import REPORT_FILES
from hushtune.engine.stage import PrivateStage
from hushtune.pipelines.federate import preflight
from hushtune.pipelines.federate.settings import Settings

INGEST_ABOUT = "each site reads its own file, and keeps a snapshot"
REPORT_ABOUT = "a model for each site, its score, and who was grouped with whom"
BY_PASSAGE = "privacy.by_passage"
PUBLISHED_FILES = tuple(f"report/{name}" for name in (*REPORT_FILES, "models"))


def list_site_keys(settings: Settings, *keys: str) -> tuple[str, ...]:
    """Return the full keys of these settings of every site, such as `federation.sites.NAME.task`."""
    return tuple(f"federation.sites.{name}.{key}" for name in settings.sites for key in keys)


def list_ingest_keys(settings: Settings) -> tuple[str, ...]:
    """Return the keys of the settings that `ingest` reads, with a budget or without."""
    site_keys = list_site_keys(settings, "file", "node", "task", "columns")
    return "data.name", "data.private", "privacy.epsilon", *site_keys


def build_private_ingest_stage(settings: Settings, forecast: preflight.Forecaster) -> PrivateStage[Settings]:
    """Return the `ingest` stage under a budget, which leaves a snapshot in each site's vault."""
    reads = (*list_ingest_keys(settings), "data.user_column", "privacy.unit")
    return PrivateStage("ingest", INGEST_ABOUT, reads=reads, checks=preflight.build_checks(forecast))
