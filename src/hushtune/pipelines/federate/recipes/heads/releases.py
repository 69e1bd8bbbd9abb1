"""The two releases of the `heads` recipe, and their price."""

import math
from functools import partial

from hushtune.base.arrays import Arrays
from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.federate.global_state import GlobalState
from hushtune.pipelines.federate.recipes.heads import rounds
from hushtune.pipelines.federate.settings import Settings
from hushtune.privacy.accounting import calibrate_events
from hushtune.privacy.events import GaussianEvent

_ASSIGN_SHARE = 0.05


def calibrate_release_events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """Return the events of one site's noisy sums by stage, with the least noise that meets epsilon and delta.

    No unit is at two sites, so all of them together cost no more.
    """
    privacy = settings.privacy
    assert privacy.epsilon is not None
    events = calibrate_events(partial(_split_budget, settings.heads.rounds), privacy.epsilon, privacy.delta)
    return {event.name: [event] for event in events}


def _split_budget(gradients: int, multiplier: float) -> list[GaussianEvent]:
    """Return the two stages' events, which together cost as much as one sum with this noise multiplier.

    Neither samples: every step takes all the units.
    """
    return [
        GaussianEvent("assign", multiplier / math.sqrt(_ASSIGN_SHARE)),
        GaussianEvent("contrast", multiplier * math.sqrt(gradients / (1 - _ASSIGN_SHARE)), gradients),
    ]


def release_domains(job: ReleaseJob[Settings]) -> Arrays:
    """Run the `assign` stage, and return each site's noisy count and its domain's centre as arrays."""
    mechanism = job.noise["assign"]
    trainers = job.sites.begin_training(job.records, mechanism)
    folder, multiplier = job.models["heads.encoder"], mechanism.event.noise_multiplier
    return rounds.find_domains(job.settings, folder, trainers, multiplier).to_arrays()


def release_heads(job: ReleaseJob[Settings]) -> Arrays:
    """Run the `contrast` stage, and return each site's trained head as arrays."""
    mechanism = job.noise["contrast"]
    trainers = job.sites.begin_training(job.records, mechanism)
    folder, multiplier = job.models["heads.encoder"], mechanism.event.noise_multiplier
    domains = GlobalState.from_arrays(job.inputs["assign"])
    return rounds.train_heads(job.settings, folder, trainers, multiplier, domains).to_arrays()
