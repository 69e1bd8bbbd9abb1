"""Splitting one file among simulated sites, for studies. Each function gives every row a site's number."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

from hushtune.base.arrays import Floats, Integers


def split_iid(rows: int, sites: int, rng: np.random.Generator) -> Integers:
    """Assign rows to sites at random, in equal numbers."""
    return rng.permutation(rows) % sites


def split_by_label_skew(
    labels: Integers, sites: int, concentration: float, rng: np.random.Generator
) -> Integers:
    """Assign each label's rows to sites by Dirichlet shares. A lower `concentration` skews more."""
    assignment = np.zeros(len(labels), np.int64)
    for label in np.unique(labels):
        shares = rng.dirichlet(np.full(sites, concentration))
        assignment[labels == label] = rng.choice(sites, int((labels == label).sum()), p=shares)
    return _fill_empty_sites(assignment, sites, rng)


def split_by_cluster(features: Floats, sites: int, rng: np.random.Generator) -> Integers:
    """Assign rows to sites by k-means on their features, so that each site holds rows that are alike."""
    start = features[rng.choice(len(features), sites, replace=False)]
    with warnings.catch_warnings(action="ignore"):
        return _fill_empty_sites(
            kmeans2(features, start, iter=20, minit="matrix")[1].astype(np.int64), sites, rng
        )


def _fill_empty_sites(assignment: Integers, sites: int, rng: np.random.Generator) -> Integers:
    """Give each site that has no row one from the largest site."""
    for site in np.setdiff1d(np.arange(sites), assignment):
        assignment[rng.choice(np.flatnonzero(assignment == np.bincount(assignment).argmax()))] = site
    return assignment
