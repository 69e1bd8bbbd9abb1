import pytest


@pytest.fixture
def table(table):
    """The tables workspace with no DVC, whose commit after each run would take most of a test's time."""
    return table.drop_dvc()
