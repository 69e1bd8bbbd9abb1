"""What so many texts can buy, and how long a run takes. See docs/measurements.md."""

import math
from pathlib import Path

from hushtune.engine.forecast import Duration, Forecast, calibrate_whole_budget, rate_outlook
from hushtune.models import hub
from hushtune.pipelines.text.recipes.wasp.private import l2_clip_norm
from hushtune.pipelines.text.settings import Settings

# The root mean square of the candidates' votes, over their mean.
_UNEVENNESS = 1.8
# A sum's length over the root of its cells, in texts: about 0.65 over the root of 384.
_SIGNAL_PER_TEXT = 1 / 30
_STEERING = {"hopeless": "steer nothing", "weak": "steer a little", "useful": "steer the writing"}


def forecast(settings: Settings, units: int) -> Forecast:
    sigma, rule = calibrate_whole_budget(settings.privacy), settings.votes
    if settings.is_wasp:
        votes = _UNEVENNESS * units * (2 - 2 ** (1 - rule.top)) / (rule.rounds * settings.generate.batch)
        ratio = votes / (sigma * math.sqrt(rule.rounds) * l2_clip_norm(rule))
        outlook, start = (
            rate_outlook(ratio, weak=0.15, useful=1.5),
            f"A candidate's votes are about {ratio:.2g} times their",
        )
    else:
        ratio = _SIGNAL_PER_TEXT * units / len(settings.labels) / sigma
        outlook, start = (
            rate_outlook(ratio, weak=0.15, useful=1),
            f"A label's centroid is about {ratio:.2g} times its",
        )
    text = f"{start} noise, so the private texts {_STEERING[outlook]}."
    return Forecast("text", units, settings.privacy.epsilon, outlook, text, {"signal_to_noise": ratio})


def durations(settings: Settings, root: Path) -> dict[str, Duration]:
    token = [
        hub.estimate_work_per_token(g.model, root) / 10_000 if g.backend == "local" else 0.002
        for g in settings.generators
    ]
    text, sizes = settings.generate.max_tokens * sum(token) / len(token), settings.batch_sizes
    released = sum(sizes[:-1]) if settings.is_wasp else 0
    return {
        "embed": Duration(10, hub.estimate_work_per_token(settings.embed.model, root) / 2),
        "votes": Duration(10 + released * text),
        "texts": Duration(20 + (sum(sizes) - released) * text),
    }
