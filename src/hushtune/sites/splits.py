"""One file dealt out to made-up sites, for studies. Each function gives every row a site's number."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

from hushtune.base.arrays import Floats, Integers


def split_iid(rows: int, sites: int, rng: np.random.Generator) -> Integers:
    return rng.permutation(rows) % sites


def split_by_label_skew(
    labels: Integers, sites: int, concentration: float, rng: np.random.Generator
) -> Integers:
    """Each label's rows are dealt by shares from a Dirichlet law. A lower `concentration` skews more."""
    dealt = np.zeros(len(labels), np.int64)
    for label in np.unique(labels):
        shares = rng.dirichlet(np.full(sites, concentration))
        dealt[labels == label] = rng.choice(sites, int((labels == label).sum()), p=shares)
    return _fill_empty_sites(dealt, sites, rng)


def split_by_cluster(features: Floats, sites: int, rng: np.random.Generator) -> Integers:
    """By k-means, so that each site holds rows that are alike."""
    start = features[rng.choice(len(features), sites, replace=False)]
    with warnings.catch_warnings(action="ignore"):
        return _fill_empty_sites(
            kmeans2(features, start, iter=20, minit="matrix")[1].astype(np.int64), sites, rng
        )


def _fill_empty_sites(dealt: Integers, sites: int, rng: np.random.Generator) -> Integers:
    for site in np.setdiff1d(np.arange(sites), dealt):
        dealt[rng.choice(np.flatnonzero(dealt == np.bincount(dealt).argmax()))] = site
    return dealt
