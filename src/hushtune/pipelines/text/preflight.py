"""What the preflight asks of private texts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from hushtune.engine.checks import (
    RecordsCheck,
    SettingsCheck,
    SiteRecordsCheck,
    StageCheck,
)
from hushtune.engine.findings import (
    PreflightFinding,
    PrivateData,
    PublicReaders,
    RecordLayout,
    count_distinct_units,
    find_too_few_colluders,
    find_too_few_units,
)
from hushtune.engine.preflight.files import repeated_ids_finding
from hushtune.pipelines.text.inputs import test_texts
from hushtune.pipelines.text.recipes.wasp.forecast import forecast
from hushtune.pipelines.text.settings import Settings
from hushtune.privacy.boundary.checks import CONTENT, WARNING
from hushtune.readers.flat_records import match_header

# In characters. A shorter field may recur by chance, as a stock answer does.
_PASSAGE = 200


def _public(settings: Settings, root: Path) -> PublicReaders:
    return {"data.public_test": partial(test_texts, settings, root)} if settings.data.public_test else {}


def _in_records(
    settings: Settings, private: Sequence[PrivateData], columns: set[str]
) -> Iterator[PreflightFinding]:
    """It names only labels that the settings list."""
    yield from find_too_few_units(
        settings, forecast(settings, count_distinct_units(r for data in private for r in data.records))
    )
    found = {record["label"] for data in private for record in data.records}
    if found - set(settings.labels) and settings.data.other_labels == "refuse":
        yield PreflightFinding(
            CONTENT,
            "A private text has a label that data.labels does not list. To see it: hushtune check FILE. "
            "Labels are published, so add it only if it is public. To leave such texts out, set "
            "data.other_labels to skip.",
        )
    elif found.isdisjoint(settings.labels) and not settings.federation.sites:
        yield PreflightFinding(CONTENT, "No private text has a label of data.labels.")
    elif empty := sorted(set(settings.labels) - found):
        yield PreflightFinding(
            WARNING,
            f"No private text on this machine has the label {', '.join(map(repr, empty))}. Such a label is "
            "still written, with only noise to steer it; dropping it would publish this fact.",
        )


def _repeated_passages(settings: Settings, private: Sequence[PrivateData]) -> Iterator[PreflightFinding]:
    fields = settings.data.fields
    for field in fields if len(fields) > 1 and settings.privacy.unit == "record" else ():
        counts = Counter(record[field] for data in private for record in data.records)
        if any(count > 1 and len(text) >= _PASSAGE for text, count in counts.items()):
            yield repeated_ids_finding(
                f"A passage in {field!r} has several records", field, settings.data.name
            )


CHECKS: tuple[StageCheck[Settings], ...] = (
    SettingsCheck(
        lambda settings: find_too_few_colluders(settings.federation) if settings.federation.sites else ()
    ),
    RecordsCheck(_in_records),
    SiteRecordsCheck(_repeated_passages),
)
"""For the ingest stage."""

LAYOUT = RecordLayout[Settings](
    header=lambda settings, site: match_header(settings.data.fields[0]),
    public=_public,
)
