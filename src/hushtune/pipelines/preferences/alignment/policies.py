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
    """A language model: `align.model` at one revision, with or without an adapter. Its outputs are cached."""

    job: PublicJob[Settings]
    revision: str
    """The base model's. The hub may have moved on since the adapter was trained."""
    adapter: Path | None = None
    """A folder, or a release's file."""

    def without_adapter(self) -> "Policy":
        """Return the base model that this one was tuned from."""
        return Policy(self.job, self.revision)

    def get_or_compute(
        self, question: str, details: list[Any], answer: Callable[[Path, Path | None], T]
    ) -> T:
        """Return the cached result of `answer` for this very model, computing it if it is not there.

        `answer` gets the base model's folder and the adapter's. `question` and `details` go into the cache
        key.
        """

        def compute() -> T:
            """Call `answer` with the folders of the base model and the adapter."""
            with self._open_adapter_folder() as adapter:
                return answer(self._fetch_base_model(), adapter)

        return self.job.cache.get_or_compute([question, *self._build_cache_key(), *details], compute)

    def generate_candidates(self, prompts: list[str], sampling: Sampling) -> Drafts:
        """Return this model's sampled replies to each prompt.

        They are cached, so that another judge sees the same replies and a new adapter leaves the base's
        alone.
        """

        def generate(lacking: list[str]) -> Iterator[Drafts]:
            """Load this model, and yield its replies to the prompts that the cache lacks."""
            from hushtune.models.generation import generate_replies

            with self._open_adapter_folder() as adapter:
                yield from generate_replies(self._fetch_base_model(), adapter, lacking, sampling)

        # A reply can depend on its batch, and so on the release that picked the other prompts.
        question = ["drafts/3", *self._build_cache_key(), asdict(sampling), hash_json(prompts)]
        return self.job.cache.get_or_compute_many(question, prompts, generate)

    def generate_greedily(self, prompts: list[str], max_tokens: int) -> dict[str, str]:
        """Return this model's reply to each prompt, taking the likeliest token at each step."""
        return {
            prompt: some[0][0]
            for prompt, some in self.generate_candidates(prompts, Sampling(max_tokens)).items()
        }

    def measure_drift_from(self, reference: "Policy", replies: dict[str, str]) -> Json:
        """Return this model's KL divergence from `reference` on the replies, and their perplexity under it.

        The reference's adapter has to be a folder.
        """
        max_tokens = self.job.settings.align.max_tokens

        def measure(folder: Path, adapter: Path | None) -> Json:
            """Load the model from these folders, and return its drift from the reference."""
            from hushtune.models.likelihood import measure_drift

            return asdict(measure_drift(folder, reference.adapter, adapter, replies, max_tokens))

        return self.get_or_compute("drift/3", [reference._build_cache_key(), replies, max_tokens], measure)

    def _build_cache_key(self) -> list[str | None]:
        """Return what identifies this model in the cache: the base's revision and the adapter's hash."""
        weights = self.adapter / _WEIGHTS if self.adapter and self.adapter.is_dir() else self.adapter
        return [self.revision, hash_path(weights) if weights else None]

    def _fetch_base_model(self) -> Path:
        """Return the base model's folder, downloading it if need be."""
        return hub.fetch(self.job.settings.align.model, self.job.root, self.revision)

    @contextmanager
    def _open_adapter_folder(self) -> Iterator[Path | None]:
        """Yield the adapter as a folder that PEFT can load: a temporary one if it is a release's file."""
        if self.adapter is None or self.adapter.is_dir():
            yield self.adapter
            return
        from hushtune.models.adapters import lora_config

        with tempfile.TemporaryDirectory() as folder:
            lora_config(_read_release_settings(self.adapter)["finetune.lora_rank"]).save_pretrained(folder)
            shutil.copyfile(self.adapter, Path(folder) / _WEIGHTS)
            yield Path(folder)


def find_tuned_models(job: PublicJob[Settings]) -> dict[str, Policy]:
    """Return the aligned model and each baseline that is among the stage's inputs, by name."""
    adapters = {name: job.inputs[key] for name, key in _INPUTS.items() if key in job.inputs}
    return {
        name: Policy(job, _read_base_revision(job, adapter), adapter) for name, adapter in adapters.items()
    }


def _read_base_revision(job: PublicJob[Settings], adapter: Path) -> str:
    """Return the revision of the base model on which an adapter was trained."""
    if not adapter.is_dir():
        return str(_read_release_settings(adapter)["align.model"])
    trained_on = json.loads((adapter / "adapter_config.json").read_text())["revision"]
    return str(trained_on or hub.resolve_revision(job.settings.align.model, job.root))


def _read_release_settings(release: Path) -> dict[str, Any]:
    """Return the settings under which a release was made, from the excerpt beside its file."""
    return dict(read_document(release.with_suffix(".json"))["settings"])
