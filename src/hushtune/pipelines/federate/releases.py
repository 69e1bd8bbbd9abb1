"""The stages under a budget, and their price. The coordinator only ever sees what DP-SGD gave."""

from pathlib import Path
from typing import Any

from hushtune.base import context
from hushtune.base.arrays import Arrays
from hushtune.pipelines.federate.global_state import GlobalState
from hushtune.pipelines.federate.settings import Assign, Contrast, Settings
from hushtune.privacy.accounting import calibrate
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.sites.trainers import Trainers


def events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """One site's steps. No unit is at two sites, so all of them together cost no more."""
    privacy = settings.privacy
    stages: dict[str, Assign | Contrast] = {"assign": settings.assign, "contrast": settings.contrast}
    steps = {name: rule.rounds * rule.steps for name, rule in stages.items() if rule.rounds}

    def at(multiplier: float) -> list[GaussianEvent]:
        return [
            GaussianEvent(name, multiplier, count, privacy.sampling_rate) for name, count in steps.items()
        ]

    assert privacy.epsilon is not None
    priced = at(calibrate(at, privacy.epsilon, privacy.delta))
    return {name: [event for event in priced if event.name == name] for name in stages}


def assign(settings: Settings, inputs: dict[str, Any], noise: dict[str, Gaussian]) -> Arrays:
    from hushtune.pipelines.federate import rounds

    # With no rounds there is no mechanism, and no site is asked for anything.
    return rounds.assign(settings, _model(inputs), _trainers(inputs, noise.get("assign"))).arrays()


def contrast(settings: Settings, inputs: dict[str, Any], noise: dict[str, Gaussian]) -> Arrays:
    from hushtune.pipelines.federate import rounds

    trainers, warmed = _trainers(inputs, noise["contrast"]), GlobalState.of(inputs["assign"])
    return rounds.contrast(settings, _model(inputs), trainers, warmed).arrays()


def _trainers(inputs: dict[str, Any], mechanism: Gaussian | None) -> Trainers:
    sites = context.current().sites
    assert sites is not None
    return sites.begin_training(inputs["ingest"], mechanism)


def _model(inputs: dict[str, Any]) -> Path:
    return Path(inputs["models"]["model.name"])
