"""The audit experiment for the topics release."""

from collections.abc import Iterator

import numpy as np

from hushtune.base.arrays import Arrays
from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.preferences.canary_inputs import BY_RECORD, CANARY_ROWS, NO_DATA
from hushtune.pipelines.preferences.settings import Settings, Topics
from hushtune.pipelines.preferences.topics import private, stages
from hushtune.privacy.audit.experiments import USER, Experiment
from hushtune.privacy.audit.steps import experiments_by_step
from hushtune.privacy.mechanisms.gaussian import Gaussian


def build_experiments() -> Iterator[Experiment]:
    """Return the audit experiment for the topics' sum, in which one user repeats a prompt many times."""
    settings = Settings(data=NO_DATA, privacy=BY_RECORD, topics=Topics(share=0.1))

    def release(has_canary: bool, noise: dict[str, Gaussian]) -> Arrays:
        """Release the mean prompt, with or without the canary."""
        rows = 1 + CANARY_ROWS if has_canary else 1
        embedded = {"vectors": np.ones((rows, 1)), "units": np.minimum(np.arange(rows), 1)}
        return private.release_mean_prompt(ReleaseJob(settings, {"embed_prompts": embedded}, noise))

    return experiments_by_step("preferences.topics", USER, stages.plan_events(settings)["topics"], release)
