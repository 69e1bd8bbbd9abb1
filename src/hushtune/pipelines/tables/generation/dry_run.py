"""A real fit and draw on a tiny made-up table, so that a library that cannot work is found for free."""

from functools import cache

import numpy as np

from hushtune.base import libraries
from hushtune.pipelines.tables.marginals.measurements import Measurement, MeasurementSet
from hushtune.pipelines.tables.settings import Settings

_COLUMN = {"type": "category", "values": ["yes", "no"]}


def try_synthesis(settings: Settings) -> None:
    """Raise `BadInput` unless the installed libraries can fit a model and draw rows from it."""
    libraries.check_versions([*libraries.NUMERICS, "jax", "mbi"])
    with libraries.reporting_library_failure("Fitting a table"):
        _fit_and_draw()


@cache
def _fit_and_draw() -> None:
    """Fit a model of two made-up columns and draw rows, once in a process: JAX takes seconds to compile."""
    from hushtune.pipelines.tables.generation.fitting import fit_model
    from hushtune.pipelines.tables.generation.synthesis import sample_rows

    both_columns = Measurement(clique=(0, 1), counts=np.array([40.0, 10.0, 10.0, 40.0]), sigma=1.0)
    facts = {"schema": {"first": _COLUMN, "second": _COLUMN}}
    sample_rows(fit_model(MeasurementSet([both_columns], facts), steps=2), count=10, seed=0)
