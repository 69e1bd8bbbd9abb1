"""Reading and checking the public inputs before anything is spent: the schema's file and the test table."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from hushtune.base import extras
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import parse_yaml, validate
from hushtune.pipelines.tables import rules
from hushtune.pipelines.tables.cells.reading import read_table
from hushtune.pipelines.tables.cells.schema import check_column, dump_schema, parse_schema
from hushtune.pipelines.tables.settings import Rows, Settings
from hushtune.readers import sources
from hushtune.readers.cells import find_column, normalize_name

_MOST_BYTES = 2**22


def resolve_schema(settings: Settings, root: Path) -> Settings:
    """Return the settings with the schema's content in place of its path, and with that file's rules.

    A release's key so follows the content alone. Raise `BadInput` if the schema is not valid, lists the ids
    of users or records, or lacks a column that a setting names.
    """
    if (given := settings.data.schema) is None:
        _check_record_column(settings, ())
        return settings
    document, stated = read_schema_and_rules(settings, root)
    settings = _add_rules(settings, stated)
    schema = parse_schema(document, given) if isinstance(given, str) else parse_schema(document)
    if settings.data.user_column in schema and settings.privacy.unit == "user":
        raise BadInput(
            f"data.schema lists {settings.data.user_column!r}, which holds the users. Take it out."
        )
    _check_record_column(settings, schema)
    check_named_columns(settings, schema)
    rules.check_rules(settings.rows.rules or (), settings.rows.given or {}, schema)
    for unknown in rules.list_unknown_values(settings.rows.rules or (), schema):
        raise BadInput(unknown)
    data = settings.data.model_copy(update={"schema": dump_schema(schema)})
    return settings.model_copy(update={"data": data})


def _check_record_column(settings: Settings, listed: Collection[str]) -> None:
    """Raise `BadInput` if a setting would publish the records' ids, in any spelling that the reader takes."""
    column = settings.data.record_column
    if column is None:
        return
    named = [*(("data.schema", name) for name in listed), *_list_named_columns(settings)]
    for key, name in named:
        if normalize_name(name) == normalize_name(column):
            raise BadInput(f"{key} lists {name!r}, which holds the records' ids. Take it out.")


def read_schema_and_rules(settings: Settings, root: Path) -> tuple[Any, list[Any]]:
    """Return the columns that `data.schema` lists, and apart from them its rules, which enter no key."""
    given = settings.data.schema
    document = _read_schema(settings, root, given) if isinstance(given, str) else given
    # A column named rules is a mapping, and no list.
    if isinstance(document, dict) and isinstance(document.get("rules"), list):
        return {name: column for name, column in document.items() if name != "rules"}, document["rules"]
    return document, []


def _add_rules(settings: Settings, stated: list[Any]) -> Settings:
    """Return the settings with the schema file's rules put before those of `rows.rules`."""
    every = [*(validate(Rows, {"rules": stated}).rules or ()), *(settings.rows.rules or ())]
    return settings.model_copy(update={"rows": settings.rows.model_copy(update={"rules": every or None})})


def _read_schema(settings: Settings, root: Path, name: str) -> Any:
    """Read and parse the schema's YAML file. Raise `BadInput` if it is private, under out/ or unreadable."""
    path = root / Path(name).expanduser()
    if any(sources.sources_overlap(path, private) for private in settings.private_sources(root)):
        raise BadInput("data.schema is the private file, or lies among its parts, and a schema is published.")
    if path.resolve().is_relative_to(root / "out"):
        raise BadInput("data.schema lies under out/, which a run rewrites. Copy it elsewhere.")
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise BadInput(f"{name} is over 4 MB, which is too large for a schema.")
        return parse_yaml(path.read_text("utf-8-sig"), name)
    except OSError as error:
        raise BadInput(f"{name} (data.schema) cannot be read: {str(error.strerror).lower()}.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{name} (data.schema) cannot be read: it is not UTF-8 text.") from None


def check_named_columns(settings: Settings, names: Collection[str], are_public: bool = True) -> None:
    """Raise `BadInput` unless the target and the workload's columns are all among `names`."""
    for key, name in _list_named_columns(settings):
        check_column(key, name, names, are_public)


def _list_named_columns(settings: Settings) -> Iterator[tuple[str, str]]:
    """Yield each column that the target or the workload names, after the name of its setting."""
    if settings.data.target is not None:
        yield "data.target", settings.data.target
    for marginal in settings.marginals.workload or ():
        for name in marginal:
            yield "marginals.workload", name


def list_id_columns(settings: Settings) -> list[str]:
    """List the columns that hold the ids of users or of records. They are no part of the table."""
    return [column for column in (settings.data.user_column, settings.data.record_column) if column]


def check_extra(settings: Settings, root: Path) -> None:
    """Raise `BadInput` unless the libraries of `hushtune[tables]` are installed."""
    extras.require("tables", "The tables pipeline")


def check_test_table(settings: Settings, root: Path) -> None:
    """Raise `BadInput` if `data.public_test` is set and cannot be read, or lacks a column that is needed."""
    data = settings.data
    if data.public_test is None:
        return
    # What cannot be compared with the private rows cannot be used.
    rows = read_test_rows(settings, root)
    if data.schema is None and data.target is not None and not find_column(rows[0], data.target):
        raise BadInput(f"data.public_test has no column {data.target!r}, which data.target names.")


def read_test_rows(settings: Settings, root: Path) -> list[Json]:
    """Read `data.public_test` with the same columns as the private rows have."""
    data = settings.data
    return read_table(
        sources.resolve_source(data.public_test, root),
        data.schema and list(data.schema),
        None,
        list_id_columns(settings),
    )
