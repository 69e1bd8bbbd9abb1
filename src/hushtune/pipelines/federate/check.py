"""`hushtune check` in a federate workspace: how a site's file is read. The figures are exact."""

from collections import Counter
from pathlib import Path

from hushtune.base.errors import BadInput, Refused
from hushtune.base.files import Json
from hushtune.base.terminal import format_table
from hushtune.engine import budgeted_data
from hushtune.pipelines.federate.records import parse_targets, read_records
from hushtune.pipelines.federate.settings import Member, Settings, list_labels
from hushtune.readers import sources
from hushtune.readers.sources import Source

_MOST_LABELS = 30


def describe_file(source: Source, settings: Settings, root: Path) -> list[str]:
    """Return the lines that `hushtune check` prints of a site's file: its rows, format, lengths and labels.

    Without a budget, it also clears the file for training, or says which budget already holds its texts.
    """
    name = _find_site(source, settings, root)
    site = settings.sites[name]
    formats = Counter[str]()
    records = read_records(source, site, None, lambda _, kind: formats.update([kind]))
    words = sum(len(record["text"].split()) for record in records) / len(records)
    lines = [
        f"{len(records):,} rows of site {name}, to {site['task']}, read as {'; '.join(formats)}.",
        f"A text has {words:,.0f} words on average.",
    ]
    unanswered = sum(not parse_targets(record) for record in records)
    if unanswered:
        lines.append(f"Questions without an answer, which serve only for the assign stage: {unanswered:,}.")
    if not settings.is_private:
        try:
            budgeted_data.clear_for_unprotected_use(source, (record["text"] for record in records))
        except Refused as refusal:
            lines.append(str(refusal))
    if site["task"] == "classify":
        lines += ["", *_tabulate_labels(site, records)]
    return lines


def _tabulate_labels(site: Member, records: list[Json]) -> list[str]:
    """Return a table of the commonest labels, with their rows and whether the site lists them."""
    counts = Counter(parse_targets(record)[0] for record in records)
    listed = list_labels(site)
    rows = [
        (label[:60], f"{count:,}", "not listed" if listed and label not in listed else "")
        for label, count in counts.most_common(_MOST_LABELS)
    ]
    return format_table([(f"label, of {len(counts):,}", "rows", ""), *rows])


def _find_site(source: Source, settings: Settings, root: Path) -> str:
    """Return the name of the site whose training or test file this is, or raise `BadInput`."""
    for name, site in settings.sites.items():
        files = [settings.join_to_private(file) for file in (site["file"], site.get("test")) if file]
        if public_test := site.get("public_test"):
            files.append(public_test)
        if any(sources.sources_overlap(source, sources.resolve_source(file, root)) for file in files):
            return name
    if not sources.source_exists(source):
        raise BadInput(f"{source} cannot be read: no such file or directory.")
    raise BadInput(f"{source} is no site's file, so its task is unknown. Add it to federation.sites first.")
