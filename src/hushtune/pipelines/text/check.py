"""`hushtune check` in a text workspace: how a file meets the labels. The figures are exact."""

from collections import Counter
from pathlib import Path
from statistics import median_low

from hushtune.base.files import Json
from hushtune.base.terminal import format_table
from hushtune.pipelines.text.records import join_fields, read_texts
from hushtune.pipelines.text.settings import Settings
from hushtune.readers.sources import Source

_MOST_UNLISTED = 20


def describe_file(source: Source, settings: Settings, root: Path) -> list[str]:
    """Return the lines that `hushtune check` prints of a file: its texts, users, format and labels."""
    formats = Counter[str]()
    records = read_texts(source, settings.data, settings.user_column, lambda _, kind: formats.update([kind]))
    users = f", of {len({record['user'] for record in records}):,} users" if settings.user_column else ""
    words = median_low(len(join_fields(record, settings.data.fields).split()) for record in records)
    lines = [f"{len(records):,} texts{users}, read as {'; '.join(formats)}. The median has {words:,} words."]
    if settings.data.labels:
        lines += ["", *_tabulate_labels(settings, records)]
    return lines


def _tabulate_labels(settings: Settings, records: list[Json]) -> list[str]:
    """Return a table of how many texts have each listed label, and each of the commonest unlisted ones."""
    counts = Counter(record["label"] for record in records)
    unlisted = [name for name, _ in counts.most_common() if name not in settings.labels]
    rows = [(name, f"{counts[name]:,}", "") for name in settings.labels]
    for name in unlisted[:_MOST_UNLISTED]:
        rows.append((repr(name[:60]), f"{counts[name]:,}", "not in data.labels"))
    lines = format_table([("label", "texts", ""), *rows])
    if len(unlisted) > _MOST_UNLISTED:
        lines.append(f"and {len(unlisted) - _MOST_UNLISTED:,} more labels")
    return lines
