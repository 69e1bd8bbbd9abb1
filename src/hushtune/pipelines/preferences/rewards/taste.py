"""The taste that a run serves: one cluster's released reward, or for each prompt one drawn by its share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.errors import BadInput
from hushtune.base.files import digest_of
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.preferences.rewards.scoring import Rewards
from hushtune.pipelines.preferences.settings import Settings


@dataclass(frozen=True)
class Taste:
    rewards: Rewards
    slot: int | None
    """The cluster's place among those released. None draws one for each prompt."""
    seed: int = 0
    embedder: str = ""
    root: Path = Path()

    @classmethod
    def served_by(cls, job: PublicJob[Settings]) -> "Taste":
        rewards, settings = Rewards.from_files(job.inputs), job.settings
        return cls(
            rewards, slot_of(rewards, settings.pairs.cluster), settings.seed, settings.embed.model, job.root
        )

    def slot_for(self, prompt: str) -> int:
        """A prompt's draw does not depend on other prompts."""
        if self.slot is not None:
            return self.slot
        shares = self.rewards.reward["shares"]
        return int(
            np.random.default_rng([self.seed, int(digest_of(prompt), 16)]).choice(len(shares), p=shares)
        )

    def scores(self, prompts: Sequence[str], replies: Sequence[str]) -> Floats:
        table = self.rewards.scores(prompts, replies, self.embedder, self.root)
        return table[np.arange(len(table)), [self.slot_for(prompt) for prompt in prompts]]


def slot_of(rewards: Rewards, cluster: int | str | None) -> int | None:
    """From `pairs.cluster`. Opposed tastes cancel in one model, so the tuned recipe serves the largest.
    The paper's clusters are no tastes, and it mixes them."""
    clusters = rewards.reward["clusters"].tolist()
    if (cluster is None and rewards.recipe == "tuned") or (len(clusters) == 1 and cluster in (None, "all")):
        return int(rewards.reward["shares"].argmax())
    if cluster in (None, "all"):
        return None
    if cluster not in clusters:
        raise BadInput(f"pairs.cluster is {cluster}, and the released clusters are {clusters}.")
    return int(clusters.index(cluster))
