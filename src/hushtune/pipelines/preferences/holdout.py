"""`data.holdout`: private units that are kept out of training, and the rewards' noisy agreement with them."""

from collections.abc import Sequence

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.pipelines.preferences.agreement import (
    estimate_win_rate,
    measure_reply_lengths,
    tabulate_agreement,
)
from hushtune.pipelines.preferences.units import hash_units
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.mechanisms.sums import noisy_wins

HOLDOUT_FIGURES = ("agreement", "longer_wins", "equal_length_agreement")
_PREFIX = "held."


def split_off_holdout(arrays: Arrays, pairs: Sequence[Json], share: float | None) -> Arrays:
    """Move the rows of about `share` of the units to arrays of their own, where training does not look.

    A unit's own hash decides where it goes, so no unit moves another.
    """
    if share is None:
        return arrays
    is_held = hash_units(pairs, "holdout") < share
    with_lengths = arrays | {"lengths": measure_reply_lengths(pairs)}
    training = {name: rows[~is_held] for name, rows in arrays.items()}
    return training | {f"{_PREFIX}{name}": rows[is_held] for name, rows in with_lengths.items()}


def get_holdout(arrays: Arrays) -> Arrays:
    """Return the arrays that `split_off_holdout` set aside, under their plain names.

    The result is empty without `data.holdout`. With it the names are there even if no unit was held out, so
    that testing the result reveals nothing.
    """
    return {name.removeprefix(_PREFIX): rows for name, rows in arrays.items() if name.startswith(_PREFIX)}


def measure_holdout(margins: Floats, shares: Floats, held: Arrays, mechanism: Gaussian) -> Floats:
    """Return the noisy value and the standard error of each of `HOLDOUT_FIGURES`, a row each.

    It takes one noisy sum, to which a unit adds its mean point in each figure. The sensitivity is root 3.
    """
    points = tabulate_agreement(margins, shares, held["lengths"])
    totals, sigma = noisy_wins(points, held["units"], mechanism)
    return np.array([estimate_win_rate(won_and_lost, sigma) for won_and_lost in totals])
