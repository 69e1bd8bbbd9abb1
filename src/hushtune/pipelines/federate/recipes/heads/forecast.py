"""What a site of so many units can learn under the `heads` recipe, and how long it takes."""

import math
from pathlib import Path

from hushtune.engine.forecast import Duration, Forecast, rate_outlook
from hushtune.models import hub
from hushtune.pipelines.federate.settings import Settings, list_labels
from hushtune.privacy.accounting import calibrate_whole_budget

# A site that answers or summarises needs as many units as one with so many labels.
_EQUIVALENT_LABELS = 4
_GAINS = {"hopeless": "nothing", "weak": "little", "useful": "clearly", "good": "much"}


def forecast(settings: Settings, units: int) -> Forecast:
    """Predict how much the site with the smallest head gains by training alone on so many units."""
    assert settings.privacy.epsilon is not None
    labels = min(len(list_labels(site)) or _EQUIVALENT_LABELS for site in settings.sites.values())
    ratio = units / (
        calibrate_whole_budget(settings.privacy.epsilon, settings.privacy.delta) * math.sqrt(labels)
    )
    outlook = rate_outlook(ratio, weak=5, useful=40, good=400)
    gain = _GAINS[outlook]
    text = f"Such a site's signal is {ratio:,.0f} times its noise. Alone, it gains {gain} on its start."
    return Forecast("federate", units, settings.privacy.epsilon, outlook, text, {"signal_to_noise": ratio})


def estimate_durations(settings: Settings, root: Path) -> dict[str, Duration]:
    """Estimate how long each release takes. The first runs the encoder, and the second finds that cached."""
    work = hub.estimate_work_per_token(settings.heads.encoder, root)
    return {"assign": Duration(10, 6 * work), "contrast": Duration(10, work)}
