"""`hushtune check` in a text workspace: how a file meets the labels. The figures are exact."""

from collections import Counter
from pathlib import Path
from statistics import median_low

from hushtune.base.terminal import format_table
from hushtune.pipelines.text.records import joined, read_texts
from hushtune.pipelines.text.settings import Settings
from hushtune.readers.sources import Source

_MOST_UNLISTED = 20


def lines(source: Source, settings: Settings, root: Path) -> list[str]:
    kinds = Counter[str]()
    records = read_texts(source, settings.data, settings.user_column, lambda _, kind: kinds.update([kind]))
    users = f", of {len({record['user'] for record in records}):,} users" if settings.user_column else ""
    words = median_low(len(joined(record, settings.data.fields).split()) for record in records)
    head = [f"{len(records):,} texts{users}, read as {'; '.join(kinds)}. The median has {words:,} words."]
    if not settings.data.labels:
        return head
    counts = Counter(record["label"] for record in records)
    unlisted = [name for name, _ in counts.most_common() if name not in settings.labels]
    rows = [(name, f"{counts[name]:,}", "") for name in settings.labels]
    rows += [
        (repr(name[:60]), f"{counts[name]:,}", "not in data.labels") for name in unlisted[:_MOST_UNLISTED]
    ]
    more = [f"and {len(unlisted) - _MOST_UNLISTED:,} more labels"] * (len(unlisted) > _MOST_UNLISTED)
    return [*head, "", *format_table([("label", "texts", ""), *rows]), *more]
