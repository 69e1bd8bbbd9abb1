"""How the `centroids` recipe uses private texts: in one noisy sum. `__init__.py` has the claim."""

import math

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.errors import HushtuneError
from hushtune.base.files import Json
from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.text.points import Points
from hushtune.pipelines.text.private import SiteWorker
from hushtune.pipelines.text.recipes.centroids.estimate import NoisySums
from hushtune.pipelines.text.settings import Settings
from hushtune.privacy.accounting import calibrate_events
from hushtune.privacy.events import AllowanceEvent, GaussianEvent
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.clipping import BoundedSum, clipped_sums
from hushtune.privacy.mechanisms.sums import noisy_total

# Of a text's unit length, this much goes to its count. That costs its embedding 3%.
_COUNT_WEIGHT = 0.25
_EMBEDDING_WEIGHT = math.sqrt(1 - _COUNT_WEIGHT**2)


def calibrate_release_events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """Return the release's one Gaussian event, with the least noise that meets epsilon and delta."""
    privacy = settings.privacy
    events = calibrate_events(
        lambda multiplier: [AllowanceEvent("votes", multiplier)], privacy.epsilon, privacy.delta
    )
    return {"votes": events}


def compute_label_sums(points: Points, labels: int) -> BoundedSum:
    """Return each label's exact, weighted sum of embeddings and then its weighted count, clipped by unit.

    All that a unit adds is clipped as one vector, so the L2 sensitivity is 1.
    """
    counts = np.full((len(points.labels), 1), _COUNT_WEIGHT)
    rows = np.hstack([_EMBEDDING_WEIGHT * points.embeddings, counts])
    return clipped_sums(rows, points.labels, points.units, labels, l2_clip_norm=1.0)


def release_label_sums(points: Points, labels: int, allowance: Allowance) -> NoisySums:
    """Add Gaussian noise to the labels' sums and counts, spending the whole allowance."""
    noisy, sigma = noisy_total(compute_label_sums(points, labels), allowance, 1)
    return split_sums_and_counts(noisy, sigma, facts={})


def release_centrally(job: ReleaseJob[Settings]) -> Arrays:
    """Run the release on the texts that `embed` left in this vault, and return the arrays to store."""
    points = Points(**job.inputs["embed"])
    return release_label_sums(points, len(job.settings.labels), Allowance.of(job.noise["votes"])).to_arrays()


def release_across_sites(job: ReleaseJob[Settings]) -> Arrays:
    """Run the release as one secure sum over all the sites, and return the arrays to store."""
    allowance = Allowance.of(job.noise["votes"])
    federation = job.sites.begin(job.records, allowance, job.settings.federation.colluders)
    names = federation.roll_call(federation.names, essential=True)
    summed = federation.secure_sum("centroids", names, 1, {}, essential=True)
    if summed is None:
        raise HushtuneError("The sites' stored parts are not of one sum, and they cannot be drawn again.")
    facts = {"sites": len(names), **federation.end_round()}
    noisy = summed.total.reshape(len(job.settings.labels), -1)
    return split_sums_and_counts(noisy, summed.sigma, facts).to_arrays()


class LabelSumWorker(SiteWorker):
    """The recipe's part at a site."""

    def total(self, query: Arrays) -> BoundedSum:
        """Return the clipped label sums of this site's texts. `sites.site` adds noise before they leave."""
        return compute_label_sums(self.points, len(self.settings.labels))


def split_sums_and_counts(noisy: Floats, sigma: float, facts: Json) -> NoisySums:
    """Split the noisy rows into sums of embeddings and counts, and undo the weight of each."""
    return NoisySums(
        sums=noisy[:, :-1] / _EMBEDDING_WEIGHT,
        counts=noisy[:, -1] / _COUNT_WEIGHT,
        sigma=sigma / _EMBEDDING_WEIGHT,
        count_sigma=sigma / _COUNT_WEIGHT,
        facts=facts,
    )
