"""The finetune stage, its dry run, and what it is charged."""

import warnings
from functools import lru_cache
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.engine.checks import InputCheck, ModelDryRun
from hushtune.engine.stage import ReleaseStage, Stage, Switch
from hushtune.pipelines.preferences import inputs
from hushtune.pipelines.preferences.finetune import optimizer, private
from hushtune.pipelines.preferences.settings import Finetune, Settings, list_section_keys
from hushtune.privacy.accounting import calibrate_events
from hushtune.privacy.events import GaussianEvent


def build_stages() -> list[Stage[Settings]]:
    """Return the finetune stage, which `finetune.epsilon` turns on."""
    return [
        ReleaseStage(
            "finetune",
            "DPO on the private pairs, by DP-SGD",
            private.release_adapter,
            after=("ingest",),
            reads=("privacy.delta", "privacy.unit", "align.model", *list_section_keys("finetune")),
            models=("align.model",),
            checks=(InputCheck(inputs.check_finetune), ModelDryRun(_try_one_gradient)),
            switch=Switch(("finetune.epsilon",)),
            epsilon="finetune.epsilon",
        )
    ]


def plan_events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """Return the finetune stage's privacy events under that stage's name, or nothing if it is off."""
    epsilon = settings.finetune.epsilon
    if epsilon is None:
        return {}
    return {"finetune": _calibrate_events(settings.finetune, epsilon, settings.privacy.delta)}


@lru_cache(maxsize=16)
def _calibrate_events(finetune: Finetune, epsilon: float, delta: float) -> list[GaussianEvent]:
    """Return DP-SGD's sampled event, with the least noise that costs no more than `epsilon`."""
    steps, rate = finetune.steps, finetune.epochs / finetune.steps
    return calibrate_events(lambda noise: [GaussianEvent("dpo_gradient", noise, steps, rate)], epsilon, delta)


def _try_one_gradient(settings: Settings, models: dict[str, Path]) -> None:
    """Compute one gradient on a made-up pair of full length, and raise `BadInput` if that fails.

    So a model that cannot be tuned, or does not fit the GPU, is not paid for.
    """
    pair = {"prompt": "Say hello.", "chosen": "Hello! " * settings.finetune.max_tokens, "rejected": "No."}
    try:
        with warnings.catch_warnings(action="ignore"):
            next(optimizer.load_learner(settings, models).unit_gradients([[pair]]))
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        reason = str(error).partition("\n")[0]
        raise BadInput(f"DP fine-tuning cannot train align.model {settings.align.model}: {reason}") from None
