"""What the audit's experiments on this pipeline share: placeholder settings, and made-up neighbouring inputs.

A canary is a made-up unit that moves a sum as far as any unit can.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.engine.jobs import ReleaseJob
from hushtune.engine.settings import PrivacySettings
from hushtune.engine.stage import ReleaseStage
from hushtune.pipelines.preferences.settings import Data, Settings
from hushtune.privacy.audit.experiments import Experiment
from hushtune.privacy.audit.steps import experiments_by_step
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.gaussian import Gaussian

CANARY_ROWS = 50
SAMPLED_STEPS, SAMPLED_EPOCHS = 2, 1.5
_SAMPLED_NOISE = 0.6

NO_DATA = Data(name="audit", private="none", prompts="none")
BY_RECORD = PrivacySettings(epsilon=2, unit="record")
BY_USER = PrivacySettings(epsilon=2, unit="user")

Neighbours = dict[bool, Arrays]
"""What the embed stage made, with the canary (True) and without (False)."""


def make_neighbours(crowd: Floats, canary: Floats) -> Neighbours:
    """Return the features of a made-up data set, with and without one more rater.

    Each row of `crowd` is a rater who votes so twice. All rows of `canary` are the added rater's.
    """
    rows = np.concatenate([np.repeat(crowd, 2, axis=0), canary])
    units = np.minimum(np.arange(len(rows)) // 2, len(crowd))
    whole = {"differences": rows, "units": units, "angles": np.zeros(len(rows)), "calibrating": units < 0}
    # The crowd picks the longer reply, and the canary the shorter.
    whole["lengths"] = np.where((units < len(crowd))[:, None], [2, 1], [1, 2])
    return {True: whole, False: {name: values[: 2 * len(crowd)] for name, values in whole.items()}}


def make_sampled_event(name: str) -> GaussianEvent:
    """Return the event of a very short run of DP-SGD, with little enough noise for an audit to bite."""
    return GaussianEvent(name, _SAMPLED_NOISE, SAMPLED_STEPS, SAMPLED_EPOCHS / SAMPLED_STEPS)


def build_stage_experiments(
    stage: ReleaseStage[Settings],
    events: Sequence[GaussianEvent],
    settings: Settings,
    canary: str,
    inputs: Neighbours,
    parents: dict[str, Arrays],
) -> Iterator[Experiment]:
    """Return an audit experiment for each of a release stage's events, on neighbouring inputs.

    `canary` describes the added unit, and `parents` stand in for the earlier releases.
    """

    def run_stage(has_canary: bool, noise: dict[str, Gaussian]) -> Arrays:
        """Run the release on the input with or without the canary."""
        return stage.run(ReleaseJob(settings, parents | {"embed": inputs[has_canary]}, noise))

    mechanism = f"preferences.{stage.mechanism.partition('/')[0]}"
    return experiments_by_step(mechanism, canary, events, run_stage)
