"""How the text pipeline's release uses private texts. They reach a result only through `privacy.mechanisms`.

Under `centroids`, a text adds its embedding and a count to its label's sum, once. Under `wasp` it votes in
each round (Zou et al., 2025): it gives 2^-r to the r-th nearest candidate of its own label, for r from 0 to
Q - 1, and in a second histogram to the r-th furthest. All that a user adds is clipped together, to the length
of one text's part. The claim assumes that a text's point depends on that text alone, which is up to
`models.embedding`. Across sites, `sites.site` adds the noise to a client's `total`.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hushtune.base.arrays import Arrays, Floats, Integers
from hushtune.base.cache import Cache
from hushtune.base.errors import HushtuneError, Refused
from hushtune.base.files import Json
from hushtune.engine.jobs import ReleaseJob, SiteJob
from hushtune.engine.pipeline import PrivateFile
from hushtune.pipelines.text.generators import generators_of
from hushtune.pipelines.text.points import Points, QuantizedEmbedder
from hushtune.pipelines.text.recipes.centroids.estimate import NoisySums
from hushtune.pipelines.text.recipes.wasp.evolution import AcrossSites, Voters, run_voting_rounds
from hushtune.pipelines.text.recipes.wasp.history import Tally, arrays_of
from hushtune.pipelines.text.records import read_texts
from hushtune.pipelines.text.settings import Settings, Votes
from hushtune.privacy.accounting import calibrate_events
from hushtune.privacy.events import AllowanceEvent, GaussianEvent
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.clipping import BoundedSum, clipped_sums
from hushtune.privacy.mechanisms.sums import noisy_total
from hushtune.sites.coordinator import Federation

# Of a text's unit length, this much goes to its count. That costs its embedding 3%.
_COUNT_WEIGHT = 0.25
_EMBEDDING_WEIGHT = math.sqrt(1 - _COUNT_WEIGHT**2)
_PRODUCT_CELLS = 2**23
# Few enough to stay in a core's own cache through all the passes.
_SCANNED_CELLS = 2**17


def calibrate_release_events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """Gaussian rounds compose exactly: together they are one sum with this multiplier."""
    privacy = settings.privacy
    return {"votes": calibrate_events(lambda m: [AllowanceEvent("votes", m)], privacy.epsilon, privacy.delta)}


def ingest(settings: Settings, file: PrivateFile) -> list[Json]:
    return read_texts(file.source, settings.data, settings.protected_column())


def embed(settings: Settings, records: Sequence[Json], models: dict[str, Path]) -> list[Arrays]:
    """The votes get these numbers, and never the texts."""
    return [QuantizedEmbedder(settings, models["embed.model"]).embed_records(list(records))._asdict()]


def compute_label_sums(voters: Points, labels: int) -> BoundedSum:
    """For each label, its texts' embeddings and then their count, both weighted. The sensitivity is 1."""
    counts = np.full((len(voters.labels), 1), _COUNT_WEIGHT)
    rows = np.hstack([_EMBEDDING_WEIGHT * voters.embeddings, counts])
    return clipped_sums(rows, voters.labels, voters.units, labels, l2_clip_norm=1.0)


def release_label_sums(voters: Points, labels: int, allowance: Allowance) -> NoisySums:
    """The Gaussian mechanism, with the whole allowance."""
    return _unweighted(*noisy_total(compute_label_sums(voters, labels), allowance, 1), facts={})


def _unweighted(noisy: Floats, sigma: float, facts: Json) -> NoisySums:
    sums, counts = noisy[:, :-1] / _EMBEDDING_WEIGHT, noisy[:, -1] / _COUNT_WEIGHT
    return NoisySums(sums, counts, sigma / _EMBEDDING_WEIGHT, sigma / _COUNT_WEIGHT, facts)


def centroids(job: ReleaseJob[Settings]) -> Arrays:
    voters, allowance = Points(**job.inputs["embed"]), Allowance.of(job.noise["votes"])
    return release_label_sums(voters, len(job.settings.labels), allowance).to_arrays()


def centroids_across_sites(job: ReleaseJob[Settings]) -> Arrays:
    federation = _federation_of(job)
    names = federation.roll_call(federation.names, essential=True)
    if (summed := federation.secure_sum("centroids", names, 1, {}, essential=True)) is None:
        raise HushtuneError("The sites' stored parts are not of one sum, and they cannot be drawn again.")
    facts = {"sites": len(names), **federation.end_round()}
    return _unweighted(summed.total.reshape(len(job.settings.labels), -1), summed.sigma, facts).to_arrays()


def l2_clip_norm(rule: Votes) -> float:
    """The length of one text's votes."""
    return math.sqrt((1 + rule.furthest) * 4 / 3 * (1 - 4.0**-rule.top))


