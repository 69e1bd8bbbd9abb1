"""Each label's noisy sum of embeddings, and the centroid that it points to. It is all post-processing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.base.formats import array_to_json, json_to_array
from hushtune.pipelines.text.points import Points
from hushtune.privacy.rows import sum_by_group

# A centroid's variance about its public guess, as a share of that of the public texts.
_PRIOR_VARIANCE_SHARE = 0.25
# The share of that variance which is spread evenly, so that enough texts can move it in any direction.
_ISOTROPIC_SHARE = 0.3


@dataclass(frozen=True)
class NoisySums:
    """All that the centroids recipe releases."""

    sums: Floats
    """Of the embeddings, shaped (label, dimension)."""
    counts: Floats
    """Of each label's texts, where all of a user's texts weigh about 1 together."""
    sigma: float
    """The standard deviation of the noise in each cell of `sums`."""
    count_sigma: float
    """The same for `counts`."""
    facts: Json
    """The sites' number and traffic, if there are sites."""

    def to_arrays(self) -> Arrays:
        """Return the arrays under which the release is stored."""
        about = json_to_array([self.sigma, self.count_sigma, self.facts])
        return {"sums": self.sums, "counts": self.counts, "about": about}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Rebuild the release from its stored arrays."""
        return cls(arrays["sums"], arrays["counts"], *array_to_json(arrays["about"]))


def estimate_centroids(noisy: NoisySums, topics: Floats, public: Points) -> Floats:
    """Estimate each label's mean private embedding from its noisy sum, shaped (label, dimension).

    The estimate is the posterior mean under a Gaussian prior, which the embeddings of the labels' `topics`
    and of `public` texts give. Noise is the same in every direction, and texts vary in few. So the estimate
    follows the noisy sum along the public texts' principal axes, and stays near the public guess elsewhere,
    or where a label is small.
    """
    prior_means = _guess_centroids(topics, public)
    variances, axes = np.linalg.eigh(np.cov(np.vstack([public.embeddings, topics]).T))
    prior_variances = _PRIOR_VARIANCE_SHARE * (
        (1 - _ISOTROPIC_SHARE) * variances + _ISOTROPIC_SHARE * variances.mean()
    )
    counts = np.maximum(noisy.counts, 0)[:, None]
    gain = prior_variances * counts / (prior_variances * counts**2 + noisy.sigma**2)
    return prior_means + ((noisy.sums - counts * prior_means) @ axes * gain) @ axes.T


def _guess_centroids(topics: Floats, public: Points) -> Floats:
    """Guess each label's centroid without private data, halfway between its topic and its public texts' mean.

    The topic counts as one of those texts, in case there are none.
    """
    counts = np.bincount(public.labels, minlength=len(topics))[:, None]
    means = (sum_by_group(public.labels, public.embeddings, len(topics)) + topics) / (counts + 1)
    return (means + topics * np.linalg.norm(means, axis=1, keepdims=True)) / 2
