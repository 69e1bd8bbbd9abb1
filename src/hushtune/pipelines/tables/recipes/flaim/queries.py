"""What the coordinator asks of a site, as the arrays of a message."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.formats import array_to_json, json_to_array
from hushtune.privacy.mechanisms.marginals import Clique


@dataclass(frozen=True)
class PickRequest:
    """All that a site needs to pick marginals. It is made from released values alone."""

    potentials: dict[Clique, Floats]
    one_ways: list[Floats]
    """Each column's distribution over all sites, from which a site's skew is measured. Empty for none."""
    sigma: float
    """The noise that a pick would be measured with, for each site that is counted."""
    rows: float
    """The noisy number of rows at a typical site."""
    megabytes: float

    def to_arrays(self) -> Arrays:
        """Convert the request to the arrays of a message, in single precision."""
        tables = [*self.potentials.values(), *self.one_ways]
        about = json_to_array([list(self.potentials), self.sigma, self.rows, self.megabytes])
        return {"about": about, **{str(n): table.astype(np.float32) for n, table in enumerate(tables)}}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "PickRequest":
        """Rebuild the request from a message's arrays."""
        cliques, *numbers = array_to_json(arrays["about"])
        tables = [arrays[str(number)].astype(np.float64) for number in range(len(arrays) - 1)]
        return cls(dict(zip(map(tuple, cliques), tables, strict=False)), tables[len(cliques) :], *numbers)


def encode_cliques(cliques: Sequence[Clique]) -> Arrays:
    """Return the arrays of a message that names these marginals."""
    return {"cliques": json_to_array(cliques)}


def decode_cliques(arrays: Arrays) -> list[Clique]:
    """Return the marginals that a message's arrays name."""
    return list(map(tuple, array_to_json(arrays["cliques"])))
