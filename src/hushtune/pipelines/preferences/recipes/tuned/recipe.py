"""The tuned recipe: a linear Bradley-Terry reward for each group of raters who share a taste.

Method
------
1. embed (`reply_features`): a reply becomes a row of features: the encoder's middle layer, counts of its
   `style`, its relevance and, if there is a reader, that model's states (`recipes.reader_features`). A pair
   is the chosen row minus the rejected one, with an angle for how much `risk` its request has. Training takes
   only the pair's direction. The reward has one set of weights for any request, and one that applies with
   the risk. All this stays in the vault.
2. pca (`private.release_taste_directions`): counts the units. Then it splits each rater's votes in two, and
   finds the directions that both halves share: those of the raters' tastes, be they common or opposed. With
   a reader it looks only along the directions in which public replies differ most.
3. cluster (`private.release_clusters`, `clusters`): groups the raters along those directions by spherical
   k-means, and counts each group.
4. reward (`private.release_rewards`, `descent`): trains all clusters' rewards together by full-batch noisy
   gradient descent. With a reader, public pairs push against junk (`common_sense`). Several clusters are
   shrunk toward a shared reward. A test then turns a margin into the chance that a person agrees
   (`calibration`). It is either of the halfway weights, on a validation split that trains too from then on,
   or of the final weights less each unit's own part, to first order (leave-one-out).

The stages keep their names when they do something else:

- Raters are clustered only if the rater is the protected unit and `cluster.count` is over 1. Otherwise pca
  only counts the units (`private.release_unit_count`), and cluster reads no private data
  (`private.release_single_cluster`).
- If the noisy count is too low for clusters, about 300 raters at epsilon 2, the sums of pca and cluster
  measure the shared reward's first gradient instead (`few_raters`).
- A later batch keeps the directions and clusters, and updates the rewards (`batches`). It spends a whole
  `privacy.epsilon` again, on units that no release has used.

Privacy claim
-------------
The three releases, with the topics if they are on, are (`privacy.epsilon`, `privacy.delta`)-DP for adding or
removing one unit: a record, or a user with all their rows. Private rows reach the three releases only through
these Gaussian sums, which are called from `private`, `few_raters`, `batches`, `measurements` and
`preferences.holdout`. The topics have a sum of their own, in `preferences.topics.private`. Sensitivities are
in L2, and the clipping is in `privacy.mechanisms`. Shares are of the precision that the budget buys, and an
event with several sums divides its share among them.

| Event | Share | One unit adds | Sensitivity | Clipped in |
|---|---|---|---|---|
| unit_count | 1% | 1 | 1 | `clipped_sums` |
| taste_moment | 30% | the product of its two halves' directions | 1 | `clipped_cross_moment` |
| lloyd_step, each iteration | 8% | each half's direction, halved | 1 | `clipped_sums` |
| histogram | 2% | 1 to its cluster | 1 | `clipped_sums` |
| gradient, each step | the rest | the sum of its votes' gradients | 0.5 | `bradley_terry` |
| calibration | 5% | (p, 1 - p), for its mean point p | 1 | `clipped_sums` |
| typical_margin | 1% | (m, 1 - m), for its mean capped margin m | 1 | `clipped_sums` |
| longer_wins | 2% | (p, 1 - p), for its share p of longer picks | 1 | `clipped_sums` |
| holdout, if on | 10% | its mean points in 3 figures | root 3 | `clipped_sums` |

With few raters, taste_moment, lloyd_step and histogram are each a gradient, at sensitivity 0.5 and the same
noise multiplier. A batch takes histogram, gradient, calibration (2%), typical_margin, longer_wins and
holdout as above, and earlier_agreement (2%), which is like calibration. No sum is sampled, so the precisions
(1 / noise multiplier squared) add up exactly. `budget` sets them from the settings alone. The engine charges
those events, and `job.noise` holds a mechanism for each, which can draw no other noise. `canaries` has the
audit's experiments, but for the holdout's and the topics', which are in `preferences.canaries`.

The clipping bounds a unit's effect only if no unit changes another's rows. So these must treat each unit
apart, given public settings and earlier noisy results: `reply_features.ReplyFeatures.compute` and
`compute_margins`; `risk`; `projection.project_rows`; `project_rater_tastes`, `assign_to_nearest` and
`assign_rows` in `clusters`; `measurements.compute_leave_one_out_margins`; `batches._compute_test_margins`;
`compute_cluster_margins` and `margins_to_points`; the halves of a unit's own rows; and the splits by a hash
of each unit. The rest of `clusters`, and all of `descent`, `common_sense`, `calibration` and `batch_weights`,
see noisy results and public rows alone. Every choice between forms rests on settings or on a noisy count.
Whether there is a holdout rests on `data.holdout`.

The embed stage's arrays whose names begin with `public.` are computed from the contrasts in the package,
before any private pair is read. They alone are used with no noise, and the pca release carries the reader's
scaling as it is.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.engine.checks import RecordsCheck
from hushtune.engine.forecast import Forecast
from hushtune.pipelines.preferences.recipes.base import (
    ClusterSummary,
    RewardRecipe,
    remark_on_ignored_settings,
)
from hushtune.pipelines.preferences.recipes.tuned import (
    budget,
    canaries,
    clusters,
    preflight,
    reply_features,
    stages,
)
from hushtune.pipelines.preferences.recipes.tuned.batch_weights import Evidence
from hushtune.pipelines.preferences.settings import QUICK_MODEL, Settings

_IGNORED_SETTINGS = (
    "pca.share",
    "cluster.share",
    "reward.steps",
    "reward.epochs",
    "reward.learning_rate",
    "reward.l2_clip_norm",
)
# Of the default encoder's features.
_USUAL_WIDTH = 403


def _list_remarks(settings: Settings) -> list[str]:
    """Return notes on the changed settings that this recipe does not read, or that override others."""
    notes = remark_on_ignored_settings(settings, _IGNORED_SETTINGS)
    if settings.pairs.min_margin is not None:
        notes.append("pairs.min_margin is set, so it filters the pairs in place of pairs.min_confidence.")
    return notes


def _refine_forecast(settings: Settings, forecast: Forecast) -> Forecast:
    """Add to the forecast's text whether there will be enough raters to tell opposed tastes apart."""
    if not clusters.is_clustering_on(settings):
        return forecast
    (moment,) = (event for event in budget.plan_events(settings)["pca"] if event.name == "taste_moment")
    width = _USUAL_WIDTH + (0 if settings.embed.model == QUICK_MODEL else clusters.READER_DIRECTIONS)
    if forecast.units >= 1.6 * clusters.compute_fewest_raters(moment.noise_multiplier, width):
        return replace(forecast, text=f"{forecast.text} Opposed tastes can be told apart.")
    return replace(forecast, text=f"{forecast.text} Expect one shared taste.")


