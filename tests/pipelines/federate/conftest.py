"""Workspaces of the federate pipeline."""

import pytest
from federate_helpers import small_site


@pytest.fixture
def small(built_once, any_size, tmp_path, monkeypatch):
    """Three sites with different tasks, on the tiny models, with no budget."""
    return small_site(built_once).copy(tmp_path).enter(monkeypatch)
