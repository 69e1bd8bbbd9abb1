"""Which unit a pair belongs to, and lots that are drawn for each unit from its own content."""

from collections.abc import Sequence

import numpy as np

from hushtune.files import Json, digest_of
from hushtune.privacy.gaussian import Floats
from hushtune.privacy.noise import Integers


def unit_numbers(pairs: Sequence[Json]) -> Integers:
    """Numbers each pair's user, or else the pair."""
    numbers: dict[str | int, int] = {}
    units = [numbers.setdefault(pair.get("user", row), len(numbers)) for row, pair in enumerate(pairs)]
    return np.array(units, np.int64)


def lottery(pairs: Sequence[Json], purpose: str) -> Floats:
    """A number from 0 to 1 for each pair, the same throughout a unit. No other unit can change it.

    A record's lot ignores which reply won. Otherwise the votes on one pair of replies would be parted by
    their side, and what is held out would contradict what was trained on.
    """
    names = (
        pair.get("user") or [pair["prompt"], *sorted([pair["chosen"], pair["rejected"]])] for pair in pairs
    )
    return np.array([int(digest_of([purpose, name])[:12], 16) / 16**12 for name in names])
