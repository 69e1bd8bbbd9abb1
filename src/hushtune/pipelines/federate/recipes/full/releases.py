"""The stages under a budget, and their price. The coordinator only ever sees what DP-SGD gave."""

import math
from functools import partial
from pathlib import Path

from hushtune.base.arrays import Arrays
from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.federate.recipes.full import rounds
from hushtune.pipelines.federate.recipes.full.rounds import GlobalState
from hushtune.pipelines.federate.settings import Assign, Contrast, Settings
from hushtune.privacy.accounting import calibrate_events
from hushtune.privacy.events import GaussianEvent
from hushtune.sites.trainers import Trainers

_ASSIGN_SHARE = 0.05


def events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """One site's steps. No unit is at two sites, so all of them together cost no more."""
    privacy = settings.privacy
    assert privacy.epsilon is not None
    if settings.trains_heads:
        return {
            e.name: [e]
            for e in calibrate_events(partial(_of_heads, settings), privacy.epsilon, privacy.delta)
        }
    stages: dict[str, Assign | Contrast] = {"assign": settings.assign, "contrast": settings.contrast}
    steps = {name: rule.rounds * rule.steps for name, rule in stages.items() if rule.rounds}

    def at(multiplier: float) -> list[GaussianEvent]:
        return [
            GaussianEvent(name, multiplier, count, privacy.sampling_rate) for name, count in steps.items()
        ]

    priced = calibrate_events(at, privacy.epsilon, privacy.delta)
    return {name: [event for event in priced if event.name == name] for name in stages}


def _of_heads(settings: Settings, multiplier: float) -> list[GaussianEvent]:
    """Every step takes all the units."""
    rounds = settings.heads.rounds
    return [
        GaussianEvent("assign", multiplier / math.sqrt(_ASSIGN_SHARE)),
        GaussianEvent("contrast", multiplier * math.sqrt(rounds / (1 - _ASSIGN_SHARE)), rounds),
    ]


def assign_heads(job: ReleaseJob[Settings]) -> Arrays:
    from hushtune.pipelines.federate.recipes.heads import rounds

    return rounds.assign(*_begun(job, "assign")).arrays()


def contrast_heads(job: ReleaseJob[Settings]) -> Arrays:
    from hushtune.pipelines.federate.recipes.heads import rounds

    return rounds.contrast(*_begun(job, "contrast"), GlobalState.of(job.inputs["assign"])).arrays()


def _begun(job: ReleaseJob[Settings], stage: str) -> tuple[Settings, Path, Trainers, float]:
    trainers = job.sites.begin_training(job.records, mechanism := job.noise[stage])
    return job.settings, job.models["heads.encoder"], trainers, mechanism.event.noise_multiplier


def assign(job: ReleaseJob[Settings]) -> Arrays:
    # With no rounds there is no mechanism, and no site is asked for anything.
    trainers = job.sites.begin_training(job.records, job.noise.get("assign"))
    return rounds.assign(job.settings, job.models["model.name"], trainers, job.checkpoints).arrays()


def contrast(job: ReleaseJob[Settings]) -> Arrays:
    trainers = job.sites.begin_training(job.records, job.noise["contrast"])
    warmed = GlobalState.of(job.inputs["assign"])
    return rounds.contrast(job.settings, job.models["model.name"], trainers, job.checkpoints, warmed).arrays()
