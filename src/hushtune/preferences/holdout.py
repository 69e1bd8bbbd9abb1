"""`data.holdout`: units that are kept out of training, and the noisy agreement of the rewards with them."""

import math

import numpy as np

from hushtune.data.tables import Arrays
from hushtune.files import Json
from hushtune.preferences.agreement import lengths_of, points_of
from hushtune.preferences.lots import lottery
from hushtune.preferences.tallies import noisy_rate, noisy_tally
from hushtune.privacy.gaussian import Floats, Gaussian

FIGURES = ("agreement", "longer_wins", "equal_length_agreement")
_PREFIX = "held."


def set_apart(arrays: Arrays, pairs: list[Json], share: float | None) -> Arrays:
    """Moves the held-out rows under names of their own, where training does not look."""
    if share is None:
        return arrays
    held = lottery(pairs, "holdout") < share
    apart = {
        f"{_PREFIX}{name}": rows[held] for name, rows in (arrays | {"lengths": lengths_of(pairs)}).items()
    }
    return {name: rows[~held] for name, rows in arrays.items()} | apart


def part_of(arrays: Arrays) -> Arrays:
    """Empty without `data.holdout`. With it the names are there even if no unit was held out."""
    return {name.removeprefix(_PREFIX): rows for name, rows in arrays.items() if name.startswith(_PREFIX)}


def release(margins: Floats, shares: Floats, held: Arrays, mechanism: Gaussian) -> Arrays:
    """A row for each of `FIGURES`: its value and its standard error. `margins` has a column a cluster."""
    tally = noisy_tally(points_of(margins, shares, held["lengths"]), held["units"], mechanism)
    noise_scale = mechanism.event.noise_multiplier * math.sqrt(len(FIGURES))
    return {"holdout": np.array([noisy_rate(row, noise_scale) for row in tally])}
