"""The optimiser and checkpoints of DP fine-tuning, the baseline that makes no synthetic data."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.errors import BadInput
from hushtune.base.files import write_durably
from hushtune.base.formats import encode_arrays, read_arrays
from hushtune.base.progress import progress_bar, start_checkpoint_timer
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.mechanisms.gaussian import Gaussian

_CHECKPOINT = "state.safetensors"


def dry_run(settings: Settings, models: dict[str, Path]) -> None:
    """One gradient on a made-up pair of full length, so that a model that cannot be tuned, or does not fit
    the GPU, is not paid for."""
    pair = {"prompt": "Say hello.", "chosen": "Hello! " * settings.finetune.max_tokens, "rejected": "No."}
    try:
        with warnings.catch_warnings(action="ignore"):
            next(learner_for(settings, models).unit_gradients([[pair]]))
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        reason = str(error).partition("\n")[0]
        raise BadInput(f"DP fine-tuning cannot train align.model {settings.align.model}: {reason}") from None


def train(
    learner: Any, noisy_gradient: Callable[[], Floats], mechanism: Gaussian, folder: Path | None
) -> None:
    """Adam ignores scale, so no batch size is needed to divide by."""
    is_due = start_checkpoint_timer()
    if folder:
        _resume(learner, mechanism, folder / _CHECKPOINT)
    with progress_bar("DP fine-tuning", mechanism.event.count - mechanism.used) as advance:
        while mechanism.used < mechanism.event.count:
            learner.step(noisy_gradient())
            if folder and is_due():
                state = learner.state() | {"steps": np.array([mechanism.used])}
                write_durably(folder / _CHECKPOINT, encode_arrays(state), mode=0o600)
            advance(1)


def _resume(learner: Any, mechanism: Gaussian, checkpoint: Path) -> None:
    """Steps after the checkpoint were never stored, so they are drawn afresh under the same charge."""
    try:
        state = read_arrays(checkpoint)
    except BadInput:
        return
    learner.restore(state)
    mechanism.resume_after(int(state["steps"][0]))


def learner_for(settings: Settings, models: dict[str, Path]) -> Any:
    from hushtune.models.private_dpo import Learner

    options = settings.finetune
    return Learner(models["align.model"], options.lora_rank, options.max_tokens, options.learning_rate)
