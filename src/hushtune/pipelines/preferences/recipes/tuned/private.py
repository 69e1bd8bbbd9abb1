"""How the releases use private pairs. They reach a result only through `privacy.mechanisms`.

The claim assumes that each function that is given private rows here treats a unit apart from all others.
Those are `featuriser`, `project`, `nearest`, `margins`, `project_rater_tastes`, `clusters_of_rows`,
`context_of`, `in_context`, `tabulate_agreement`, `hash_units`, `topics.embedder`, and the learner's `unit_gradients`.
The rest of `rewards` gets noisy results alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from hushtune.base.arrays import Arrays, Flags, Floats, Integers
from hushtune.base.files import Json
from hushtune.engine.jobs import BaseRelease, ReleaseJob
from hushtune.engine.merging import NoisyTotal, merge_totals
from hushtune.engine.pipeline import PrivateFile
from hushtune.pipelines.preferences.agreement import (
    margins_to_points,
    measure_reply_lengths,
    tabulate_agreement,
)
from hushtune.pipelines.preferences.finetune import optimizer
from hushtune.pipelines.preferences.recipes.paper import kmeans
from hushtune.pipelines.preferences.recipes.tuned import calibration, clusters, reply_features
from hushtune.pipelines.preferences.recipes.tuned.batch_weights import Evidence, Fold
from hushtune.pipelines.preferences.recipes.tuned.descent import (
    L2_CLIP_NORM,
    Descent,
    InitialGradient,
    shrink_toward_shared,
)
from hushtune.pipelines.preferences.recipes.tuned.risk import context_of, in_context
from hushtune.pipelines.preferences.settings import Reward, Settings
from hushtune.pipelines.preferences.topics import selection
from hushtune.pipelines.preferences.units import hash_units, number_record_units
from hushtune.privacy.blocks import make_slices
from hushtune.privacy.mechanisms.dp_sgd import SampledRows, noisy_gradient
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.mechanisms.moments import noisy_cross_moment, noisy_second_moment
from hushtune.privacy.mechanisms.sums import noisy_counts, noisy_sums, noisy_wins
from hushtune.privacy.rows import normalize_rows
from hushtune.privacy.units import group_rows_by_unit
from hushtune.readers.layouts.pairs import iter_protected_pairs
from hushtune.readers.layouts.records import ReadOptions

if TYPE_CHECKING:
    from hushtune.privacy.mechanisms.bradley_terry import Gradients

_HELD = "held."
# Gives an empty batch's arrays their widths. Its own row is dropped.
_BLANK = {"prompt": "a", "chosen": "b", "rejected": "c"}
_PAIRS_A_BLOCK = 2**13

# Clipping makes more pairs from one user add little, and each takes time.
_PAIRS_PER_UNIT = 8


# The paper's expected batch. Dividing by less would let the noise swamp a small cluster.
_LEAST_BATCH = 4.0
# Beside an embedding of length 1. The count need not be as exact as the direction.
_COUNT_WEIGHT = 0.25


def ingest(settings: Settings, file: PrivateFile) -> Iterator[Json]:
    """Only the fields that are used, so that editing another column is no change."""
    return iter_protected_pairs(file.source, settings.protected_column(), ReadOptions(settings.data.columns))


def embed_paper(settings: Settings, pairs: Sequence[Json], models: dict[str, Path]) -> Iterator[Arrays]:
    for arrays in _in_blocks(kmeans.featuriser(*_embedder(settings, models)), pairs, settings.data.holdout):
        # Training needs the difference alone. The holdout keeps both sides, under other names.
        yield {name: rows for name, rows in arrays.items() if name not in ("chosen", "rejected")}


def embed_pairs(settings: Settings, pairs: Sequence[Json], models: dict[str, Path]) -> Iterator[Arrays]:
    return _in_blocks(reply_features.featuriser(*_embedder(settings, models)), pairs, settings.data.holdout)


def _in_blocks(
    features_of: Callable[[Sequence[Json]], Arrays], pairs: Sequence[Json], holdout: float | None = None
) -> Iterator[Arrays]:
    units = number_record_units(pairs)
    for block in make_slices(len(pairs), _PAIRS_A_BLOCK) or [slice(0)]:
        some = pairs[block]
        arrays = {name: rows[: len(some)] for name, rows in features_of(some or [_BLANK]).items()}
        yield split_off_holdout(arrays | {"units": units[block]}, some, holdout)


def _embedder(settings: Settings, models: dict[str, Path]) -> tuple[Path, int, str | None]:
    return models["embed.model"], settings.embed.max_tokens, settings.embed.prompt


def split_off_holdout(arrays: Arrays, pairs: Sequence[Json], share: float | None) -> Arrays:
    """Moves the held-out rows under names of their own, where training does not look."""
    if share is None:
        return arrays
    held = hash_units(pairs, "holdout") < share
    apart = {
        f"{_HELD}{name}": rows[held]
        for name, rows in (arrays | {"lengths": measure_reply_lengths(pairs)}).items()
    }
    return {name: rows[~held] for name, rows in arrays.items()} | apart


def held_out(arrays: Arrays) -> Arrays:
    """Empty without `data.holdout`. With it the names are there even if no unit was held out."""
    return {name.removeprefix(_HELD): rows for name, rows in arrays.items() if name.startswith(_HELD)}


def pca_paper(job: ReleaseJob[Settings]) -> Arrays:
    moment = noisy_second_moment(
        job.inputs["embed"]["differences"], job.inputs["embed"]["units"], job.noise["second_moment"]
    )
    return {"basis": np.linalg.eigh(moment)[1][:, ::-1][:, : job.settings.pca.dimensions]}


def cluster_paper(job: ReleaseJob[Settings]) -> Arrays:
    """DP-KMeans. The noisy histogram stands in for every cluster's size."""
    rows = kmeans.project_rows(job.inputs["embed"]["differences"], job.inputs["pca"]["basis"])
    units = job.inputs["embed"]["units"]
    centres = kmeans.make_initial_centres(job.settings.cluster.count, rows.shape[1])
    for _ in range(job.settings.cluster.iterations):
        centres = run_lloyd_step(rows, units, centres, job.noise["lloyd_step"])
    sizes = noisy_counts(kmeans.assign_to_nearest(rows, centres), units, len(centres), job.noise["histogram"])
    return {"centres": centres, "noisy_sizes": sizes, "shares": kmeans.compute_cluster_shares(sizes)}


