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
_DOUBT = 0.25
# The share of that variance which is spread evenly, so that enough texts can move it in any direction.
_EVEN = 0.3


@dataclass(frozen=True)
class NoisySums:
    """All that the centroids recipe releases."""

    sums: Floats
    """Shaped (label, dimension)."""
    counts: Floats
    sigma: float
    """Of each cell of `sums`."""
    count_sigma: float
    facts: Json

    def to_arrays(self) -> Arrays:
        about = json_to_array([self.sigma, self.count_sigma, self.facts])
        return {"sums": self.sums, "counts": self.counts, "about": about}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["sums"], arrays["counts"], *array_to_json(arrays["about"]))


def estimate_centroids(noisy: NoisySums, topics: Floats, public: Points) -> Floats:
    """The posterior mean under a Gaussian prior, which the embeddings of the topics and of public texts give.

    Noise is the same in every direction, and texts vary in few. So the estimate follows the noisy sum along
    the public texts' principal axes, and stays near the public guess elsewhere, or where a label is small.
    """
    guess, rows = _guess(topics, public), np.vstack([public.embeddings, topics])
    variances, axes = np.linalg.eigh(np.cov(rows.T))
    prior = _DOUBT * ((1 - _EVEN) * variances + _EVEN * variances.mean())
    counts = np.maximum(noisy.counts, 0)[:, None]
    gain = prior * counts / (prior * counts**2 + noisy.sigma**2)
    return guess + ((noisy.sums - counts * guess) @ axes * gain) @ axes.T


def _guess(topics: Floats, public: Points) -> Floats:
    """Halfway between a label's topic and its texts' mean. The topic is one of them, in case of none."""
    counts = np.bincount(public.labels, minlength=len(topics))[:, None]
    means = (sum_by_group(public.labels, public.embeddings, len(topics)) + topics) / (counts + 1)
    return (means + topics * np.linalg.norm(means, axis=1, keepdims=True)) / 2
