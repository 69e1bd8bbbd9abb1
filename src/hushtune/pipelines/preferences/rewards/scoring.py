"""Scoring replies with the released rewards. This is post-processing, and costs no budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, hash_json, hash_path, read_document
from hushtune.base.formats import read_arrays, read_parquet
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.preferences.agreement import Scorer
from hushtune.pipelines.preferences.feature_models import FeatureModels, get_model_names
from hushtune.pipelines.preferences.recipes.base import RewardRecipe
from hushtune.pipelines.preferences.recipes.registry import RECIPES
from hushtune.pipelines.preferences.settings import Settings


@dataclass(frozen=True)
class Rewards:
    """The released rewards of all clusters, with what is needed to compute their features."""

    pca: Arrays
    reward: Arrays
    embedding: Json
    """The models' revisions and settings, as they were when the rewards were trained."""
    recipe: RewardRecipe
    """The recipe that trained them."""

    @classmethod
    def from_releases(cls, arrays: Mapping[str, Arrays], excerpts: Mapping[str, Json]) -> "Rewards":
        """Build the rewards from the pca and reward releases' arrays and ledger excerpts, given by stage."""
        excerpt = excerpts["reward"]
        if excerpt["parents"]["pca"] != excerpts["pca"]["id"]:
            raise BadInput("The releases in out/ come from different runs. To match them: hushtune run")
        recipe = RECIPES[excerpt["settings"]["reward.recipe"]]
        return cls(arrays["pca"], arrays["reward"], excerpt["inputs"]["embed"]["settings"], recipe)

    @classmethod
    def from_files(cls, files: Mapping[str, Path]) -> "Rewards":
        """Read the rewards from release files, given by their names under out/."""
        stages = ("pca", "reward")
        arrays = {stage: read_arrays(files[f"releases/{stage}.safetensors"]) for stage in stages}
        excerpts = {stage: read_document(files[f"releases/{stage}.json"]) for stage in stages}
        return cls.from_releases(arrays, excerpts)

    @classmethod
    def from_folder(cls, out: Path) -> "Rewards":
        """Read the rewards from a workspace's out/ or an export. Raise `BadInput` if they are not whole."""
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

    @classmethod
    def _from_pickle(cls, pca: Arrays, reward: Arrays, embedding: Json, recipe: str) -> "Rewards":
        """Rebuild the rewards from what `__reduce__` kept."""
        return cls(pca, reward, embedding, RECIPES[recipe])

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the recipe by its name, since it is made of functions."""
        return self._from_pickle, (self.pca, self.reward, self.embedding, self.recipe.name)

    def _is_whole(self) -> bool:
        """Return whether the arrays and embedder settings that scoring needs are all there."""
        return (
            {"weights", "shares", "clusters"} <= self.reward.keys()
            and isinstance(self.embedding["embed.model"], str)
            and isinstance(self.embedding["embed.max_tokens"], int)
        )

    def fetch_models(self, names: Json, root: Path) -> FeatureModels:
        """Fetch the features' models, which `names` gives by setting, at the revisions that were paid for."""
        return FeatureModels.from_release(self.embedding, names, root)

    def build_scorer(self, names: Json, root: Path) -> Scorer:
        """Load the models, and return a function that gives each reply its reward in every cluster."""
        return self.recipe.build_scorer(self.fetch_models(names, root), self.pca, self.reward["weights"])

    def compute_margins(self, features: Arrays) -> Floats:
        """Return each pair's chosen minus rejected reward, a column a cluster, from the recipe's features."""
        return self.recipe.compute_margins(features, self.pca, self.reward["weights"])


@dataclass(frozen=True)
class ClusterReward:
    """The one reward that labels replies: a single cluster's, or that of a cluster drawn for each prompt."""

    rewards: Rewards
    cluster_index: int | None
    """The cluster's place among those released. None draws one for each prompt."""
    seed: int = 0
    model_names: Json = field(default_factory=dict)
    """Where the features' models are, by setting."""
    root: Path = Path()

    @classmethod
    def from_job(cls, job: PublicJob[Settings]) -> "ClusterReward":
        """Read the released rewards among a stage's inputs, and select the one that `pairs.cluster` names."""
        rewards, settings = Rewards.from_files(job.inputs), job.settings
        index = find_cluster_index(rewards, settings.pairs.cluster)
        return cls(rewards, index, settings.seed, get_model_names(settings), job.root)

    def pick_cluster_index(self, prompt: str) -> int:
        """Return the index of the cluster that scores replies to this prompt: the fixed one, or a draw.

        A prompt's draw is by the clusters' shares, and does not depend on other prompts.
        """
        if self.cluster_index is not None:
            return self.cluster_index
        shares = self.rewards.reward["shares"]
        rng = np.random.default_rng([self.seed, int(hash_json(prompt), 16)])
        return int(rng.choice(len(shares), p=shares))

    def score(self, prompts: Sequence[str], replies: Sequence[str]) -> Floats:
        """Return the reward of each reply to its prompt."""
        table = self._scorer(prompts, replies)
        indices = {prompt: self.pick_cluster_index(prompt) for prompt in set(prompts)}
        return table[np.arange(len(table)), [indices[prompt] for prompt in prompts]]

    def __getstate__(self) -> dict[str, object]:
        """Return what is pickled: the released weights and the models' names, without the loaded models."""
        return {name: value for name, value in vars(self).items() if name != "_scorer"}

    @cached_property
    def _scorer(self) -> Scorer:
        """The function that scores replies under every cluster. It keeps the embedder loaded."""
        return self.rewards.build_scorer(self.model_names, self.root)


def find_cluster_index(rewards: Rewards, cluster: int | str | None, key: str = "pairs.cluster") -> int | None:
    """Turn a value of `pairs.cluster` into an index among the released clusters, or None to mix them all.

    Raises:
        BadInput: If no such cluster was released. The message calls the value `key`.
    """
    clusters = rewards.reward["clusters"].tolist()
    if cluster in (None, "all"):
        should_mix = cluster == "all" or rewards.recipe.mixes_clusters
        return None if should_mix and len(clusters) > 1 else int(rewards.reward["shares"].argmax())
    if cluster not in clusters:
        raise BadInput(f"{key} is {cluster}, and the released clusters are {clusters}.")
    return int(clusters.index(cluster))


def score_candidates(job: PublicJob[Settings]) -> Floats:
    """Return every candidate reply's reward in every cluster, shaped (prompt, reply, cluster).

    The scores are cached, so that a new filter or seed embeds nothing.
    """
    candidates, rewards = read_parquet(job.inputs["candidates.parquet"]), Rewards.from_files(job.inputs)

    def compute_scores() -> list[list[float]]:
        """Embed every candidate reply, and return its reward in each cluster."""
        prompts = [row["prompt"] for row in candidates for _ in row["replies"]]
        replies = [reply for row in candidates for reply in row["replies"]]
        return rewards.build_scorer(get_model_names(job.settings), job.root)(prompts, replies).tolist()

    names = ("candidates.parquet", "releases/pca.json", "releases/reward.json")
    key = ["scores", {name: hash_path(job.inputs[name]) for name in names}]
    table = job.cache.get_or_compute(key, compute_scores)
    return np.array(table).reshape(len(candidates), -1, len(rewards.reward["shares"]))
