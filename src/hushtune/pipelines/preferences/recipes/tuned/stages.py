"""The tuned recipe's stages."""

from dataclasses import replace

from hushtune.engine.settings import PRIVACY_KEYS
from hushtune.engine.stage import PrivateStage, ReleaseStage
from hushtune.pipelines.preferences.recipes.base import make_embed_stage
from hushtune.pipelines.preferences.recipes.tuned import batches, private, reply_features
from hushtune.pipelines.preferences.recipes.tuned.clusters import is_clustering_on
from hushtune.pipelines.preferences.settings import Settings


def build_embed_stage() -> PrivateStage[Settings]:
    """Return the tuned recipe's embed stage."""
    about = "compute each pair's features, in the vault"
    stage = make_embed_stage(reply_features.embed_pairs, about, variant="tuned")
    return replace(stage, later_arrays=("lengths",))


def build_releases(settings: Settings) -> list[ReleaseStage[Settings]]:
    """Return the tuned recipe's pca, cluster and reward stages, in the form that the settings select."""
    first_two = _build_clustering_stages() if is_clustering_on(settings) else _build_counting_stages()
    reward = ReleaseStage(
        "reward",
        "a reward for each cluster by noisy gradient descent, and its noisy agreement",
        private.release_rewards,
        after=("embed", "pca", "cluster"),
        reads=(*PRIVACY_KEYS, "reward.recipe", "tuned.steps"),
        variant="tuned",
        merge_batch=batches.update_rewards,
    )
    return [*first_two, reward]


def _build_clustering_stages() -> list[ReleaseStage[Settings]]:
    """Return the pca and cluster stages that group raters by taste."""
    return [
        ReleaseStage(
            "pca",
            "a count of raters, and directions in which tastes differ (with few raters, a reward gradient)",
            private.release_taste_directions,
            after=("embed",),
            reads=(*PRIVACY_KEYS, "pca.dimensions"),
            variant="raters",
            frozen_across_batches=True,
        ),
        ReleaseStage(
            "cluster",
            "clusters of raters, and their sizes (with few raters, a reward gradient)",
            private.release_clusters,
            after=("embed", "pca"),
            reads=(*PRIVACY_KEYS, "cluster.count", "cluster.iterations"),
            variant="raters",
            frozen_across_batches=True,
        ),
    ]


def _build_counting_stages() -> list[ReleaseStage[Settings]]:
    """Return the pca and cluster stages that only count the units, and put them all in one cluster."""
    return [
        ReleaseStage(
            "pca",
            "a noisy count of the units",
            private.release_unit_count,
            after=("embed",),
            reads=PRIVACY_KEYS,
            variant="tuned",
            frozen_across_batches=True,
        ),
        ReleaseStage(
            "cluster",
            "one cluster of all the units, at no cost",
            private.release_single_cluster,
            after=("embed", "pca"),
            reads=PRIVACY_KEYS,
            variant="tuned",
            frozen_across_batches=True,
        ),
    ]
