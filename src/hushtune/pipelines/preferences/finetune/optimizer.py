"""The training loop and checkpoints of DP fine-tuning. It is given noisy gradients alone."""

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


def load_learner(settings: Settings, models: dict[str, Path]) -> Any:
    """Load `align.model` with a new LoRA adapter and its optimiser, ready to give per-unit DPO gradients."""
    from hushtune.models.private_dpo import Learner

    options = settings.finetune
    return Learner(models["align.model"], options.lora_rank, options.max_tokens, options.learning_rate)


def run_steps(
    learner: Any, draw_gradient: Callable[[], Floats], mechanism: Gaussian, checkpoints: Path | None
) -> None:
    """Step the learner on noisy gradients until the mechanism is used up, saving checkpoints on the way.

    It resumes from a checkpoint if there is one. Adam ignores scale, so no batch size is needed to divide by.
    """
    is_checkpoint_due = start_checkpoint_timer()
    if checkpoints:
        _restore_checkpoint(learner, mechanism, checkpoints / _CHECKPOINT)
    with progress_bar("DP fine-tuning", mechanism.event.count - mechanism.used) as advance:
        while mechanism.used < mechanism.event.count:
            learner.step(draw_gradient())
            if checkpoints and is_checkpoint_due():
                state = learner.state() | {"steps": np.array([mechanism.used])}
                write_durably(checkpoints / _CHECKPOINT, encode_arrays(state), mode=0o600)
            advance(1)


def _restore_checkpoint(learner: Any, mechanism: Gaussian, checkpoint: Path) -> None:
    """Restore the learner and the count of steps taken from the checkpoint, if it can be read.

    Steps after the checkpoint were never stored, so they are drawn afresh under the same charge.
    """
    try:
        state = read_arrays(checkpoint)
    except BadInput:
        return
    learner.restore(state)
    mechanism.resume_after(int(state["steps"][0]))
