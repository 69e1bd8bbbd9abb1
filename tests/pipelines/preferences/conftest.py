"""The shared workspaces without DVC, which these tests do not need and which costs a second a run."""

import numpy as np
import pytest

from hushtune.privacy.noise import Noise


@pytest.fixture
def unopened(unopened):
    return unopened.drop_dvc()


@pytest.fixture
def finished(finished):
    return finished.drop_dvc()


@pytest.fixture
def finished_in_dvc(finished_site, any_size, tmp_path, monkeypatch):
    return finished_site.copy(tmp_path).enter(monkeypatch)


@pytest.fixture
def seeded_noise(monkeypatch):
    monkeypatch.setattr(
        "hushtune.privacy.boundary.releases.Noise", lambda: Noise(np.random.default_rng(0).bytes)
    )
