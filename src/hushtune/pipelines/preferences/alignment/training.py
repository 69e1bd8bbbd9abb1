"""Training and scaling the adapters that an alignment passes through.

They lie among the stage's checkpoints, so that a killed run goes on from the last one.
"""

import json
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from hushtune.base.files import Json, write_durably
from hushtune.models import hub, launch
from hushtune.pipelines.preferences.alignment.policies import Policy


@dataclass
class Training:
    """Trains adapters under a folder of checkpoints, and collects each phase's losses."""

    folder: Path
    losses: dict[str, list[Json]] = field(default_factory=lambda: {"sft": [], "dpo": []})

    def train_sft(self, model: Policy, pairs: list[Json], epochs: int) -> Policy:
        """Return the model after supervised tuning on the pairs' chosen replies."""
        return self._train_and_log(model, pairs, "sft", 0, epochs, model.job.settings.align.sft_learning_rate)

    def train_dpo(self, model: Policy, pairs: list[Json], number: int) -> Policy:
        """Return the model after the DPO round with this `number` on the pairs."""
        settings = model.job.settings.align
        return self._train_and_log(
            model, pairs, "dpo", number, settings.dpo_epochs, settings.dpo_learning_rate
        )

    def train_anchors(self, model: Policy, anchors: list[Json]) -> Policy:
        """Return a tuned model after training on the anchors, or as it is if there are none."""
        if not anchors:
            return model
        assert model.adapter
        settings, folder = model.job.settings.align, model.adapter.with_name(f"{model.adapter.name}-anchored")
        epochs, rate = settings.anchor_epochs, settings.anchor_learning_rate
        return _train_or_reuse(model, anchors, "anchor", folder, epochs, rate)[0]

    def scale_update(self, before: Policy, trained: Policy, factor: float) -> Policy:
        """Return the model that lies `factor` times as far from `before` as training took it."""
        from hushtune.models import adapters

        assert trained.adapter
        folder = trained.adapter.with_name(f"times-{factor}")
        adapters.scale_update(before.adapter, trained.adapter, factor, folder)
        return replace(trained, adapter=folder)

    def save(self, model: Policy, folder: Path) -> None:
        """Copy the model's adapter to `folder`. A model that was never tuned gets one that does nothing."""
        adapter = model.adapter or self._train_and_log(model, [], "sft", 0, 0, 1.0).adapter
        assert adapter
        shutil.copytree(adapter, folder)

    def _train_and_log(
        self, model: Policy, pairs: list[Json], phase: launch.PhaseName, number: int, epochs: int, rate: float
    ) -> Policy:
        """Run the phase of the round with this `number`, log its losses, and return the new model."""
        model, losses = _train_or_reuse(model, pairs, phase, self.folder / f"round-{number}", epochs, rate)
        done = len(self.losses[phase])
        self.losses[phase] += [step | {"step": done + step["step"]} for step in losses]
        return model


def _train_or_reuse(
    model: Policy, rows: list[Json], phase: launch.PhaseName, folder: Path, epochs: int, rate: float
) -> tuple[Policy, launch.Losses]:
    """Run one phase of tuning unless the folder has its result, and return the new model and the losses."""
    job, record = model.job, folder / "losses.json"
    settings = job.settings.align
    if not record.exists():
        tuning = launch.TuningJob(
            folder=str(hub.fetch(settings.model, job.root, model.revision)),
            base_model=settings.model,
            revision=model.revision,
            start=str(model.adapter) if model.adapter else None,
            adapter=str(folder / "adapter"),
            checkpoints=str(folder / "steps"),
            pairs=rows,
            options={"seed": job.settings.seed}
            | settings.model_dump(include={"lora_rank", "batch_size", "max_tokens"}),
            phase=phase,
            epochs=epochs,
            learning_rate=rate,
            beta=settings.beta,
        )
        write_durably(record, json.dumps(launch.tune(tuning)).encode())
    return replace(model, adapter=folder / "adapter"), json.loads(record.read_bytes())
