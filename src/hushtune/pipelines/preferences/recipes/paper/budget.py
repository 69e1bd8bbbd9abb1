"""How the paper recipe shares out `privacy.epsilon`. The events depend on settings alone."""

from functools import lru_cache

from hushtune.engine.settings import PrivacySettings
from hushtune.pipelines.preferences.recipes.base import Events
from hushtune.pipelines.preferences.settings import Cluster, Pca, Reward, Settings
from hushtune.pipelines.preferences.topics import stages as topics
from hushtune.privacy.accounting import calibrate, calibrate_events
from hushtune.privacy.events import GaussianEvent

# Of privacy.epsilon.
_HOLDOUT_SHARE = 0.3


def plan_events(settings: Settings) -> Events:
    """Return the privacy events of the pca, cluster and reward stages."""
    has_holdout = settings.data.holdout is not None
    reserved = tuple(topics.plan_events(settings).get("topics", ()))
    return _calibrate_events(
        settings.privacy, settings.pca, settings.cluster, settings.reward, has_holdout, reserved
    )


@lru_cache(maxsize=16)
def _calibrate_events(
    privacy: PrivacySettings,
    pca: Pca,
    cluster: Cluster,
    reward: Reward,
    has_holdout: bool,
    reserved: tuple[GaussianEvent, ...],
) -> Events:
    """Find the noise of each stage's sums, so that they and the `reserved` events cost `privacy.epsilon`.

    PCA, clustering and the holdout each get their share of epsilon as if alone. The reward takes all that
    still fits when everything is composed.
    """

    def make_pca_events(noise: float) -> list[GaussianEvent]:
        """Return DP-PCA's event at this noise multiplier."""
        return [GaussianEvent("second_moment", noise)]

    def make_cluster_events(noise: float) -> list[GaussianEvent]:
        """Return DP-KMeans' events at this noise multiplier."""
        return [GaussianEvent("lloyd_step", noise, cluster.iterations), GaussianEvent("histogram", noise)]

    def make_holdout_events(noise: float) -> list[GaussianEvent]:
        """Return the holdout's event at this noise multiplier."""
        return [GaussianEvent("holdout", noise)]

    def make_reward_events(noise: float) -> list[GaussianEvent]:
        """Return DP-SGD's sampled event at this noise multiplier."""
        return [GaussianEvent("gradient", noise, reward.steps, reward.epochs / reward.steps)]

    epsilon, delta = privacy.epsilon, privacy.delta
    for_pca = calibrate_events(make_pca_events, epsilon * pca.share, delta)
    for_cluster = calibrate_events(make_cluster_events, epsilon * cluster.share, delta)
    for_holdout = (
        calibrate_events(make_holdout_events, epsilon * _HOLDOUT_SHARE, delta) if has_holdout else []
    )
    others = [*for_pca, *for_cluster, *for_holdout, *reserved]
    reward_noise = calibrate(lambda noise: others + make_reward_events(noise), epsilon, delta)
    return {"pca": for_pca, "cluster": for_cluster, "reward": make_reward_events(reward_noise) + for_holdout}