def run_lloyd_step(rows: Floats, units: Integers, centres: Floats, mechanism: Gaussian) -> Floats:
    """One noisy sum gives every cluster's total and count. A unit-length row and its 1 have length root 2."""
    counted, nearest = np.column_stack([rows, np.ones(len(rows))]), kmeans.assign_to_nearest(rows, centres)
    return kmeans.moved_centres(
        centres, noisy_sums(counted, nearest, units, len(centres), math.sqrt(2), mechanism)
    )


def reward_paper(job: ReleaseJob[Settings]) -> Arrays:
    found, mechanism = job.inputs["cluster"], job.noise["gradient"]
    rows = kmeans.project_rows(job.inputs["embed"]["differences"], job.inputs["pca"]["basis"])
    kept = np.flatnonzero(found["shares"])
    used = np.isin(nearest := kmeans.assign_to_nearest(rows, found["centres"]), kept)
    slots, units = np.searchsorted(kept, nearest[used]), job.inputs["embed"]["units"][used]
    batch_sizes = np.maximum(mechanism.event.sampling_rate * found["noisy_sizes"][kept], _LEAST_BATCH)
    weights = train_dp_sgd(rows[used], slots, units, batch_sizes, job.settings.reward, mechanism)
    released = {"clusters": kept, "shares": found["shares"][kept], "weights": weights}
    if held := held_out(job.inputs["embed"]):
        margins = kmeans.margins(held, job.inputs["pca"], weights)
        released["holdout"] = holdout_rates(margins, released["shares"], held, job.noise["holdout"])
    return released


