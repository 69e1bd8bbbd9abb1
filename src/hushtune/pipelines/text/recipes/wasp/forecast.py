"""What a number of texts can buy under the `wasp` recipe, and how long it takes."""

import math
from pathlib import Path

from hushtune.engine.forecast import Duration, Forecast
from hushtune.pipelines.text.forecast import build_forecast, estimate_stage_durations
from hushtune.pipelines.text.recipes.wasp.private import compute_l2_clip_norm
from hushtune.pipelines.text.settings import Settings
from hushtune.privacy.accounting import calibrate_whole_budget

# The root mean square of the candidates' votes, over their mean.
_UNEVENNESS = 1.8


def forecast(settings: Settings, units: int) -> Forecast:
    """Predict how far a candidate's votes stand out of their noise in the last round, with so many voters."""
    rule = settings.votes
    votes_per_unit = 2 - 2 ** (1 - rule.top)
    votes = _UNEVENNESS * units * votes_per_unit / (rule.rounds * settings.generate.batch)
    ratio = votes / (
        calibrate_whole_budget(settings.privacy.epsilon, settings.privacy.delta)
        * math.sqrt(rule.rounds)
        * compute_l2_clip_norm(rule)
    )
    finding = f"A candidate's votes are about {ratio:.2g} times their noise"
    return build_forecast(settings, units, ratio, useful_from=1.5, finding=finding)


def estimate_durations(settings: Settings, root: Path) -> dict[str, Duration]:
    """Estimate how long each slow stage takes. The release writes every batch but the last."""
    return estimate_stage_durations(settings, root, texts_in_release=sum(settings.batch_sizes[:-1]))
