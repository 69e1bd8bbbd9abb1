"""The coordinator's checks of what sites send back in a round, for either recipe."""

import numpy as np

from hushtune.base.arrays import Arrays
from hushtune.base.errors import HushtuneError
from hushtune.base.files import Json
from hushtune.sites.trainers import Replies

Shapes = dict[str, tuple[int, ...]]

WRONG_SHAPE = "a wrong shape"


def find_array_fault(arrays: Arrays, shapes: Shapes, largest: float) -> str | None:
    """Return what is wrong with a site's arrays, or None if all are float32 of `shapes`, below `largest`."""
    if arrays.keys() != shapes.keys():
        return WRONG_SHAPE
    if any(array.shape != shapes[name] or array.dtype != np.float32 for name, array in arrays.items()):
        return WRONG_SHAPE
    if not all((np.abs(array) < largest).all() for array in arrays.values()):
        return "NaN, or huge numbers"
    return None


def summarize_round(replies: Replies, rejected: dict[str, str]) -> Json:
    """Return a round's traffic, and why each site that failed or was `rejected` was left out of it."""
    return {
        # A fault's own text names paths of the site's machine.
        "left_out": dict.fromkeys(sorted(replies.faults), "no answer") | rejected,
        "bytes_to_sites": replies.bytes_to_sites,
        "bytes_from_sites": replies.bytes_from_sites,
    }


def build_missing_sites_error(faults: Json) -> HushtuneError:
    """Return the error that stops a run which needs these sites, given each one's fault."""
    site = min(faults)
    return HushtuneError(
        f"The run cannot go on without {', '.join(sorted(faults))}. Site {site}: {faults[site].rstrip('.')}. "
        "Run again to resume from this round, at no new charge."
    )