def train_dp_sgd(
    rows: Floats, slots: Integers, units: Integers, batch_sizes: Floats, settings: Reward, mechanism: Gaussian
) -> Floats:
    """A row of weights for each cluster, on the loss log(1 + exp(-weights . row)). The rate and the steps are
    settings, and `batch_sizes` is already noisy: an exact count in any of them would leak."""
    weights = np.zeros((len(batch_sizes), rows.shape[1]))
    sampler = SampledRows(slots, units, len(batch_sizes))

    def gradients_of(batch: Integers) -> Floats:
        return -expit(-np.einsum("np,np->n", rows[batch], weights[slots[batch]]))[:, None] * rows[batch]

    for _ in range(settings.steps):
        total = sampler.noisy_gradient(gradients_of, settings.l2_clip_norm, mechanism)
        weights -= settings.learning_rate * total / batch_sizes[:, None]
    return weights


def count_units(job: ReleaseJob[Settings]) -> Arrays:
    """The tuned recipe's pca stage, where the unit is not the rater."""
    units = np.unique(job.inputs["embed"]["units"])
    return {"noisy_count": noisy_counts(np.zeros_like(units), units, 1, job.noise["unit_count"])}


def one_cluster(job: ReleaseJob[Settings]) -> Arrays:
    """Where the unit is not the rater, nothing ties votes to a taste. It reads no private data."""
    return {"noisy_sizes": job.inputs["pca"]["noisy_count"], "shares": np.ones(1)}


def release_taste_directions(job: ReleaseJob[Settings]) -> Arrays:
    """If the noisy count is too low for clusters, the same sums go to the shared reward instead."""
    counted, mechanism, private = count_units(job), job.noise["taste_moment"], job.inputs["embed"]
    sigma = mechanism.event.noise_multiplier
    if counted["noisy_count"][0] < clusters.fewest_raters(sigma, private["differences"].shape[1]):
        return counted | _head_start(private, [mechanism]).arrays()
    moment = noisy_cross_moment(private["differences"], private["units"], mechanism)
    return counted | {"basis": clusters.taste_basis(moment, sigma, job.settings.pca.dimensions)}


def _head_start(private: Arrays, mechanisms: list[Gaussian]) -> InitialGradient:
    """Each of the mechanisms' sums measures the gradient at zero weights."""
    gradients = _gradients(private, np.zeros_like(private["units"]))
    zero, everyone = np.zeros((1, 2 * private["differences"].shape[1])), np.ones_like(private["calibrating"])
    return InitialGradient.pooled(
        [
            InitialGradient(gradients.noisy(zero, everyone, L2_CLIP_NORM, each), each.event.noise_multiplier)
            for each in mechanisms
            for _ in range(each.event.count)
        ]
    )


def _gradients(private: Arrays, slots: Integers) -> "Gradients":
    # Importing numba would slow a cached run.
    from hushtune.privacy.mechanisms.bradley_terry import Gradients

    return Gradients(private["differences"], context_of(private["angles"]), slots, private["units"])


def cluster_raters(job: ReleaseJob[Settings]) -> Arrays:
    step, histogram, private = job.noise["lloyd_step"], job.noise["histogram"], job.inputs["embed"]
    if "basis" not in job.inputs["pca"]:
        return one_cluster(job) | _head_start(private, [step, histogram]).arrays()
    basis, count = job.inputs["pca"]["basis"], job.inputs["pca"]["noisy_count"]
    whole, first, second = clusters.project_rater_tastes(private["differences"], private["units"], basis)
    centres, raters = clusters.starting_centres(basis.shape[1]), np.arange(len(whole))
    # Each half goes to the cluster that the other picks. A lone vote has no other half to pick for it.
    added = np.concatenate([first * second.any(axis=1)[:, None], second * first.any(axis=1)[:, None]]) / 2
    for _ in range(job.settings.cluster.iterations):
        picked = np.concatenate([clusters.nearest(half, centres) for half in (second, first)])
        sums = noisy_sums(added, picked, np.tile(raters, 2), len(centres), 1.0, step)
        centres = clusters.moved_centres(sums, step.event.noise_multiplier, count[0])
    centres = centres[: job.settings.cluster.count]
    sizes = noisy_counts(clusters.nearest(whole, centres), raters, len(centres), histogram)
    return clusters.largest(centres, sizes, histogram.event.noise_multiplier, count)


