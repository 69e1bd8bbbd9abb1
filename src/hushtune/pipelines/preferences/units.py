"""Which privacy unit a pair belongs to, and a hash of each unit that splits the data."""

from collections.abc import Sequence

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.base.files import Json, hash_json
from hushtune.privacy.units import number_units


def number_record_units(pairs: Sequence[Json]) -> Integers:
    """Return the number of each pair's privacy unit: its user, or else its record.

    A pair that names neither is a record by itself.
    """
    return number_units(pair.get("user") or pair.get("record") or None for pair in pairs)


def hash_units(pairs: Sequence[Json], purpose: str) -> Floats:
    """Return a pseudo-random number from 0 to 1 for each pair, which is the same throughout a privacy unit.

    No other unit can change it. Each `purpose` gives an independent split.
    """
    return np.array([int(hash_json([purpose, _identify_unit(pair)])[:12], 16) / 16**12 for pair in pairs])


def _identify_unit(pair: Json) -> str | list[str]:
    """Return what stands for the pair's unit in a hash: its user's or record's id, or else its texts.

    The texts are sorted, so as to ignore which reply won. Otherwise the votes on one pair of replies would be
    parted by their side, and what is held out would contradict what was trained on.
    """
    unit = pair.get("user") or pair.get("record", "").partition("/")[0]
    return unit or [pair["prompt"], *sorted([pair["chosen"], pair["rejected"]])]
