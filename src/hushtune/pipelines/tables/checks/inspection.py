"""`hushtune check` in a tables workspace: how a file meets the schema. The figures are exact."""

from collections import Counter
from pathlib import Path

from hushtune.base.terminal import format_table
from hushtune.pipelines.tables.cells import kinds
from hushtune.pipelines.tables.cells.reading import USER, get_column_names, get_typed_cells, read_table
from hushtune.pipelines.tables.cells.schema import Column, parse_schema
from hushtune.pipelines.tables.checks import schema_violations
from hushtune.pipelines.tables.inputs import list_id_columns
from hushtune.pipelines.tables.settings import Settings
from hushtune.readers.sources import Source


def inspect_file(source: Source, settings: Settings, root: Path) -> list[str]:
    formats = Counter[str]()
    schema = None if settings.data.schema is None else parse_schema(settings.data.schema)
    names = None if schema is None else list(schema)
    rows = read_table(
        source,
        names,
        settings.user_column,
        list_id_columns(settings),
        lambda _, kind: formats.update([kind]),
        notes_types=schema is None,
    )
    users = f", of {len({row[USER] for row in rows}):,} users" if settings.user_column else ""
    head = [f"{len(rows):,} rows{users}, read as {'; '.join(formats)}.", ""]
    texts = {name: [row[name] for row in rows] for name in get_column_names(rows)}
    if schema is None:
        locale = settings.estimate.locale
        listed = [
            (
                name,
                kinds.draft_column(kinds.count_kinds(get_typed_cells(rows, name), locale), 0, locale)["type"],
                f"{cells.count(''):,}",
                f"{len(set(cells) - {''}):,}",
            )
            for name, cells in texts.items()
        ]
        note = (
            "These names will be published. With data.schema null, types and values are estimated with noise."
        )
        doubts = {
            name: schema_violations.find_ambiguity_without_schema(get_typed_cells(rows, name), locale, 0)
            for name in texts
        }
        return [
            *head,
            *format_table([("column", "looks like", "empty", "distinct"), *listed]),
            *_describe_refusals(doubts),
            "",
            note,
        ]
    fits = {name: schema_violations.count_violations(texts[name], column) for name, column in schema.items()}
    met = [(name, column.type, *_format_violations(fits[name], column)) for name, column in schema.items()]
    faults = {
        name: schema_violations.find_column_fault(texts[name], column, fits[name])
        for name, column in schema.items()
    }
    return [
        *head,
        *format_table(
            [("column", "type", "empty", "beyond bounds", "unknown", "such as", "counted as"), *met]
        ),
        *_describe_refusals(faults),
    ]


def _describe_refusals(faults: dict[str, str | None]) -> list[str]:
    return [f"A charge would be refused: column {name!r} {fault}." for name, fault in faults.items() if fault]


def _format_violations(fit: schema_violations.Violations, column: Column) -> tuple[str, ...]:
    fallback = "missing" if column.missing else "a bin at random"
    fates = dict.fromkeys([fallback] * bool(fit.empty) + [column.other or fallback] * bool(fit.unknown))
    examples = ", ".join(repr(text[:20]) for text, _ in fit.unknown.most_common(2))
    return f"{fit.empty:,}", f"{fit.beyond:,}", f"{fit.unknown.total():,}", examples, "; ".join(fates)
