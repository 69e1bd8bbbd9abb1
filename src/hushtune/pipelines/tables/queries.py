"""What the coordinator asks of a site, as the arrays of a message."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.formats import json_array, json_in
from hushtune.privacy.mechanisms.marginals import Clique


@dataclass(frozen=True)
class Picking:
    """All that a site needs to pick marginals. It is made from released values alone."""

    potentials: dict[Clique, Floats]
    one_ways: list[Floats]
    """Each column's law over all sites, for the correction. Empty for none."""
    sigma: float
    """The noise that a pick would be measured with, for each site that is counted."""
    rows: float
    """At a typical site."""
    megabytes: float

    def to_arrays(self) -> Arrays:
        tables = [*self.potentials.values(), *self.one_ways]
        about = json_array([list(self.potentials), self.sigma, self.rows, self.megabytes])
        return {"about": about, **{str(n): table.astype(np.float32) for n, table in enumerate(tables)}}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Picking":
        cliques, *numbers = json_in(arrays["about"])
        tables = [arrays[str(number)].astype(np.float64) for number in range(len(arrays) - 1)]
        return cls(dict(zip(map(tuple, cliques), tables, strict=False)), tables[len(cliques) :], *numbers)


def naming(cliques: Sequence[Clique]) -> Arrays:
    return {"cliques": json_array(cliques)}


def named_in(arrays: Arrays) -> list[Clique]:
    return list(map(tuple, json_in(arrays["cliques"])))
