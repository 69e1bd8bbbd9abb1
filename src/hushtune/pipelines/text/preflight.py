"""The text pipeline's checks of the settings and the private texts, which run before a charge."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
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
from hushtune.engine.forecast import Forecast
from hushtune.engine.preflight.files import repeated_ids_finding
from hushtune.pipelines.text.inputs import read_test_texts
from hushtune.pipelines.text.settings import Settings
from hushtune.privacy.boundary.checks import CONTENT, WARNING
from hushtune.readers.flat_records import match_header

Forecaster = Callable[[Settings, int], Forecast]

# A shorter field may recur by chance, as a stock answer does.
_LEAST_PASSAGE_CHARACTERS = 200


def _list_public_readers(settings: Settings, root: Path) -> PublicReaders:
    """Return a reader for each public input that must hold no private text, by the key of its setting."""
    if not settings.data.public_test:
        return {}
    return {"data.public_test": partial(read_test_texts, settings, root)}


def _check_colluders(settings: Settings) -> Iterator[PreflightFinding]:
    """Yield a finding if there are sites, and the claim would not hold against even one of them."""
    if settings.federation.sites:
        yield from find_too_few_colluders(settings.federation)


def _check_size_and_labels(
    forecast: Forecaster, settings: Settings, private: Sequence[PrivateData], columns: set[str]
) -> Iterator[PreflightFinding]:
    """Yield findings if the private texts are too few, or their labels are not those of `data.labels`.

    A finding names only labels that the settings list.
    """
    units = count_distinct_units(record for data in private for record in data.records)
    yield from find_too_few_units(settings, forecast(settings, units))

    found = {record["label"] for data in private for record in data.records}
    without_texts = sorted(set(settings.labels) - found)
    if found - set(settings.labels) and settings.data.other_labels == "refuse":
        yield PreflightFinding(
            CONTENT,
            "A private text has a label that data.labels does not list. To see it: hushtune check FILE. "
            "Labels are published, so add it only if it is public. To leave such texts out, set "
            "data.other_labels to skip.",
        )
    elif found.isdisjoint(settings.labels) and not settings.federation.sites:
        yield PreflightFinding(CONTENT, "No private text has a label of data.labels.")
    elif without_texts:
        yield PreflightFinding(
            WARNING,
            f"No private text on this machine has the label {', '.join(map(repr, without_texts))}. Such a "
            "label is still written, with only noise to steer it; dropping it would publish this fact.",
        )


def _check_repeated_passages(
    settings: Settings, private: Sequence[PrivateData]
) -> Iterator[PreflightFinding]:
    """Yield a finding for each field in which records that are separate units share a long passage."""
    if len(settings.data.fields) == 1 or settings.privacy.unit != "record":
        return
    for field in settings.data.fields:
        counts = Counter(record[field] for data in private for record in data.records)
        if any(count > 1 and len(text) >= _LEAST_PASSAGE_CHARACTERS for text, count in counts.items()):
            yield repeated_ids_finding(
                f"A passage in {field!r} has several records", field, settings.data.name
            )


def build_checks(forecast: Forecaster) -> tuple[StageCheck[Settings], ...]:
    """Return the checks of the `ingest` stage, which judge the number of units by a recipe's `forecast`."""
    return (
        SettingsCheck(_check_colluders),
        RecordsCheck(partial(_check_size_and_labels, forecast)),
        SiteRecordsCheck(_check_repeated_passages),
    )


LAYOUT = RecordLayout[Settings](
    header=lambda settings, site: match_header(settings.data.fields[0]),
    public=_list_public_readers,
)
