"""Converting between a release, whose columns are in the schema's order, and rounds, which sort by name."""

from typing import Any

from hushtune.base.files import Json
from hushtune.pipelines.tables.cells.schema import list_bin_counts, parse_schema
from hushtune.pipelines.tables.marginals.measurements import Measurement, MeasurementSet, renumber_columns

HOLDOUT_PREFIX = "holdout."
"""What the names of the holdout's arrays start with, in the `marginals` release."""


def build_release(measured: list[Measurement], document: Json, **facts: Any) -> MeasurementSet:
    """Bundle the rounds' measurements with their schema, renumbering the columns to the schema's order."""
    columns = parse_schema(document)
    numbers = {name: number for number, name in enumerate(document)}
    sizes = [columns[name].size for name in sorted(document)]
    places = [numbers[name] for name in sorted(document)]
    renumbered = [renumber_columns(measurement, sizes, places) for measurement in measured]
    return MeasurementSet(renumbered, {"schema": document, **facts})


def renumber_by_name(release: MeasurementSet) -> list[Measurement]:
    """Return a release's measurements with the columns numbered in the order of their names, as in rounds."""
    document = release.facts["schema"]
    sizes = list_bin_counts(parse_schema(document))
    places = [sorted(document).index(name) for name in document]
    return [renumber_columns(measurement, sizes, places) for measurement in release.measurements]
