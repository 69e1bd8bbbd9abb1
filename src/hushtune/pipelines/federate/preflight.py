"""The federate pipeline's checks of the settings and the sites' rows, which run before any training."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path

from hushtune.base.files import Json
from hushtune.engine.checks import (
    NoBudgetCheck,
    RecordsCheck,
    SiteRecordsCheck,
    StageCheck,
)
from hushtune.engine.findings import (
    PreflightFinding,
    PrivateData,
    PublicReaders,
    RecordLayout,
    count_distinct_units,
    find_too_few_units,
)
from hushtune.engine.forecast import Forecast
from hushtune.engine.preflight.similarity import hash_texts, shares_texts
from hushtune.engine.samples import is_as_bundled
from hushtune.pipelines.federate.records import build_header_test, parse_targets, parse_text, read_records
from hushtune.pipelines.federate.settings import NO_DP, Member, Settings, list_labels
from hushtune.privacy.boundary.checks import CONTENT, DUPLICATE_FILES, REPEATED_IDS, UNSTATED, WARNING
from hushtune.readers.sources import Source, resolve_source

Forecaster = Callable[[Settings, int], Forecast]


def _list_public_readers(settings: Settings, root: Path) -> PublicReaders:
    """Return a reader for each public input that must hold no private text, by the key of its setting."""
    readers: PublicReaders = {}
    for name, site in settings.sites.items():
        if file := site.get("public_test"):
            readers[f"federation.sites.{name}.public_test"] = partial(
                read_records, resolve_source(file, root), site
            )
    if probes := settings.data.probes:
        readers["data.probes"] = lambda: [{"text": probe} for probe in probes]
    return readers


def _check_no_dp_is_stated(params: Json) -> Iterator[PreflightFinding]:
    """Yield a finding unless `params.yaml` asks outright for training without differential privacy."""
    if (params.get("privacy") or {}).get("epsilon") != NO_DP:
        yield PreflightFinding(
            UNSTATED,
            "With no differential privacy, the sites' updates and models can give their texts away. Set "
            f"privacy.epsilon to a number, or to {NO_DP} to accept that.",
        )


def _list_local_texts(settings: Settings, root: Path) -> Iterator[tuple[Source, Iterator[str]]]:
    """Yield each private file on this machine with its texts, which are read only on demand."""
    for site in settings.sites.values():
        if site.get("node"):
            continue
        for name in (site["file"], site.get("test")):
            if name:
                source = settings.data.private_source(root, settings.join_to_private(name))
                yield source, _read_texts_lazily(source, site)


def _read_texts_lazily(source: Source, site: Member) -> Iterator[str]:
    """Yield the text of each row of a site's file, which is opened when the first is asked for."""
    for record in read_records(source, site):
        yield record["text"]


def _identify_record(settings: Settings, site: str, row: Json) -> Hashable:
    """Return a value that is equal for those rows of a site's file that count as one record."""
    if settings.is_grouped_by_passage(site):
        return site, parse_text(row, settings.sites[site])
    return object()


def _check_sites(
    forecast: Forecaster, settings: Settings, private: Sequence[PrivateData], columns: set[str]
) -> Iterator[PreflightFinding]:
    """Yield findings if every site is too small, two hold the same texts, or labels are unlisted."""
    largest = max(count_distinct_units(data.records, settings.get_unit_field(data.site)) for data in private)
    yield from find_too_few_units(settings, forecast(settings, largest))
    if settings.privacy.unit == "record":
        # The sample's sites draw on the same templates.
        yield from _check_texts_at_two_sites([data for data in private if not is_as_bundled(data.source)])
    for data in private:
        yield from _check_labels(settings, data)


def _check_labels(settings: Settings, data: PrivateData) -> Iterator[PreflightFinding]:
    """Yield a finding if a site that lists its labels has rows with other ones."""
    labels = list_labels(settings.sites[data.site])
    if not labels:
        return
    unlisted = sum(parse_targets(record)[0] not in labels for record in data.records)
    if not unlisted:
        return
    if unlisted == len(data.records):
        yield PreflightFinding(CONTENT, f"No row of site {data.site} has a listed label.")
    else:
        yield PreflightFinding(
            WARNING,
            f"Site {data.site} has labels that are not listed, and those rows will serve only for the assign "
            "stage.",
        )


def _check_texts_at_two_sites(private: Sequence[PrivateData]) -> Iterator[PreflightFinding]:
    """Yield a finding for the first two sites that hold the same texts.

    With different tasks their rows differ, and each site spends the whole epsilon on the text.
    """
    texts = {data.site: hash_texts({"text": record["text"]} for record in data.records) for data in private}
    for one, other in combinations(texts, 2):
        if shares_texts(texts[one].own, texts[other], one_is_enough=False):
            yield PreflightFinding(
                DUPLICATE_FILES,
                f"Sites {one} and {other} hold the same texts, which would count twice and have half the "
                "protection. Keep each text at one site.",
            )
            return


def _check_repeated_passages(
    settings: Settings, private: Sequence[PrivateData]
) -> Iterator[PreflightFinding]:
    """Yield a finding for each answering site with several questions on a passage, if a row is a unit."""
    if settings.privacy.unit != "record" or settings.privacy.by_passage:
        return
    for data in private:
        texts = [record["text"] for record in data.records]
        if settings.sites[data.site]["task"] == "answer" and len(set(texts)) < len(texts):
            yield PreflightFinding(
                REPEATED_IDS,
                f"Site {data.site} has several questions on one passage. A budget has spent with each "
                "row as a record, and keeps that unit, so it protects such a passage only as a group. "
                "Keep one question on each passage.",
            )


def build_checks(forecast: Forecaster) -> tuple[StageCheck[Settings], ...]:
    """Return the checks of the `ingest` stage, which judge the sites' sizes by a recipe's `forecast`."""
    return (
        RecordsCheck(partial(_check_sites, forecast)),
        SiteRecordsCheck(_check_repeated_passages),
        NoBudgetCheck(_check_no_dp_is_stated),
    )


def _read_groupings(paid_settings: Json) -> dict[str, bool]:
    """Return whether a release took each site's questions on one passage as one record.

    The entry in a site's own budget names no site, and gets the empty name.
    """
    by_passage = bool(paid_settings.get("privacy.by_passage"))
    tasks = {
        key.removeprefix("federation.sites.").removesuffix(".task"): task
        for key, task in paid_settings.items()
        if key.endswith(".task")
    }
    if by_passage and not tasks:
        return {"": True}
    return {site: by_passage and task == "answer" for site, task in tasks.items()}


LAYOUT = RecordLayout[Settings](
    header=lambda settings, site: build_header_test(settings.sites[site]),
    public=_list_public_readers,
    record_of=_identify_record,
    read_groupings=_read_groupings,
    unprotected_texts=_list_local_texts,
)
