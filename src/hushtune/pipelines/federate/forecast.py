"""What a site of so many units can buy, and how long a run takes."""

import math
from pathlib import Path

from hushtune.engine.forecast import Duration, Forecast, calibrate_whole_budget, rate_outlook
from hushtune.models import hub
from hushtune.pipelines.federate.settings import Settings, labels_of

# Those that the default model trains. A larger one is worse off.
_WEIGHTS = 400_000


def forecast(settings: Settings, units: int) -> Forecast:
    """Sampled steps that spend the whole budget carry no more signal than one sum over all units would."""
    assert settings.privacy.epsilon is not None
    if settings.trains_heads:
        return _of_heads(settings, settings.privacy.epsilon, units)
    ratio = units / (calibrate_whole_budget(settings.privacy) * math.sqrt(_WEIGHTS))
    outlook = rate_outlook(ratio, weak=1, useful=30)
    expected = {"hopeless": "nothing", "weak": "next to nothing"}.get(outlook, "what has not been measured")
    text = f"A site of that size has gradients at best {ratio:.2g} times their noise. It learns {expected}."
    outlook = "untested" if outlook == "useful" else outlook
    return Forecast("federate", units, settings.privacy.epsilon, outlook, text, {"signal_to_noise": ratio})


def _of_heads(settings: Settings, epsilon: float, units: int) -> Forecast:
    """For the site with the smallest head. One that answers or summarises needs as much as four labels."""
    labels = min(len(labels_of(site)) or 4 for site in settings.sites.values())
    ratio = units / (calibrate_whole_budget(settings.privacy) * math.sqrt(labels))
    outlook = rate_outlook(ratio, weak=5, useful=40, good=400)
    gain = {"hopeless": "nothing", "weak": "little", "useful": "clearly", "good": "much"}[outlook]
    text = f"Such a site's signal is {ratio:,.0f} times its noise. Alone, it gains {gain} on its start."
    return Forecast("federate", units, epsilon, outlook, text, {"signal_to_noise": ratio})


def durations(settings: Settings, root: Path) -> dict[str, Duration]:
    """Under a budget a step takes a share of the rows, and otherwise a batch."""
    if settings.trains_heads:
        work = hub.estimate_work_per_token(settings.heads.encoder, root)
        return {"assign": Duration(10, 6 * work), "contrast": Duration(10, work)}
    row = hub.estimate_work_per_token(settings.model.name, root) / 50
    batch, sampled = (
        settings.train.batch * len(settings.sites) * row,
        1000 * settings.privacy.sampling_rate * row,
    )
    steps = {
        "assign": settings.assign.rounds * settings.assign.steps,
        "contrast": settings.contrast.rounds * settings.contrast.steps,
    }
    return {
        n: Duration(10, count * sampled) if settings.is_private else Duration(10 + count * batch)
        for n, count in steps.items()
    }
