"""The parts of a forecast and of a time estimate that both recipes share."""

from pathlib import Path

from hushtune.engine.forecast import Duration, Forecast, rate_outlook
from hushtune.models import hub
from hushtune.pipelines.text.settings import Settings

_WEAK_RATIO = 0.15
_EFFECTS = {"hopeless": "steer nothing", "weak": "steer a little", "useful": "steer the writing"}
_SECONDS_PER_SERVED_TOKEN = 0.002


def build_forecast(
    settings: Settings, units: int, signal_to_noise: float, useful_from: float, finding: str
) -> Forecast:
    """Return the forecast for a release with this signal-to-noise ratio.

    Args:
        settings: The workspace's settings.
        units: The number of private records or users.
        signal_to_noise: The ratio that the recipe expects of its release.
        useful_from: The least ratio at which the release clearly steers the writing.
        finding: The first half of the forecast's sentence, which states the ratio.
    """
    outlook = rate_outlook(signal_to_noise, weak=_WEAK_RATIO, useful=useful_from)
    text = f"{finding}, so the private texts {_EFFECTS[outlook]}."
    figures = {"signal_to_noise": signal_to_noise}
    return Forecast("text", units, settings.privacy.epsilon, outlook, text, figures)


def estimate_stage_durations(settings: Settings, root: Path, texts_in_release: int) -> dict[str, Duration]:
    """Estimate how long each slow stage takes, if the release writes so many texts and `texts` the rest."""
    seconds_per_token = [
        hub.estimate_work_per_token(generator.model, root) / 10_000
        if generator.backend == "local"
        else _SECONDS_PER_SERVED_TOKEN
        for generator in settings.generators
    ]
    seconds_per_text = settings.generate.max_tokens * sum(seconds_per_token) / len(seconds_per_token)
    return {
        "embed": Duration(10, hub.estimate_work_per_token(settings.embed.model, root) / 2),
        "votes": Duration(10 + texts_in_release * seconds_per_text),
        "texts": Duration(20 + (sum(settings.batch_sizes) - texts_in_release) * seconds_per_text),
    }
