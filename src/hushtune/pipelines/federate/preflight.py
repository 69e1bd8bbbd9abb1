"""What the preflight asks of a federation."""

from collections.abc import Hashable, Iterator, Sequence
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
from hushtune.engine.preflight.similarity import hash_texts, shares_texts
from hushtune.engine.samples import is_as_bundled
from hushtune.pipelines.federate.forecast import forecast
from hushtune.pipelines.federate.records import header_of, parse_targets, read_records, text_in
from hushtune.pipelines.federate.settings import NO_DP, Member, Settings, labels_of
from hushtune.privacy.boundary.checks import CONTENT, DUPLICATE_FILES, REPEATED_IDS, UNSTATED, WARNING
from hushtune.readers.sources import Source, resolve_source


def _public(settings: Settings, root: Path) -> PublicReaders:
    readers: PublicReaders = {
        f"federation.sites.{name}.public_test": partial(read_records, resolve_source(file, root), site)
        for name, site in settings.sites.items()
        if (file := site.get("public_test"))
    }
    if probes := settings.data.probes:
        readers["data.probes"] = lambda: [{"text": probe} for probe in probes]
    return readers


def _unless_asked_for(params: Json) -> Iterator[PreflightFinding]:
    if (params.get("privacy") or {}).get("epsilon") != NO_DP:
        yield PreflightFinding(
            UNSTATED,
            "With no differential privacy, the sites' updates and models can give their texts away. Set "
            f"privacy.epsilon to a number, or to {NO_DP} to accept that.",
        )


def _texts_by_file(settings: Settings, root: Path) -> Iterator[tuple[Source, Iterator[str]]]:
    def texts_in_file(source: Source, site: Member) -> Iterator[str]:
        yield from (record["text"] for record in read_records(source, site))

    for site in settings.sites.values():
        for name in () if site.get("node") else filter(None, (site["file"], site.get("test"))):
            source = settings.data.private_source(root, settings.join_to_private(name))
            yield source, texts_in_file(source, site)


def _record_of(settings: Settings, site: str, row: Json) -> Hashable:
    return (site, text_in(row, settings.sites[site])) if settings.groups_passages(site) else object()


def _in_records(
    settings: Settings, private: Sequence[PrivateData], columns: set[str]
) -> Iterator[PreflightFinding]:
    units = (
        count_distinct_units(each.records, "text" if settings.groups_passages(each.site) else "user")
        for each in private
    )
    yield from find_too_few_units(settings, forecast(settings, max(units)))
    if settings.privacy.unit == "record":
        # The sample's sites draw on the same templates.
        yield from _texts_at_two_sites([each for each in private if not is_as_bundled(each.source)])
    for data in private:
        labels = labels_of(settings.sites[data.site])
        unlisted = [parse_targets(record)[0] not in labels for record in data.records] if labels else []
        if unlisted and all(unlisted):
            yield PreflightFinding(CONTENT, f"No row of site {data.site} has a listed label.")
        elif any(unlisted):
            text = f"Site {data.site} has labels that are not listed, and those rows will serve only for"
            yield PreflightFinding(WARNING, f"{text} the warm-up.")


def _texts_at_two_sites(private: Sequence[PrivateData]) -> Iterator[PreflightFinding]:
    """With different tasks their rows differ, and each site spends the whole epsilon on the text."""
    texts = {h.site: hash_texts({"text": record["text"]} for record in h.records) for h in private}
    for one, other in combinations(texts, 2):
        if shares_texts(texts[one].own, texts[other], one_is_enough=False):
            yield PreflightFinding(
                DUPLICATE_FILES,
                f"Sites {one} and {other} hold the same texts, which would count twice and have half the "
                "protection. Keep each text at one site.",
            )
            return


def _repeated_passages(settings: Settings, private: Sequence[PrivateData]) -> Iterator[PreflightFinding]:
    for data in private if settings.privacy.unit == "record" and not settings.privacy.by_passage else ():
        texts = [record["text"] for record in data.records]
        if settings.sites[data.site]["task"] == "answer" and len(set(texts)) < len(texts):
            yield PreflightFinding(
                REPEATED_IDS,
                f"Site {data.site} has several questions on one passage. A budget has spent with each "
                "row as a record, and keeps that unit, so it protects such a passage only as a group. "
                "Keep one question on each passage.",
            )


CHECKS: tuple[StageCheck[Settings], ...] = (
    RecordsCheck(_in_records),
    SiteRecordsCheck(_repeated_passages),
    NoBudgetCheck(_unless_asked_for),
)
"""For the ingest stage."""

LAYOUT = RecordLayout[Settings](
    header=lambda settings, site: header_of(settings.sites[site]),
    public=_public,
    record_of=_record_of,
    unprotected_texts=_texts_by_file,
)
