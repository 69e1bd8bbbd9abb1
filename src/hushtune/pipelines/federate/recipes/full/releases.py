"""The two releases of the `full` recipe, and their price. The coordinator only ever sees what DP-SGD gave."""

from hushtune.base.arrays import Arrays
from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.federate.global_state import GlobalState
from hushtune.pipelines.federate.recipes.full import rounds
from hushtune.pipelines.federate.settings import Settings
from hushtune.privacy.accounting import calibrate_events
from hushtune.privacy.events import GaussianEvent


def calibrate_release_events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """Return each stage's event for one site's DP-SGD, with the least noise that meets epsilon and delta.

    No unit is at two sites, so all of them together cost no more. A stage with no rounds has no event.
    """
    privacy = settings.privacy
    assert privacy.epsilon is not None
    steps = rounds.count_steps(settings)

    def build_events(multiplier: float) -> list[GaussianEvent]:
        """Return the stages' events at one noise multiplier."""
        return [
            GaussianEvent(stage, multiplier, count, privacy.sampling_rate)
            for stage, count in steps.items()
            if count
        ]

    events = calibrate_events(build_events, privacy.epsilon, privacy.delta)
    return {stage: [event for event in events if event.name == stage] for stage in steps}


def release_warm_up(job: ReleaseJob[Settings]) -> Arrays:
    """Run the `assign` stage by DP-SGD, and return each site's warmed-up encoder and decoder as arrays."""
    # With no rounds there is no mechanism, and no site is asked for anything.
    trainers = job.sites.begin_training(job.records, job.noise.get("assign"))
    return rounds.run_warm_up(job.settings, job.models["model.name"], trainers, job.checkpoints).to_arrays()


def release_task_models(job: ReleaseJob[Settings]) -> Arrays:
    """Run the `contrast` stage by DP-SGD, and return each site's encoder and head or decoder as arrays."""
    trainers = job.sites.begin_training(job.records, job.noise["contrast"])
    warmed = GlobalState.from_arrays(job.inputs["assign"])
    folder = job.models["model.name"]
    return rounds.run_task_training(job.settings, folder, trainers, job.checkpoints, warmed).to_arrays()
