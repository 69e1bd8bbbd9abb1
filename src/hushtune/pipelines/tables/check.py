"""`hushtune check` in a tables workspace: how a file meets the schema. The figures are exact."""

from collections import Counter
from pathlib import Path

from hushtune.base.terminal import table
from hushtune.pipelines.tables import kinds, misfits
from hushtune.pipelines.tables.inputs import id_columns
from hushtune.pipelines.tables.reading import USER, cells_of, names_in, read_table
from hushtune.pipelines.tables.schema import Column, schema_from
from hushtune.pipelines.tables.settings import Settings
from hushtune.readers.sources import Source


def lines(source: Source, settings: Settings, root: Path) -> list[str]:
    formats = Counter[str]()
    schema = None if settings.data.schema is None else schema_from(settings.data.schema)
    names = None if schema is None else list(schema)
    rows = read_table(
        source,
        names,
        settings.user_column,
        id_columns(settings),
        lambda _, kind: formats.update([kind]),
        notes_types=schema is None,
    )
    users = f", of {len({row[USER] for row in rows}):,} users" if settings.user_column else ""
    head = [f"{len(rows):,} rows{users}, read as {'; '.join(formats)}.", ""]
    texts = {name: [row[name] for row in rows] for name in names_in(rows)}
    if schema is None:
        locale = settings.estimate.locale
        listed = [
            (
                name,
                kinds.draft_from(kinds.tally(cells_of(rows, name), locale), 0, locale)["type"],
                f"{cells.count(''):,}",
                f"{len(set(cells) - {''}):,}",
            )
            for name, cells in texts.items()
        ]
        note = (
            "These names will be published. With data.schema null, types and values are estimated with noise."
        )
        doubts = {name: misfits.doubt_without_schema(cells_of(rows, name), locale, 0) for name in texts}
        return [
            *head,
            *table([("column", "looks like", "empty", "distinct"), *listed]),
            *_refusals(doubts),
            "",
            note,
        ]
    fits = {name: misfits.fit_of(texts[name], column) for name, column in schema.items()}
    met = [(name, column.type, *_cells(fits[name], column)) for name, column in schema.items()]
    faults = {name: misfits.fault_in(texts[name], column, fits[name]) for name, column in schema.items()}
    return [
        *head,
        *table([("column", "type", "empty", "beyond bounds", "unknown", "such as", "counted as"), *met]),
        *_refusals(faults),
    ]


def _refusals(faults: dict[str, str | None]) -> list[str]:
    return [f"A charge would be refused: column {name!r} {fault}." for name, fault in faults.items() if fault]


def _cells(fit: misfits.Fit, column: Column) -> tuple[str, ...]:
    fallback = "missing" if column.missing else "a bin at random"
    fates = dict.fromkeys([fallback] * bool(fit.empty) + [column.other or fallback] * bool(fit.unknown))
    examples = ", ".join(repr(text[:20]) for text, _ in fit.unknown.most_common(2))
    return f"{fit.empty:,}", f"{fit.beyond:,}", f"{fit.unknown.total():,}", examples, "; ".join(fates)
