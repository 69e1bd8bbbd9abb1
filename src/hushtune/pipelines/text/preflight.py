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
    Finding,
    PrivateData,
    Readers,
    RecordLayout,
    too_few_colluders,
    too_few_units,
    units_in,
)
from hushtune.engine.preflight.files import repeated
from hushtune.pipelines.text.forecast import forecast
from hushtune.pipelines.text.inputs import test_texts
from hushtune.pipelines.text.settings import Settings
from hushtune.privacy.boundary.checks import CONTENT, WARNING
from hushtune.readers.flat_records import header_with

# In characters. A shorter field may recur by chance, as a stock answer does.
_PASSAGE = 200


def _public(settings: Settings, root: Path) -> Readers:
    return {"data.public_test": partial(test_texts, settings, root)} if settings.data.public_test else {}


def _in_records(settings: Settings, private: Sequence[PrivateData], columns: set[str]) -> Iterator[Finding]:
    """It names only labels that the settings list."""
    yield from too_few_units(
        settings, forecast(settings, units_in(r for data in private for r in data.records))
    )
    found = {record["label"] for data in private for record in data.records}
    if found - set(settings.labels) and settings.data.other_labels == "refuse":
        yield Finding(
            CONTENT,
            "A private text has a label that data.labels does not list. To see it: hushtune check FILE. "
            "Labels are published, so add it only if it is public. To leave such texts out, set "
            "data.other_labels to skip.",
        )
    elif found.isdisjoint(settings.labels) and not settings.federation.sites:
        yield Finding(CONTENT, "No private text has a label of data.labels.")
    elif empty := sorted(set(settings.labels) - found):
        yield Finding(
            WARNING,
            f"No private text on this machine has the label {', '.join(map(repr, empty))}. Such a label is "
            "still written, with only noise to steer it; dropping it would publish this fact.",
        )


def _repeated_passages(settings: Settings, private: Sequence[PrivateData]) -> Iterator[Finding]:
    fields = settings.data.fields
    for field in fields if len(fields) > 1 and settings.privacy.unit == "record" else ():
        counts = Counter(record[field] for data in private for record in data.records)
        if any(count > 1 and len(text) >= _PASSAGE for text, count in counts.items()):
            yield repeated(f"A passage in {field!r} has several records", field, settings.data.name)


CHECKS: tuple[StageCheck[Settings], ...] = (
    SettingsCheck(
        lambda settings: too_few_colluders(settings.federation) if settings.federation.sites else ()
    ),
    RecordsCheck(_in_records),
    SiteRecordsCheck(_repeated_passages),
)
"""For the ingest stage."""

LAYOUT = RecordLayout[Settings](
    header=lambda settings, site: header_with(settings.data.fields[0]),
    public=_public,
)