def tally_votes(voters: Points, pool: Points, rule: Votes) -> BoundedSum:
    """The near votes for the pool, and then the far votes if the rule has them."""
    size, sides = len(pool.labels), 1 + rule.furthest
    votes = [(np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64))]
    for label in np.unique(pool.labels):
        rows, candidates = np.flatnonzero(voters.labels == label), np.flatnonzero(pool.labels == label)
        top = min(rule.top, len(candidates))
        ranked = ranked_by_likeness(voters.vectors[rows], pool.vectors[candidates], top, sides)
        slots = np.arange(sides)[:, None] * size + candidates[ranked]
        weights, units = (
            np.broadcast_to(a, slots.shape) for a in (0.5 ** np.arange(top), voters.units[rows, None, None])
        )
        votes.append((weights.ravel(), slots.ravel(), units.ravel()))
    weights, slots, units = map(np.concatenate, zip(*votes, strict=True))
    return clipped_sums(weights[:, None], slots, units, sides * size, l2_clip_norm(rule))


class CentralVoters:
    def __init__(self, voters: Points, rule: Votes, allowance: Allowance) -> None:
        self._voters, self._rule, self._allowance = voters, rule, allowance

    def vote(self, number: int, pool: Points) -> tuple[Tally, Json]:
        noisy, sigma = noisy_total(
            tally_votes(self._voters, pool, self._rule), self._allowance, 1 / self._rule.rounds
        )
        return Tally(noisy.reshape(-1, len(pool.labels)), sigma), {}

    def replayed(self) -> None:
        self._allowance.debit(1 / self._rule.rounds)


class Client:
    """A site's part. It is first made before the charge, so that later its embeddings are in its cache."""

    def __init__(self, job: SiteJob[Settings]) -> None:
        self._voters = QuantizedEmbedder(job.settings, job.models["embed.model"]).embed_records(job.records)
        self._settings = job.settings

    def total(self, query: Arrays) -> BoundedSum:
        return tally_votes(self._voters, Points(**query), self._settings.votes)

    def answer(self, query: Arrays, allowance: Allowance, share: float) -> Arrays:
        raise Refused("A site of the text pipeline sends nothing but its part of a sum.")


class CentroidsClient(Client):
    def total(self, query: Arrays) -> BoundedSum:
        return compute_label_sums(self._voters, len(self._settings.labels))


def central(job: ReleaseJob[Settings]) -> Arrays:
    voting = CentralVoters(
        Points(**job.inputs["embed"]), job.settings.votes, Allowance.of(job.noise["votes"])
    )
    return _released(job, voting)


def across_sites(job: ReleaseJob[Settings]) -> Arrays:
    return _released(job, AcrossSites(_federation_of(job), job.settings.votes))


def _federation_of(job: ReleaseJob[Settings]) -> Federation:
    return job.sites.begin(job.records, Allowance.of(job.noise["votes"]), job.settings.federation.colluders)


def _released(job: ReleaseJob[Settings], voting: Voters) -> Arrays:
    """The loop and its generators reach the private texts only through `voting`."""
    # A resumed round gets the same batch, which the sites' stored votes are about.
    generators = generators_of(job.settings, job.models, Cache(job.checkpoints) if job.checkpoints else None)
    place = QuantizedEmbedder(job.settings, job.models["embed.model"]).embed_records
    return arrays_of(run_voting_rounds(job.settings, generators, place, voting, job.rounds))


def ranked_by_likeness(
    voters: NDArray[np.int16], candidates: NDArray[np.int16], top: int, sides: int
) -> Integers:
    """Shaped (voter, side, rank). A tie goes to the earlier candidate."""
    ranked, columns = np.empty((len(voters), sides, top), np.int64), candidates.astype(np.float32).T
    block, strip = (max(1, cells // len(candidates)) for cells in (_PRODUCT_CELLS, _SCANNED_CELLS))
    for start in range(0, len(voters), block):
        likeness = voters[start : start + block].astype(np.float32) @ columns
        for row in range(0, len(likeness), strip):
            some = likeness[row : row + strip]
            found = ranked[start + row : start + row + len(some)]
            if sides > 1:
                _take_largest(-some, found[:, 1])
            _take_largest(some, found[:, 0])
    return ranked


def _take_largest(scores: NDArray[np.float32], places: Integers) -> None:
    """A few passes of argmax beat a partition. It overwrites `scores`."""
    rows = np.arange(len(scores))
    for rank in range(places.shape[1]):
        places[:, rank] = best = scores.argmax(axis=1)
        scores[rows, best] = -np.inf
