"""What a number of texts can buy under the `centroids` recipe, and how long it takes."""

from pathlib import Path

from hushtune.engine.forecast import Duration, Forecast
from hushtune.pipelines.text.forecast import build_forecast, estimate_stage_durations
from hushtune.pipelines.text.settings import Settings
from hushtune.privacy.accounting import calibrate_whole_budget

# A sum's length over the root of its cells, in texts: about 0.65 over the root of 384.
_SIGNAL_PER_TEXT = 1 / 30


def forecast(settings: Settings, units: int) -> Forecast:
    """Predict how far a label's sum stands out of its noise, if so many units share the labels evenly."""
    ratio = (
        _SIGNAL_PER_TEXT
        * units
        / len(settings.labels)
        / calibrate_whole_budget(settings.privacy.epsilon, settings.privacy.delta)
    )
    finding = f"A label's centroid is about {ratio:.2g} times its noise"
    return build_forecast(settings, units, ratio, useful_from=1, finding=finding)


def estimate_durations(settings: Settings, root: Path) -> dict[str, Duration]:
    """Estimate how long each slow stage takes. The public stage writes all the texts."""
    return estimate_stage_durations(settings, root, texts_in_release=0)
