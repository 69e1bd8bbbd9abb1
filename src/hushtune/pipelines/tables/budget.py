"""How `privacy.epsilon` is shared between the schema and the marginals."""

import math

from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.accounting import calibrate
from hushtune.privacy.events import AllowanceEvent, GaussianEvent


def events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    privacy, share = settings.privacy, settings.estimate.share

    def at(multiplier: float) -> list[GaussianEvent]:
        if settings.data.schema is not None:
            return [AllowanceEvent("marginals", multiplier)]
        return [
            AllowanceEvent("schema", multiplier / math.sqrt(share), threshold_delta=privacy.delta / 2),
            AllowanceEvent("marginals", multiplier / math.sqrt(1 - share)),
        ]

    return {event.name: [event] for event in at(calibrate(at, privacy.epsilon, privacy.delta))}