def reward_tuned(job: ReleaseJob[Settings]) -> Arrays:
    private, pca, shares = job.inputs["embed"], job.inputs["pca"], job.inputs["cluster"]["shares"]
    own, blind = clusters.clusters_of_rows(private["differences"], private["units"], job.inputs)
    # Nobody sat out a head start, so nobody can after one.
    is_small = "gradient" in pca or (
        len(shares) == 1 and job.inputs["cluster"]["noisy_sizes"][0] < calibration.FEW_UNITS
    )
    descent, points, tested = _on_all(job) if is_small else _with_sitting_out(job, own, blind)
    agreement, weights = _rate(points, tested, job.noise["calibration"]), descent.averaged()
    if len(shares) > 1:
        basis = clusters.widened(pca["basis"], private["differences"].shape[1])
        weights = shrink_toward_shared(weights, descent.noise_variances(), shares, basis)
    slope = np.array([calibration.slope_of(agreement, _typical_margin(job, weights, own))])
    released = {"clusters": np.arange(len(shares)), "shares": shares, "weights": weights}
    if held := held_out(private):
        released["holdout"] = holdout_rates(
            reply_features.compute_margins(held, pca, weights), shares, held, job.noise["holdout"]
        )
    return released | {"calibration": agreement, "slope": slope, "leaves_one_out": np.array([is_small])}