def _summarize_clusters(arrays: Mapping[str, Arrays], excerpts: Mapping[str, Json]) -> ClusterSummary:
    """Return the clusters' noisy sizes and shares over all batches, and what the report says of them."""
    description = _describe_clustering(arrays)
    if "evidence" in arrays["reward"]:
        # Every batch has added its own noisy counts.
        sizes = Evidence(*arrays["reward"]["evidence"]).sizes
        batches = 1 + len(excerpts["reward"]["earlier_charges"])
        sigma = _get_noise_multiplier(excerpts["reward"], "histogram") * math.sqrt(batches)
        return ClusterSummary(description, sizes, arrays["reward"]["shares"], sigma)
    sizes, shares = arrays["cluster"]["noisy_sizes"], arrays["cluster"]["shares"]
    if len(shares) == 1:
        # A lone cluster's size is the count of all units.
        sigma = _get_noise_multiplier(excerpts["pca"], "unit_count")
    else:
        sigma = _get_noise_multiplier(excerpts["cluster"], "histogram")
    return ClusterSummary(description, sizes, shares, sigma)


def _describe_clustering(arrays: Mapping[str, Arrays]) -> str:
    """Say in words which form the pca and cluster stages took, and how many tastes they found."""
    if "gradient" in arrays["pca"]:
        return (
            "There were too few raters to tell tastes apart, so the tuned recipe trained one shared reward. "
            "The pca and cluster stages spent their budget on its first gradient."
        )
    if "basis" not in arrays["pca"]:
        return (
            "The tuned recipe trained one shared reward. It looks for different tastes only if the rater is "
            "the protected unit and cluster.count is over 1."
        )
    count = len(arrays["cluster"]["shares"])
    return f"The tuned recipe found {'one shared taste' if count == 1 else f'{count} tastes'}."


def _get_noise_multiplier(excerpt: Json, event_name: str) -> float:
    """Return the noise multiplier of the named event in a release's excerpt of the ledger."""
    return float(next(e["noise_multiplier"] for e in excerpt["events"] if e["name"] == event_name))


TUNED = RewardRecipe(
    name="tuned",
    build_embed_stage=stages.build_embed_stage,
    embed_pairs=reply_features.embed_pairs,
    build_releases=stages.build_releases,
    plan_events=budget.plan_events,
    plan_batch_events=budget.plan_batch_events,
    build_experiments=canaries.build_experiments,
    list_remarks=_list_remarks,
    ingest_checks=(RecordsCheck(preflight.check_rater_column),),
    refine_forecast=_refine_forecast,
    build_featurizer=reply_features.build_featurizer,
    compute_margins=reply_features.compute_margins,
    build_scorer=reply_features.build_scorer,
    # Opposed tastes cancel in one model.
    mixes_clusters=False,
    pair_filter_keys=("pairs.min_margin", "pairs.min_confidence"),
    usual_min_margin=0.0,
    summarize_clusters=_summarize_clusters,
)
