"""The paper recipe, which follows DPPrefSyn (arXiv 2605.30808).

Method
------
1. embed (`reply_features`): each reply is embedded together with its prompt. A pair becomes one row: the
   chosen reply's embedding minus the rejected one's. This stays in the vault.
2. pca (`private.release_basis`): DP-PCA finds the rows' main directions. From here on a row is projected onto
   them, and scaled to length 1.
3. cluster (`private.release_clusters`, `kmeans`): DP-KMeans groups the rows, from fixed centres. A noisy
   histogram gives the clusters' sizes, and small clusters are dropped.
4. reward (`private.release_rewards`): DP-SGD trains a linear Bradley-Terry model for each cluster.

Scoring and the holdout do not use a pair's row. They project each reply's embedding and scale it to length 1
by itself, and a margin is the difference of the two replies' rewards (`reply_features`).

It clusters signed differences, which groups pairs by their label more than raters by taste. So by default
each public prompt is labelled by a cluster that is drawn by its size. The recipe takes no batches.

Privacy claim
-------------
The three releases, with the topics if they are on, are (`privacy.epsilon`, `privacy.delta`)-DP for adding or
removing one unit: a record, or a user with all their rows. Private rows reach the three releases only through
these Gaussian sums. They are called from `private.py`, but for the holdout's, which is in
`preferences.holdout`. The topics have a sum of their own, in `preferences.topics.private`. Sensitivities are
in L2, and the clipping is in `privacy.mechanisms.clipping`.

| Event | Times | One unit adds | Sensitivity | Clipped in |
|---|---|---|---|---|
| second_moment | 1 | its rows' outer products | 1 | `clipped_second_moment` |
| lloyd_step | `cluster.iterations` | (row, 1) to each row's cluster | root 2 | `clipped_sums` |
| histogram | 1 | 1 to each row's cluster | 1 | `clipped_sums` |
| gradient | `reward.steps` | its gradients, if it is sampled | `reward.l2_clip_norm` | `clipped_sums` |
| holdout | 1, if on | its mean points in 3 figures | root 3 | `clipped_sums` |

All that a unit adds, over all its rows and all clusters, is clipped as one vector. For a gradient each unit
is sampled independently, at the rate `reward.epochs` / `reward.steps`. `budget.py` sets each sum's noise from
the settings alone. `canaries.py` has the audit's experiments, but for the holdout's and the topics', which
are in `preferences.canaries`.

The clipping bounds a unit's effect only if no unit changes another's rows. So these must treat each pair
apart, given public settings and earlier noisy results: `reply_features.embed_pairs` and
`compute_margins`, `projection.project_rows`, `kmeans.assign_to_nearest`, and the holdout's split by a hash of
each unit. The rest of `kmeans` sees noisy sums alone. No exact count is used anywhere. A reader's scaling
comes from public text alone, and the pca release carries it as it is.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.engine.forecast import Forecast
from hushtune.pipelines.preferences.recipes.base import (
    ClusterSummary,
    RewardRecipe,
    remark_on_ignored_settings,
)
from hushtune.pipelines.preferences.recipes.paper import budget, canaries, reply_features, stages
from hushtune.pipelines.preferences.settings import Settings

MIN_MARGIN = 0.5
_IGNORED_SETTINGS = ("tuned.steps", "pairs.min_confidence")


def _resolve_settings(settings: Settings) -> Settings:
    """Return the settings with the paper's margin in place of a null `pairs.min_margin`.

    Raises:
        BadInput: If the shares of epsilon leave nothing for the reward.
    """
    if settings.pca.share + settings.cluster.share + (settings.topics.share or 0) >= 1:
        raise BadInput(
            "topics.share, pca.share and cluster.share add up to 1 or more, which leaves reward nothing."
        )
    if settings.pairs.min_margin is not None:
        return settings
    pairs = settings.pairs.model_copy(update={"min_margin": MIN_MARGIN})
    return settings.model_copy(update={"pairs": pairs})


def _list_remarks(settings: Settings) -> list[str]:
    """Return a note on the changed settings that this recipe does not read, if there are any."""
    return remark_on_ignored_settings(settings, _IGNORED_SETTINGS)


def _refine_forecast(settings: Settings, forecast: Forecast) -> Forecast:
    """Replace the forecast's outlook with a warning that this recipe has not worked on real votes."""
    text = "The paper recipe was at chance on real votes, at any size and epsilon."
    return replace(forecast, outlook="untested", text=text)


def _summarize_clusters(arrays: Mapping[str, Arrays], excerpts: Mapping[str, Json]) -> ClusterSummary:
    """Return the released clusters' noisy sizes and shares, and a sentence on them for the report."""
    clusters = arrays["cluster"]
    description = (
        f"The paper recipe found {len(clusters['shares'])} clusters of pairs by DP-KMeans, and kept "
        f"{np.count_nonzero(clusters['shares'])}. It groups pairs and not raters, so a cluster need not be "
        "anyone's taste."
    )
    noise = {event["name"]: event["noise_multiplier"] for event in excerpts["cluster"]["events"]}
    return ClusterSummary(description, clusters["noisy_sizes"], clusters["shares"], noise["histogram"])


PAPER = RewardRecipe(
    name="paper",
    build_embed_stage=stages.build_embed_stage,
    embed_pairs=reply_features.embed_pairs,
    build_releases=stages.build_releases,
    plan_events=budget.plan_events,
    build_experiments=canaries.build_experiments,
    resolve_settings=_resolve_settings,
    list_remarks=_list_remarks,
    refine_forecast=_refine_forecast,
    build_featurizer=reply_features.build_featurizer,
    compute_margins=reply_features.compute_margins,
    build_scorer=reply_features.build_scorer,
    mixes_clusters=True,
    pair_filter_keys=("pairs.min_margin",),
    usual_min_margin=MIN_MARGIN,
    summarize_clusters=_summarize_clusters,
)
