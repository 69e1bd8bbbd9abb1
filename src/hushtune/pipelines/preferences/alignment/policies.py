"""The models that a run compares: the base, the aligned one, and each baseline that is switched on."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from hushtune.base.files import Json, hash_json, hash_path, read_document
from hushtune.engine.jobs import PublicJob
from hushtune.models import hub
from hushtune.models.replies import Drafts, Sampling
from hushtune.pipelines.preferences.settings import Settings

T = TypeVar("T")

TITLES = {
    "aligned": "Aligned",
    "control": "Random labels",
    "finetune": "DP fine-tuning",
    "base": "Base model",
}
_WEIGHTS = "adapter_model.safetensors"
_INPUTS = {"aligned": "model", "control": "control/model", "finetune": "finetune/finetune.safetensors"}


@dataclass(frozen=True)
class Policy:
    job: PublicJob[Settings]
    revision: str
    """The base model's. The hub may have moved on since the adapter was trained."""
    adapter: Path | None = None
    """A folder, or a release's file."""

    def get_or_compute(
        self, question: str, details: list[Any], answer: Callable[[Path, Path | None], T]
    ) -> T:
        """`answer` gets the base model's folder and the adapter's. Its result is kept for this very model."""

        def compute() -> T:
            with self._adapter_folder() as adapter:
                return answer(self._base_folder(), adapter)

        return self.job.cache.get_or_compute([question, *self._identity(), *details], compute)

    def drafts(self, prompts: list[str], sampling: Sampling) -> Drafts:
        """Kept, so that another judge sees the same replies and a new adapter leaves the base's alone."""

        def write(lacking: list[str]) -> Iterator[Drafts]:
            from hushtune.models.generation import generate_replies

            with self._adapter_folder() as adapter:
                yield from generate_replies(self._base_folder(), adapter, lacking, sampling)

        # A reply can depend on its batch, and so on the release that picked the other prompts.
        question = ["drafts/2", *self._identity(), asdict(sampling), hash_json(prompts)]
        return self.job.cache.get_or_compute_many(question, prompts, write)

    def replies(self, prompts: list[str], max_tokens: int) -> dict[str, str]:
        """The likeliest token at each step."""
        return {prompt: some[0][0] for prompt, some in self.drafts(prompts, Sampling(max_tokens)).items()}

    def drift_from(self, reference: "Policy", replies: dict[str, str]) -> Json:
        """The fields of `Drift`. The reference's adapter has to be a folder."""
        max_tokens = self.job.settings.align.max_tokens

        def measure(folder: Path, adapter: Path | None) -> Json:
            from hushtune.models.likelihood import measure_drift

            return asdict(measure_drift(folder, reference.adapter, adapter, replies, max_tokens))

        return self.get_or_compute("drift/2", [reference._identity(), replies, max_tokens], measure)

    def _identity(self) -> list[str | None]:
        weights = self.adapter / _WEIGHTS if self.adapter and self.adapter.is_dir() else self.adapter
        return [self.revision, hash_path(weights) if weights else None]

    def _base_folder(self) -> Path:
        return hub.fetch(self.job.settings.align.model, self.job.root, self.revision)

    @contextmanager
    def _adapter_folder(self) -> Iterator[Path | None]:
        if self.adapter is None or self.adapter.is_dir():
            yield self.adapter
            return
        from hushtune.models.adapters import lora_config

        with tempfile.TemporaryDirectory() as folder:
            lora_config(_release_settings(self.adapter)["finetune.lora_rank"]).save_pretrained(folder)
            shutil.copyfile(self.adapter, Path(folder) / _WEIGHTS)
            yield Path(folder)


def find_tuned_models(job: PublicJob[Settings]) -> dict[str, Policy]:
    adapters = {name: job.inputs[key] for name, key in _INPUTS.items() if key in job.inputs}
    return {name: Policy(job, _revision(job, adapter), adapter) for name, adapter in adapters.items()}


def base_of(tuned: Policy) -> Policy:
    return Policy(tuned.job, tuned.revision)


def _revision(job: PublicJob[Settings], adapter: Path) -> str:
    if not adapter.is_dir():
        return str(_release_settings(adapter)["align.model"])
    trained_on = json.loads((adapter / "adapter_config.json").read_text())["revision"]
    return str(trained_on or hub.resolve_revision(job.settings.align.model, job.root))


def _release_settings(release: Path) -> dict[str, Any]:
    return dict(read_document(release.with_suffix(".json"))["settings"])