def update_rewards(job: ReleaseJob[Settings], earlier: BaseRelease) -> Arrays:
    """New units join the released clusters, which do not move. The earlier reward is tested on them first."""
    old, mechanism, private = earlier.arrays["weights"], job.noise["gradient"], job.inputs["embed"]
    # A stored reward may have been made without a classifier's columns.
    private = private | {"differences": private["differences"][:, : old.shape[1] // 2]}
    job, units = replace(job, inputs=job.inputs | {"embed": private}), private["units"]
    own, blind = clusters.clusters_of_rows(private["differences"], units, job.inputs)
    sizes = noisy_counts(own, units, len(old), job.noise["histogram"])
    tested = _rate(margins_to_points(_margins(job.inputs, old, blind)), units, job.noise["earlier_agreement"])

    steps = replace(mechanism.event, count=mechanism.event.count - 1)
    batch = Evidence.of(sizes, steps.count / steps.noise_multiplier**2)
    fold = Fold(earlier.arrays, Evidence.behind(earlier, job.inputs), batch, tested)
    gradients, everyone = _gradients(private, own), np.ones(len(units), bool)
    at_zero = InitialGradient(
        gradients.noisy(0 * old, everyone, L2_CLIP_NORM, mechanism), steps.noise_multiplier
    )
    descent = Descent(np.maximum(sizes, 1), old.shape[1], steps)
    descent.resume(old, at_zero, np.array([fold.before.precisions, fold.after.precisions]), fold.shares)
    for _ in range(steps.count):
        descent.step(gradients.noisy(descent.weights, everyone, L2_CLIP_NORM, mechanism), 1.0)

    weights, margins = descent.averaged(), _margins(job.inputs, descent.averaged(), blind)
    for slot, leverage in enumerate(descent.leverages()):
        rows = own == slot
        members = {name: private[name][rows] for name in ("differences", "angles", "units")}
        # A row that the other half of its rater's votes sends elsewhere meets a reward that never saw it.
        margins[rows, 0] = np.where(
            blind[rows] == slot,
            compute_leave_one_out_margins(members, weights[slot], leverage),
            margins[rows, 0],
        )
    agreement = _rate(margins_to_points(margins), units, job.noise["calibration"])
    released = fold.released(weights, agreement, _typical_margin(job, weights, own))
    if held := held_out(private):
        rates = holdout_rates(
            reply_features.compute_margins(held, {}, weights), released["shares"], held, job.noise["holdout"]
        )
        both = zip(earlier.arrays["holdout"], rates, strict=True)
        released["holdout"] = np.array([fold.pooled(*pair)[0] for pair in both])
    return released


def _rate(points: Floats, units: Integers, mechanism: Gaussian) -> Floats:
    """Of one column of points: the share that is won, and its standard error."""
    (won,), sigma = noisy_wins(points, units, mechanism)
    return np.array(calibration.estimate_win_rate(won, sigma))


def _typical_margin(job: ReleaseJob[Settings], weights: Floats, own: Integers) -> float:
    sizes = np.minimum(np.abs(_margins(job.inputs, weights, own)) / calibration.WIDEST_MARGIN, 1)
    (won,), sigma = noisy_wins(sizes, job.inputs["embed"]["units"], job.noise["typical_margin"])
    return calibration.typical_margin(won, sigma)


def _with_sitting_out(
    job: ReleaseJob[Settings], own: Integers, blind: Integers
) -> tuple[Descent, Floats, Integers]:
    """Also the exact points of the rows that sat out the first half, and their units. `own` is each row's
    cluster, and `blind` the one that has not seen the row's label."""
    private, steps = job.inputs["embed"], job.settings.tuned.steps
    descent, descend = _descent(job, own)
    descend(steps // 2, ~(calibrating := private["calibrating"]), 1 - calibration.CALIBRATING_SHARE)
    points = margins_to_points(_margins(job.inputs, descent.weights, blind)[calibrating])
    descend(steps - steps // 2, np.ones_like(calibrating), 1.0)
    return descent, points, private["units"][calibrating]


def _on_all(job: ReleaseJob[Settings]) -> tuple[Descent, Floats, Integers]:
    """For one cluster. Also every row's exact point, and its unit."""
    private = job.inputs["embed"]
    descent, descend = _descent(job, np.zeros_like(private["units"]))
    descend(job.settings.tuned.steps, np.ones_like(private["calibrating"]), 1.0)
    margins = compute_leave_one_out_margins(private, descent.averaged()[0], descent.leverages()[0])
    return descent, margins_to_points(margins)[:, None], private["units"]


def compute_leave_one_out_margins(private: Arrays, weights: Floats, leverage: float) -> Floats:
    """Each row's margin had its unit not been trained on, to first order. A unit's margins depend on its own
    rows and on the arguments, which are noisy."""
    margins = np.empty(len(private["units"]))
    for own in group_rows_by_unit(private["units"]):
        votes = in_context(normalize_rows(private["differences"][own]), private["angles"][own])
        gradient = expit(-votes @ weights) @ votes
        gradient *= L2_CLIP_NORM / max(float(np.linalg.norm(gradient)), L2_CLIP_NORM)
        margins[own] = votes @ (weights - leverage * gradient)
    return margins


def _descent(
    job: ReleaseJob[Settings], slots: Integers
) -> tuple[Descent, Callable[[int, Flags, float], None]]:
    """With a function that takes so many steps on the active rows, which are that share of the units."""
    private, mechanism = job.inputs["embed"], job.noise["gradient"]
    gradients, width = _gradients(private, slots), 2 * private["differences"].shape[1]
    # An earlier stage may have been drawn on features without a classifier's columns.
    starts = [InitialGradient.within(job.inputs[stage]) for stage in ("pca", "cluster")]
    fitting = [start for start in starts if start and start.gradient.shape[1] == width]
    sizes = np.maximum(job.inputs["cluster"]["noisy_sizes"], 1)
    descent = Descent(sizes, width, mechanism.event, InitialGradient.pooled(fitting) if fitting else None)

    def descend(count: int, active: Flags, share: float) -> None:
        for _ in range(count):
            descent.step(gradients.noisy(descent.weights, active, L2_CLIP_NORM, mechanism), share)

    return descent, descend


def _margins(inputs: dict[str, Arrays], weights: Floats, slots: Integers) -> Floats:
    """One column: each row's margin under the reward of its slot."""
    return np.take_along_axis(
        reply_features.compute_margins(inputs["embed"], inputs["pca"], weights), slots[:, None], axis=1
    )


def holdout_rates(margins: Floats, shares: Floats, held: Arrays, mechanism: Gaussian) -> Floats:
    """A row for each of `HOLDOUT_FIGURES`: its value and its standard error."""
    won, sigma = noisy_wins(tabulate_agreement(margins, shares, held["lengths"]), held["units"], mechanism)
    return np.array([calibration.estimate_win_rate(row, sigma) for row in won])


def embed_prompts(settings: Settings, pairs: Sequence[Json], models: dict[str, Path]) -> Iterator[Arrays]:
    embedded = selection.embedder(*_embedder(settings, models))
    return _in_blocks(lambda some: {"vectors": embedded([pair["prompt"] for pair in some])}, pairs)


def release_mean_prompt(job: ReleaseJob[Settings]) -> Arrays:
    """One noisy sum gives the total of the prompts' embeddings and their weight. It sees no public prompt."""
    vectors, units = (job.inputs["embed_prompts"][name] for name in ("vectors", "units"))
    rows = np.column_stack([vectors, np.full(len(vectors), _COUNT_WEIGHT, vectors.dtype)])
    mechanism, norm = job.noise["topics"], math.hypot(1, _COUNT_WEIGHT)
    (noisy,) = noisy_sums(rows, np.zeros_like(units), units, 1, norm, mechanism)
    sigma = np.array([mechanism.event.noise_multiplier * norm])
    return {"total": noisy[:-1], "noisy_count": noisy[-1:] / _COUNT_WEIGHT, "sigma": sigma}


def mean_prompt_batch(job: ReleaseJob[Settings], earlier: BaseRelease) -> Arrays:
    old, new = (
        NoisyTotal(r["total"], r["sigma"][0], r["noisy_count"][0])
        for r in (earlier.arrays, release_mean_prompt(job))
    )
    (total, sigma, count), _ = merge_totals(old, new, spread=1 / len(old.values))
    return {"total": total, "noisy_count": np.array([count]), "sigma": np.array([sigma])}


def dp_finetune(job: ReleaseJob[Settings]) -> Arrays:
    learner = optimizer.learner_for(job.settings, job.models)
    # If a pair could raise an error, it must do so whether or not it is sampled.
    for pair in job.records:
        learner.tokenized(pair)
    clip, mechanism = job.settings.finetune.l2_clip_norm, job.noise["dpo_gradient"]
    train_dp_dpo(learner, group_pairs_by_unit(job.records), clip, mechanism, job.checkpoints)
    return dict(learner.adapter())


def train_dp_dpo(
    learner: Any,
    units: list[list[Json]],
    l2_clip_norm: float,
    mechanism: Gaussian,
    checkpoints: Path | None = None,
) -> None:
    """A unit's gradient covers both replies of all its pairs."""
    step = partial(noisy_gradient, mechanism, units, learner.unit_gradients, learner.size, l2_clip_norm)
    optimizer.train(learner, step, mechanism, checkpoints)


def group_pairs_by_unit(pairs: list[Json]) -> list[list[Json]]:
    return [
        [pairs[row] for row in rows[:_PAIRS_PER_UNIT]]
        for rows in group_rows_by_unit(number_record_units(pairs))
    ]
