"""Scoring replies with the released rewards. This is post-processing, and costs no budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, hash_json, hash_path, read_document
from hushtune.base.formats import read_arrays, read_parquet
from hushtune.engine.jobs import PublicJob
from hushtune.models import hub
from hushtune.pipelines.preferences.agreement import Scorer
from hushtune.pipelines.preferences.recipes.paper import kmeans as paper_features
from hushtune.pipelines.preferences.recipes.tuned import reply_features as tuned_features
from hushtune.pipelines.preferences.settings import Settings

# Each has pair_features, margins and scorer.
FEATURES: dict[str, ModuleType] = {"paper": paper_features, "tuned": tuned_features}


@dataclass(frozen=True)
class Rewards:
    pca: Arrays
    reward: Arrays
    embedding: Json
    """The embedder's revision and settings, as they were when the rewards were trained."""
    recipe: str = "paper"

    @classmethod
    def from_releases(cls, arrays: Mapping[str, Arrays], excerpts: Mapping[str, Json]) -> "Rewards":
        excerpt = excerpts["reward"]
        if excerpt["parents"]["pca"] != excerpts["pca"]["id"]:
            raise BadInput("The releases in out/ come from different runs. To match them: hushtune run")
        embedding, recipe = excerpt["inputs"]["embed"]["settings"], excerpt["settings"]["reward.recipe"]
        return cls(arrays["pca"], arrays["reward"], embedding, recipe)

    @classmethod
    def from_files(cls, files: Mapping[str, Path]) -> "Rewards":
        stages = ("pca", "reward")
        arrays = {stage: read_arrays(files[f"releases/{stage}.safetensors"]) for stage in stages}
        return cls.from_releases(
            arrays, {stage: read_document(files[f"releases/{stage}.json"]) for stage in stages}
        )

    @classmethod
    def in_folder(cls, out: Path) -> "Rewards":
        files = {f"releases/{path.name}": path for path in out.glob("releases/*")}
        try:
            rewards = cls.from_files(files)
            is_whole = rewards._is_whole()
        except (KeyError, TypeError):
            is_whole = False
        if not is_whole:
            raise BadInput(
                f"{out} has no reward, or a damaged one. To get it: dvc pull, or hushtune run --until reward"
            )
        return rewards

    def _is_whole(self) -> bool:
        return (
            self.recipe in FEATURES
            and {"weights", "shares", "clusters"} <= self.reward.keys()
            and isinstance(self.embedding["embed.model"], str)
            and isinstance(self.embedding["embed.max_tokens"], int)
        )

    def embedder(self, model: str, root: Path) -> tuple[Path, int, str | None]:
        """Its folder, its length limit and its prompt."""
        folder = hub.fetch(model, root, self.embedding["embed.model"])
        return folder, self.embedding["embed.max_tokens"], self.embedding.get("embed.prompt")

    def scorer(self, model: str, root: Path) -> Scorer:
        """It gives a row a reply and a column a kept cluster, and keeps the embedder loaded."""
        folder, max_tokens, prompt = self.embedder(model, root)
        return FEATURES[self.recipe].scorer(folder, max_tokens, self.pca, self.reward["weights"], prompt)

    def margins(self, features: Arrays) -> Floats:
        """Chosen minus rejected, with a column a kept cluster, from this recipe's `pair_features`."""
        return np.asarray(FEATURES[self.recipe].margins(features, self.pca, self.reward["weights"]))


def score_candidates(job: PublicJob[Settings]) -> Floats:
    """Shaped (prompt, reply, cluster). They are kept, so that a new filter or seed embeds nothing."""
    candidates, rewards = read_parquet(job.inputs["candidates.parquet"]), Rewards.from_files(job.inputs)

    def compute() -> list[list[float]]:
        prompts = [row["prompt"] for row in candidates for _ in row["replies"]]
        replies = [reply for row in candidates for reply in row["replies"]]
        return rewards.scorer(job.settings.embed.model, job.root)(prompts, replies).tolist()

    names = ("candidates.parquet", "releases/pca.json", "releases/reward.json")
    table = job.cache.get_or_compute(
        ["scores", {name: hash_path(job.inputs[name]) for name in names}], compute
    )
    return np.array(table).reshape(len(candidates), -1, len(rewards.reward["shares"]))


@dataclass(frozen=True)
class ClusterReward:
    rewards: Rewards
    slot: int | None
    """The cluster's place among those released. None draws one for each prompt."""
    seed: int = 0
    embedder: str = ""
    root: Path = Path()

    @classmethod
    def served_by(cls, job: PublicJob[Settings]) -> "ClusterReward":
        rewards, settings = Rewards.from_files(job.inputs), job.settings
        return cls(
            rewards,
            find_cluster_index(rewards, settings.pairs.cluster),
            settings.seed,
            settings.embed.model,
            job.root,
        )

    def slot_for(self, prompt: str) -> int:
        """A prompt's draw does not depend on other prompts."""
        if self.slot is not None:
            return self.slot
        shares = self.rewards.reward["shares"]
        return int(
            np.random.default_rng([self.seed, int(hash_json(prompt), 16)]).choice(len(shares), p=shares)
        )

    def scores(self, prompts: Sequence[str], replies: Sequence[str]) -> Floats:
        table = self._scorer(prompts, replies)
        slots = {prompt: self.slot_for(prompt) for prompt in set(prompts)}
        return table[np.arange(len(table)), [slots[prompt] for prompt in prompts]]

    @cached_property
    def _scorer(self) -> Scorer:
        return self.rewards.scorer(self.embedder, self.root)


def find_cluster_index(rewards: Rewards, cluster: int | str | None, key: str = "pairs.cluster") -> int | None:
    """From `pairs.cluster`. Opposed tastes cancel in one model, so the tuned recipe serves the largest.
    The paper's clusters are no tastes, and it mixes them."""
    clusters = rewards.reward["clusters"].tolist()
    if (cluster is None and rewards.recipe == "tuned") or (len(clusters) == 1 and cluster in (None, "all")):
        return int(rewards.reward["shares"].argmax())
    if cluster in (None, "all"):
        return None
    if cluster not in clusters:
        raise BadInput(f"{key} is {cluster}, and the released clusters are {clusters}.")
    return int(clusters.index(cluster))
