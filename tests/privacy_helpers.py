"""For testing a mechanism on neighbouring inputs."""

import numpy as np
from hypothesis import strategies as st

WIDTH = 6


class Probe:
    """Stands in for the noise, and keeps the exact sum with the sensitivity that was claimed for it."""

    def sample_units(self, count):
        return np.arange(count)

    def add_noise(self, total, l2_sensitivity):
        self.total, self.claimed = total, l2_sensitivity
        return total


@st.composite
def a_user(draw):
    count = draw(st.sampled_from([1, 1, 2, 7, 1000]))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows = rng.normal(size=(1 if draw(st.booleans()) else count, WIDTH)) * np.ones((count, 1))
    rows *= draw(st.sampled_from([0, 1e-300, 0.01, 1, 1, 2, 1e30, 1e99, 1e300]))
    rows[0, 0] = draw(st.sampled_from([rows[0, 0]] * 3 + [np.nan, np.inf, -np.inf]))
    return rows
