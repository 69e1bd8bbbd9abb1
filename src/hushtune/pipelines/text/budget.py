"""What the votes cost."""

from hushtune.pipelines.text.settings import Settings
from hushtune.privacy.accounting import calibrate
from hushtune.privacy.events import AllowanceEvent, GaussianEvent


def events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """Gaussian rounds compose exactly: together they are one sum with this multiplier."""

    def at(multiplier: float) -> list[GaussianEvent]:
        return [AllowanceEvent("votes", multiplier)]

    return {"votes": at(calibrate(at, settings.privacy.epsilon, settings.privacy.delta))}
