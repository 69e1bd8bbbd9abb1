"""The paper recipe's stages."""

from hushtune.engine.settings import PRIVACY_KEYS
from hushtune.engine.stage import PrivateStage, ReleaseStage
from hushtune.pipelines.preferences.recipes.base import make_embed_stage
from hushtune.pipelines.preferences.recipes.paper import private, reply_features
from hushtune.pipelines.preferences.settings import Settings, list_section_keys


def build_embed_stage() -> PrivateStage[Settings]:
    """Return the paper recipe's embed stage."""
    about = "embed each reply with its prompt, in the vault"
    return make_embed_stage(reply_features.embed_differences, about, variant="")


def build_releases(settings: Settings) -> list[ReleaseStage[Settings]]:
    """Return the paper recipe's pca, cluster and reward stages, which are the same under any settings."""
    return [
        ReleaseStage(
            "pca",
            "the main directions of chosen minus rejected, by DP-PCA",
            private.release_basis,
            after=("embed",),
            reads=(*PRIVACY_KEYS, "pca.dimensions", "pca.share"),
        ),
        ReleaseStage(
            "cluster",
            "clusters of pairs by DP-KMeans, and their noisy sizes",
            private.release_clusters,
            after=("embed", "pca"),
            reads=(*PRIVACY_KEYS, "cluster.count", "cluster.iterations", "cluster.share"),
        ),
        ReleaseStage(
            "reward",
            "a reward for each cluster, by DP-SGD",
            private.release_rewards,
            after=("embed", "pca", "cluster"),
            reads=(*PRIVACY_KEYS, *list_section_keys("reward")),
        ),
    ]
