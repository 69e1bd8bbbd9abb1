"""The values that an older tables workspace has paid for."""

import copy
from collections.abc import Iterator

from hushtune.base.files import Json
from hushtune.base.settings import Unquoted, parse_yaml
from hushtune.engine.paid_values import History, PaidValue, find_paid_colluders
from hushtune.pipelines.tables.cells.schema import dump_schema, parse_schema
from hushtune.pipelines.tables.inputs import read_schema_and_rules
from hushtune.pipelines.tables.settings import Settings

_LOST_SPELLINGS = (
    "data.schema has values such as 02116 or 3.10 without quotes, which the paid release read as numbers. To "
    "keep them as written in a new release, put them in quotes."
)


def find_paid_values(history: History[Settings]) -> Iterator[PaidValue]:
    """Yield the colluders, and the schema as format 1 read it, where the releases had those."""
    yield from find_paid_colluders(history)
    paid = [settings.get("data.schema") for settings in history.paid_settings]
    if history.settings.data.schema is None or not paid:
        return
    columns, rules = read_schema_and_rules(history.settings, history.root)
    as_written = dump_schema(parse_schema(columns))
    with_numbers = _read_codes_as_numbers(columns, as_written)
    if with_numbers in paid and as_written not in paid:
        yield PaidValue("data.schema", with_numbers | ({"rules": rules} if rules else {}), _LOST_SPELLINGS)


def _read_codes_as_numbers(columns: Json, schema: Json) -> Json:
    """Return the schema with a number for each value that `columns` has without quotes, such as 02116."""
    changed = copy.deepcopy(schema)
    for name, column in columns.items():
        for place, value in enumerate(column.get("values") or []):
            if isinstance(value, Unquoted):
                changed[str(name)]["values"][place] = parse_yaml(value, "")
    return changed
