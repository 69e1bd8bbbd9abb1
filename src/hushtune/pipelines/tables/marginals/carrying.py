"""Carrying earlier measurements over to a wider schema. A row stays in the bin in which it was counted."""

from dataclasses import replace

import numpy as np

from hushtune.base.arrays import Integers
from hushtune.pipelines.tables.cells.schema import Column, Schema, list_bin_counts
from hushtune.pipelines.tables.marginals.measurements import Measurement


def carry_over(measurements: list[Measurement], narrow: Schema, wide: Schema) -> list[Measurement]:
    """Move measurements into the bins of a wider schema. New bins hold no rows, and merged bins add up."""
    places = [_place_bins(narrow[name], wide[name]) for name in narrow]
    sizes, carried = list_bin_counts(wide), []
    for measurement in measurements:
        clique = measurement.clique
        table = np.zeros([sizes[column] for column in clique])
        counts = measurement.counts.reshape([len(places[column]) for column in clique])
        np.add.at(table, np.ix_(*(places[column] for column in clique)), counts)
        carried.append(replace(measurement, counts=table.ravel()))
    return carried


def _place_bins(narrow: Column, wide: Column) -> Integers:
    """Return the number that each bin of the column `narrow` has in the column `wide`."""
    if narrow.type == "category":
        # New values are listed after the earlier ones.
        places = list(range(len(narrow.values)))
        if narrow.other:
            places.append(len(wide.values))
    else:
        places = np.searchsorted(wide.cuts[1:-1], narrow.cuts[:-1], side="right").tolist()
    if narrow.missing:
        places.append(wide.value_bins)
    return np.array(places, np.int64)
