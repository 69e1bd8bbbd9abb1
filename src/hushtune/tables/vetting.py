"""What the operator is told of the private table before a charge. It is not private."""

import warnings

from hushtune.errors import BadInput
from hushtune.files import Json
from hushtune.tables.coding import UNFIT, bins_of
from hushtune.tables.reading import names_in
from hushtune.tables.schema import schema_from
from hushtune.tables.settings import Settings
from hushtune.tables.values import is_marker


def vet(settings: Settings, rows: list[Json], warn: bool) -> None:
    if settings.data.schema is not None:
        _refuse_foreign_columns(settings, rows)
    elif warn and settings.data.target is None:
        names = ", ".join(map(repr, names_in(rows)))
        warnings.warn(
            f"These are taken for the columns' names, and will be published: {names}.", stacklevel=2
        )


def _refuse_foreign_columns(settings: Settings, rows: list[Json]) -> None:
    """One that is coded in another way than the schema says would come out as noise."""
    for name, column in schema_from(settings.data.schema).items():
        texts = list({row[name] for row in rows})
        if not (column.missing and all(map(is_marker, texts))) and (bins_of(texts, column) == UNFIT).all():
            raise BadInput(
                f"In the private table, no value of column {name!r} fits data.schema. To see its values: "
                "hushtune check FILE. This refusal is not private."
            )
