"""What a table of so many rows can buy, and how long a run takes. See docs/measurements.md."""

import math
from collections.abc import Callable
from pathlib import Path

from scipy.special import ndtri

from hushtune.engine.forecast import Duration, Forecast, rate_outlook
from hushtune.pipelines.tables.estimate.estimation import VALUES_SHARE
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.accounting import SLACK_SHARE
from hushtune.privacy.events import GaussianEvent

# Without a schema, the columns are not public yet. A column of numbers or dates is counted twice there.
_USUAL_COLUMNS, _COUNTS_A_COLUMN = 15, 1.4
# AIM's error on Adult, over that of counting each column once with the whole budget.
_EXCESS = 1.6

Events = dict[str, list[GaussianEvent]]
"""What each release is charged for, by its stage's name."""
Calibrate = Callable[[Settings], Events]
"""A recipe's function from the settings to its events."""


def predict_quality(
    calibrate: Calibrate, settings: Settings, units: int, columns: int | None = None
) -> Forecast:
    """Predict how good the synthetic table will be, from the noise that the recipe would add.

    Args:
        calibrate: Gives the recipe's noise.
        settings: The workspace's settings.
        units: The number of records or users.
        columns: The number of columns, if there is no schema to tell it.

    Returns:
        The expected error of a value's share, and with no schema the fewest rows in which a value is kept.
    """
    events = calibrate(settings)
    are_columns_known = bool(settings.data.schema or columns)
    columns = len(settings.data.schema or ()) or columns or _USUAL_COLUMNS
    learnt = units * (1 - (settings.data.holdout or 0))
    error = _EXCESS * events["marginals"][0].noise_multiplier * math.sqrt(columns) / learnt
    outlook, figures = rate_outlook(1 / error, weak=10, useful=100, good=500), {"share_error": error}
    text = f"A value's share of its column is off by about {min(100 * error, 50):.2g} points."
    if "schema" in events:
        counts = _COUNTS_A_COLUMN * columns
        sigma = events["schema"][0].noise_multiplier * math.sqrt(counts / VALUES_SHARE)
        fewest = 1 - sigma * float(ndtri(SLACK_SHARE * settings.privacy.delta / counts))
        figures["fewest_rows"] = fewest
        outlook = rate_outlook(learnt / fewest, weak=3, useful=20, good=100)
        lost = f"a value in under {fewest:,.0f} rows ({fewest / learnt:.1%})"
        if fewest >= learnt:
            lost = "every value"
        assumed = "" if are_columns_known else f" and {columns} columns"
        text = f"With no schema{assumed}, {lost} is lost. {text}"
    return Forecast("tables", units, settings.privacy.epsilon, outlook, text, figures)


def estimate_durations(settings: Settings, root: Path) -> dict[str, Duration]:
    """Estimate how long each slow stage takes, from the number of columns and of fitting steps."""
    columns = len(settings.data.schema or ()) or _USUAL_COLUMNS
    return {
        "marginals": Duration(5 + columns**2 / 10, 1),
        "fit": Duration(10 + columns * settings.fit.steps / 5000, 2),
        "rows": Duration(10),
    }
