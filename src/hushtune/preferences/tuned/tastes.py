"""The pca stage: a noisy count of the units and, where they are raters, the directions of their tastes.

A rater's votes are dealt into two halves. What both halves share is taste; the rest is the luck of which
replies the rater was shown, and that would pass for taste in an ordinary second moment.
"""

import math

import numpy as np

from hushtune.data.tables import Arrays
from hushtune.preferences.pca import noisy_symmetric
from hushtune.preferences.settings import Settings
from hushtune.privacy.clipping import sum_by, usable
from hushtune.privacy.gaussian import Floats, Gaussian
from hushtune.privacy.noise import Integers


def count_only(settings: Settings, inputs: dict[str, Arrays], noise: dict[str, Gaussian]) -> Arrays:
    """Sensitivity 1."""
    count = np.array([float(len(np.unique(inputs["embed"]["units"])))])
    return {"noisy_count": noise["unit_count"].add_noise(count, l2_sensitivity=1.0)}


def release(settings: Settings, inputs: dict[str, Arrays], noise: dict[str, Gaussian]) -> Arrays:
    """Keeps the directions that stand out of the noise, and always the first."""
    mechanism = noise["taste_moment"]
    moment = noisy_taste_moment(inputs["embed"]["differences"], inputs["embed"]["units"], mechanism)
    strengths, vectors = np.linalg.eigh(moment)
    # The largest eigenvalue of the noise alone, by Wigner's law, with room for its spread.
    edge = mechanism.event.noise_multiplier * math.sqrt(2 * len(moment)) * (1 + 2 * len(moment) ** (-2 / 3))
    kept = min(max(int((strengths > edge).sum()), 1), settings.pca.dimensions)
    return {**count_only(settings, inputs, noise), "basis": vectors[:, ::-1][:, :kept]}


def noisy_taste_moment(rows: Floats, units: Integers, mechanism: Gaussian) -> Floats:
    """A rater adds (ab' + ba') / 2 for halves a and b of length at most 1: a Frobenius norm of at most 1."""
    first, second = map(directions, halves_of(rows, units))
    return noisy_symmetric((first.T @ second + second.T @ first) / 2, mechanism)


def halves_of(rows: Floats, units: Integers) -> Floats:
    """Shaped (half, rater, width): the sum of the directions of each half's votes."""
    raters, rater_of_row = np.unique(units, return_inverse=True)
    sums = sum_by(half_of_row(units) * len(raters) + rater_of_row, directions(rows), 2 * len(raters))
    return sums.reshape(2, len(raters), rows.shape[1])


def half_of_row(units: Integers) -> Integers:
    """0 and 1 in turn, down each unit's own rows."""
    order = np.argsort(units, kind="stable")
    halves = np.empty(len(units), np.int64)
    halves[order] = (np.arange(len(units)) - np.searchsorted(units[order], units[order])) % 2
    return halves


def directions(rows: Floats) -> Floats:
    """Rows of length 1. One that is zero or unusable stays zero."""
    rows = usable(rows)
    rows /= np.maximum(np.sqrt(np.einsum("nd,nd->n", rows, rows)), 1e-9)[:, None]
    return rows
