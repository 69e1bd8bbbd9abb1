"""Tuning a model on the synthetic pairs."""

import json
import math
from pathlib import Path

from hushtune.data.tables import read_parquet
from hushtune.errors import BadInput
from hushtune.files import Json
from hushtune.models import hub
from hushtune.models.tuning import Phase, Tuner
from hushtune.preferences.settings import Settings
from hushtune.stages.public import Job


def run(job: Job[Settings]) -> None:
    losses = tune(job, read_parquet(job.inputs["pairs.parquet"]), job.output / "model")
    (job.output / "plots").mkdir()
    for phase, steps in losses.items():
        (job.output / "plots" / f"{phase}.json").write_text(json.dumps(steps, indent=1))


def tune(job: Job[Settings], pairs: list[Json], adapter: Path) -> dict[str, list[Json]]:
    """Saves the adapter, and returns each phase's loss by step."""
    settings = job.settings.align
    folder = hub.fetch(settings.model, job.root)
    tuner = Tuner(folder, settings.lora_rank, settings.batch_size, settings.max_tokens, job.settings.seed)
    losses = {
        "sft": tuner.supervise(pairs, Phase(settings.sft_epochs, settings.sft_learning_rate)),
        "dpo": tuner.prefer(pairs, Phase(settings.dpo_epochs, settings.dpo_learning_rate), settings.beta),
    }
    for phase, steps in losses.items():
        if not all(math.isfinite(step["loss"]) for step in steps):
            raise BadInput(
                f"The {phase.upper()} loss stopped being finite. Lower align.{phase}_learning_rate."
            )
    tuner.save(adapter, settings.model, hub.revision_of(settings.model, job.root))
    return losses
