"""The release stage, and its price."""

from pathlib import Path
from typing import Any

from hushtune import means
from hushtune.data.tables import Arrays
from hushtune.privacy.accounting import calibrate
from hushtune.privacy.allowance import Allowance
from hushtune.privacy.events import AllowanceEvent, GaussianEvent
from hushtune.privacy.gaussian import Gaussian
from hushtune.stages.memo import Memo
from hushtune.text.batches import next_batch
from hushtune.text.electorates import AcrossSites, Central
from hushtune.text.evolution import Electorate, evolved
from hushtune.text.generators import generators_of
from hushtune.text.history import arrays_of
from hushtune.text.points import Placer, Points
from hushtune.text.settings import Settings


def events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """Gaussian rounds compose exactly: together they are one sum with this multiplier."""

    def at(multiplier: float) -> list[GaussianEvent]:
        return [AllowanceEvent("votes", multiplier)]

    return {"votes": at(calibrate(at, settings.privacy.epsilon, settings.privacy.delta))}


def rehearse(settings: Settings, models: dict[str, Path]) -> None:
    """Has each generator write a line, so that a broken one is found before the charge."""
    generators = generators_of(settings, models, None)
    next_batch(settings, generators, [], len(generators), seed=0)
    Placer(settings, models["embed.model"])


def central(settings: Settings, inputs: dict[str, Any], noise: dict[str, Gaussian]) -> Arrays:
    electorate = Central(Points(**inputs["embed"]), settings.votes, Allowance.of(noise["votes"]))
    return _evolved(settings, inputs["models"], electorate)


def federated(settings: Settings, inputs: dict[str, Any], noise: dict[str, Gaussian]) -> Arrays:
    sites, models = means.current().sites, inputs["models"]
    assert sites is not None
    federation = sites.begin(inputs["ingest"], Allowance.of(noise["votes"]), settings.federation.colluders)
    return _evolved(settings, models, AcrossSites(federation, settings.votes))


def _evolved(settings: Settings, models: dict[str, Path], electorate: Electorate) -> Arrays:
    lent = means.current()
    # A resumed round gets the same batch, which the sites' stored votes are about.
    generators = generators_of(settings, models, Memo(lent.checkpoints) if lent.checkpoints else None)
    place = Placer(settings, models["embed.model"]).placed
    return arrays_of(evolved(settings, generators, place, electorate, lent.rounds))
