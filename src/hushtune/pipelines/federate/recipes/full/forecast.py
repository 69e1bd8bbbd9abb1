"""What a site of so many units can learn under the `full` recipe, and how long it takes."""

import math
from pathlib import Path

from hushtune.engine.forecast import Duration, Forecast, rate_outlook
from hushtune.models import hub
from hushtune.pipelines.federate.recipes.full.rounds import count_steps
from hushtune.pipelines.federate.settings import Settings
from hushtune.privacy.accounting import calibrate_whole_budget

# Those that the default model trains. A larger one is worse off.
_WEIGHTS = 400_000


def forecast(settings: Settings, units: int) -> Forecast:
    """Predict how far the gradients of a site with so many units can stand out of their noise, at best.

    Sampled steps that spend the whole budget carry no more signal than one sum over all units would.
    """
    assert settings.privacy.epsilon is not None
    ratio = units / (
        calibrate_whole_budget(settings.privacy.epsilon, settings.privacy.delta) * math.sqrt(_WEIGHTS)
    )
    outlook = rate_outlook(ratio, weak=1, useful=30)
    if outlook == "useful":
        outlook = "untested"
    expected = {"hopeless": "nothing", "weak": "next to nothing"}.get(outlook, "what has not been measured")
    text = f"A site of that size has gradients at best {ratio:.2g} times their noise. It learns {expected}."
    return Forecast("federate", units, settings.privacy.epsilon, outlook, text, {"signal_to_noise": ratio})


def estimate_private_durations(settings: Settings, root: Path) -> dict[str, Duration]:
    """Estimate how long each release takes. A step of DP-SGD takes a share of the rows."""
    per_1000_records = 1000 * settings.privacy.sampling_rate * _estimate_seconds_per_row(settings, root)
    return {stage: Duration(10, steps * per_1000_records) for stage, steps in count_steps(settings).items()}


def estimate_unprotected_durations(settings: Settings, root: Path) -> dict[str, Duration]:
    """Estimate how long each stage of training takes without a budget. A step takes a batch at every site."""
    per_step = settings.train.batch * len(settings.sites) * _estimate_seconds_per_row(settings, root)
    return {stage: Duration(10 + steps * per_step) for stage, steps in count_steps(settings).items()}


def _estimate_seconds_per_row(settings: Settings, root: Path) -> float:
    """Estimate the seconds that one row adds to a training step."""
    return hub.estimate_work_per_token(settings.model.name, root) / 50
