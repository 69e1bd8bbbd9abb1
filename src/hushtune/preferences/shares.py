"""How privacy.epsilon is shared out. The events depend on settings alone, never on the data."""

from functools import lru_cache

from hushtune.preferences.settings import Cluster, Finetune, Pca, Reward, Settings
from hushtune.preferences.tuned import shares as tuned_shares
from hushtune.privacy.accounting import calibrate
from hushtune.privacy.events import GaussianEvent
from hushtune.settings import PrivacySettings

Events = dict[str, list[GaussianEvent]]


# Of privacy.epsilon, under the paper recipe.
_HOLDOUT_SHARE = 0.3


def events(settings: Settings) -> Events:
    """By release stage."""
    if settings.reward.recipe == "tuned":
        planned = tuned_shares.events(settings)
    else:
        held = settings.data.holdout is not None
        planned = _paper(settings.privacy, settings.pca, settings.cluster, settings.reward, held)
    if settings.finetune.epsilon is None:
        return planned
    return planned | {"finetune": _finetune(settings.finetune, settings.privacy.delta)}


@lru_cache(maxsize=16)
def _finetune(finetune: Finetune, delta: float) -> list[GaussianEvent]:
    def at(noise: float) -> list[GaussianEvent]:
        return [GaussianEvent("dpo_gradient", noise, finetune.steps, finetune.epochs / finetune.steps)]

    assert finetune.epsilon is not None
    return at(calibrate(at, finetune.epsilon, delta))


@lru_cache(maxsize=16)
def _paper(privacy: PrivacySettings, pca: Pca, cluster: Cluster, reward: Reward, held_out: bool) -> Events:
    """PCA, clustering and the holdout each get their share as if alone. The reward takes all that fits."""

    def holdout_at(noise: float) -> list[GaussianEvent]:
        return [GaussianEvent("holdout", noise)]

    def pca_at(noise: float) -> list[GaussianEvent]:
        return [GaussianEvent("second_moment", noise)]

    def cluster_at(noise: float) -> list[GaussianEvent]:
        return [GaussianEvent("lloyd_step", noise, cluster.iterations), GaussianEvent("histogram", noise)]

    def reward_at(noise: float) -> list[GaussianEvent]:
        return [GaussianEvent("gradient", noise, reward.steps, reward.epochs / reward.steps)]

    epsilon, delta = privacy.epsilon, privacy.delta
    for_pca = pca_at(calibrate(pca_at, epsilon * pca.share, delta))
    for_cluster = cluster_at(calibrate(cluster_at, epsilon * cluster.share, delta))
    for_holdout = holdout_at(calibrate(holdout_at, epsilon * _HOLDOUT_SHARE, delta)) if held_out else []
    others = for_pca + for_cluster + for_holdout
    for_reward = reward_at(calibrate(lambda noise: others + reward_at(noise), epsilon, delta))
    return {"pca": for_pca, "cluster": for_cluster, "reward": for_reward + for_holdout}
