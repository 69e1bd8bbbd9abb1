"""`hushtune check` in a federate workspace: how a site's file is read."""

from collections import Counter
from pathlib import Path

from hushtune.base.errors import BadInput, Refused
from hushtune.base.terminal import format_table
from hushtune.engine import budgeted_data
from hushtune.pipelines.federate.records import parse_targets, read_records
from hushtune.pipelines.federate.settings import Settings, labels_of
from hushtune.readers import sources
from hushtune.readers.sources import Source

_MOST_LABELS = 30


def lines(source: Source, settings: Settings, root: Path) -> list[str]:
    kinds = Counter[str]()
    site = settings.sites[name := _site_of(source, settings, root)]
    records = read_records(source, site, None, lambda _, kind: kinds.update([kind]))
    words = sum(len(record["text"].split()) for record in records) / len(records)
    found = [
        f"{len(records):,} rows of site {name}, to {site['task']}, read as {'; '.join(kinds)}.",
        f"A text has {words:,.0f} words on average.",
    ]
    if empty := sum(not parse_targets(record) for record in records):
        found.append(f"Questions without an answer, which serve only for the warm-up: {empty:,}.")
    try:
        if not settings.is_private:
            budgeted_data.clear_for_unprotected_use(source, (record["text"] for record in records))
    except Refused as refusal:
        found.append(str(refusal))
    if site["task"] == "classify":
        counts, listed = Counter(parse_targets(record)[0] for record in records), labels_of(site)
        rows = [
            (label[:60], f"{count:,}", "not listed" if listed and label not in listed else "")
            for label, count in counts.most_common(_MOST_LABELS)
        ]
        found += ["", *format_table([(f"label, of {len(counts):,}", "rows", ""), *rows])]
    return found


def _site_of(source: Source, settings: Settings, root: Path) -> str:
    for name, site in settings.sites.items():
        own = (settings.join_to_private(file) for file in (site["file"], site.get("test")) if file)
        files = (sources.resolve_source(f, root) for f in (*own, site.get("public_test")) if f)
        if any(sources.sources_overlap(source, file) for file in files):
            return name
    if not sources.source_exists(source):
        raise BadInput(f"{source} cannot be read: no such file or directory.")
    raise BadInput(f"{source} is no site's file, so its task is unknown. Add it to federation.sites first.")
