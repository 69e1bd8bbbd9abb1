"""`hushtune check` in a tables workspace: how a file meets the schema. The figures are exact."""

from collections import Counter
from pathlib import Path

from hushtune.base.files import Json
from hushtune.base.terminal import format_table
from hushtune.pipelines.tables.cells import kinds
from hushtune.pipelines.tables.cells.reading import USER, get_column_names, get_typed_cells, read_table
from hushtune.pipelines.tables.cells.schema import Column, Schema, parse_schema
from hushtune.pipelines.tables.checks import schema_violations
from hushtune.pipelines.tables.inputs import list_id_columns
from hushtune.pipelines.tables.settings import Settings
from hushtune.readers.sources import Source


def inspect_file(source: Source, settings: Settings, root: Path) -> list[str]:
    """Return the lines that `hushtune check` prints of a table: its size, and each column's exact counts."""
    formats, user_column = Counter[str](), settings.user_column
    schema = None if settings.data.schema is None else parse_schema(settings.data.schema)
    rows = read_table(
        source,
        None if schema is None else list(schema),
        user_column,
        list_id_columns(settings),
        lambda _, kind: formats.update([kind]),
        notes_types=schema is None,
    )
    users = f", of {len({row[USER] for row in rows}):,} users" if user_column else ""
    head = [f"{len(rows):,} rows{users}, read as {'; '.join(formats)}.", ""]
    if schema is None:
        return head + _describe_columns(rows, settings.estimate.locale)
    return head + _describe_violations(rows, schema)


def _describe_columns(rows: list[Json], locale: str | None) -> list[str]:
    """Return lines on a table with no schema: what each column looks like, and what would be refused."""
    listed, doubts = [], {}
    for name in get_column_names(rows):
        cells, texts = get_typed_cells(rows, name), [row[name] for row in rows]
        kind = kinds.draft_column(kinds.count_kinds(cells, locale), 0, locale)["type"]
        listed.append((name, kind, f"{texts.count(''):,}", f"{len(set(texts) - {''}):,}"))
        doubts[name] = schema_violations.find_ambiguity_without_schema(cells, locale, 0)
    return [
        *format_table([("column", "looks like", "empty", "distinct"), *listed]),
        *_describe_refusals(doubts),
        "",
        "These names will be published. With data.schema null, types and values are estimated with noise.",
    ]


def _describe_violations(rows: list[Json], schema: Schema) -> list[str]:
    """Return lines on a table with a schema: each column's cells outside it, and what would be refused."""
    listed, faults = [], {}
    for name, column in schema.items():
        texts = [row[name] for row in rows]
        violations = schema_violations.count_violations(texts, column)
        listed.append((name, column.type, *_format_violations(violations, column)))
        faults[name] = schema_violations.find_column_fault(texts, column, violations)
    return [
        *format_table(
            [("column", "type", "empty", "beyond bounds", "unknown", "such as", "counted as"), *listed]
        ),
        *_describe_refusals(faults),
    ]


def _describe_refusals(faults: dict[str, str | None]) -> list[str]:
    """Return a line for each column that has a fault for which a charge would be refused."""
    return [f"A charge would be refused: column {name!r} {fault}." for name, fault in faults.items() if fault]


def _format_violations(violations: schema_violations.Violations, column: Column) -> tuple[str, ...]:
    """Format a column's counts of empty, out-of-bounds and unknown cells, examples, and their fate."""
    fallback = "missing" if column.missing else "a bin at random"
    fates = []
    if violations.empty:
        fates.append(fallback)
    if violations.unknown:
        fates.append(column.other or fallback)
    counts = (violations.empty, violations.beyond, violations.unknown.total())
    examples = ", ".join(repr(text[:20]) for text, _ in violations.unknown.most_common(2))
    return *(f"{count:,}" for count in counts), examples, "; ".join(dict.fromkeys(fates))
