"""How the `wasp` recipe uses private texts: one noisy tally a round. `__init__.py` has the claim."""

import math

import numpy as np

from hushtune.base.arrays import Arrays
from hushtune.base.cache import Cache
from hushtune.base.errors import Refused
from hushtune.base.files import Json
from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.text.generators import build_generators
from hushtune.pipelines.text.points import Points, QuantizedEmbedder, is_too_long
from hushtune.pipelines.text.private import SiteWorker
from hushtune.pipelines.text.recipes.wasp.evolution import Voters, run_voting_rounds
from hushtune.pipelines.text.recipes.wasp.history import encode_rounds
from hushtune.pipelines.text.recipes.wasp.ranking import rank_candidates
from hushtune.pipelines.text.settings import Settings, Votes
from hushtune.pipelines.text.steering import Tally
from hushtune.privacy.accounting import calibrate_events
from hushtune.privacy.events import AllowanceEvent, GaussianEvent
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.clipping import BoundedSum, clipped_sums
from hushtune.privacy.mechanisms.sums import noisy_total
from hushtune.sites.coordinator import Federation


def calibrate_release_events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """Return the one Gaussian event that the rounds share, with the least noise that meets epsilon and delta.

    Gaussian rounds compose exactly: together they are one sum with this event's multiplier.
    """
    privacy = settings.privacy
    events = calibrate_events(
        lambda multiplier: [AllowanceEvent("votes", multiplier)], privacy.epsilon, privacy.delta
    )
    return {"votes": events}


def count_sides(rule: Votes) -> int:
    """Return how many histograms a tally has: one of near votes, and perhaps one of far votes."""
    return 2 if rule.furthest else 1


def compute_l2_clip_norm(rule: Votes) -> float:
    """Return the L2 length of one text's votes, to which each unit's votes are clipped."""
    # The squares of 1, 1/2, 1/4 ... are a geometric series.
    return math.sqrt(count_sides(rule) * 4 / 3 * (1 - 4.0**-rule.top))


def tally_votes(voters: Points, pool: Points, rule: Votes) -> BoundedSum:
    """Return the exact votes for each text of the pool, clipped by unit: the near ones, then any far ones."""
    pool_size = len(pool.labels)
    sides = count_sides(rule)
    # An entry for each vote: its weight, the cell of the histograms that it goes to, and who cast it.
    weights = [np.zeros(0)]
    slots = [np.zeros(0, np.int64)]
    units = [np.zeros(0, np.int64)]
    for label in np.unique(pool.labels):
        rows = np.flatnonzero(voters.labels == label)
        candidates = np.flatnonzero(pool.labels == label)
        top = min(rule.top, len(candidates))
        ranked = rank_candidates(voters.vectors[rows], pool.vectors[candidates], top, sides)
        label_slots = np.arange(sides)[:, None] * pool_size + candidates[ranked]
        slots.append(label_slots.ravel())
        weights.append(np.broadcast_to(0.5 ** np.arange(top), label_slots.shape).ravel())
        units.append(np.broadcast_to(voters.units[rows, None, None], label_slots.shape).ravel())
    return clipped_sums(
        np.concatenate(weights)[:, None],
        np.concatenate(slots),
        np.concatenate(units),
        sides * pool_size,
        compute_l2_clip_norm(rule),
    )


class CentralVoters:
    """The private texts in this vault, as voters."""

    def __init__(self, voters: Points, rule: Votes, allowance: Allowance) -> None:
        self._voters = voters
        self._rule = rule
        self._allowance = allowance

    def vote(self, number: int, pool: Points) -> tuple[Tally, Json]:
        """Return the noisy votes on the pool, for one round's share of the allowance, and no facts."""
        exact = tally_votes(self._voters, pool, self._rule)
        noisy, sigma = noisy_total(exact, self._allowance, 1 / self._rule.rounds)
        return Tally(noisy.reshape(-1, len(pool.labels)), sigma), {}

    def debit_stored_round(self) -> None:
        """Take one round's share from the allowance, for a round that an earlier run drew."""
        self._allowance.debit(1 / self._rule.rounds)


class FederatedVoters:
    """The private texts at several sites, as voters. The coordinator sees only their noisy total."""

    def __init__(self, federation: Federation, rule: Votes) -> None:
        self._federation = federation
        self._rule = rule

    def vote(self, number: int, pool: Points) -> tuple[Tally | None, Json]:
        """Return the secure sum of the sites' noisy votes, or None if it is lost, and the round's traffic.

        The first round needs every site. A later one goes on without those that have dropped out.
        """
        federation = self._federation
        is_first = number == 1
        names = federation.roll_call(federation.names, essential=is_first)
        share = 1 / self._rule.rounds
        summed = federation.secure_sum(f"{number}/votes", names, share, pool._asdict(), essential=is_first)
        tally = Tally(summed.total.reshape(-1, len(pool.labels)), summed.sigma) if summed else None
        return tally, {"sites": len(federation.names), **federation.end_round()}

    def debit_stored_round(self) -> None:
        """Do nothing, since each site keeps its own count of what it has spent."""


class VotingWorker(SiteWorker):
    """The recipe's part at a site."""

    def total(self, query: Arrays) -> BoundedSum:
        """Return this site's clipped votes on the pool in `query`. `sites.site` adds the noise."""
        pool = Points(**query)
        _check_pool(pool, self.points.vectors.shape[1], len(self.settings.labels))
        return tally_votes(self.points, pool, self.settings.votes)


def _check_pool(pool: Points, width: int, labels: int) -> None:
    """Raise `Refused` unless a pool from the coordinator is quantized embeddings with listed labels.

    It reads no private text. In the tally, a wrong shape would fail only if a text had the candidate's label.
    """
    if pool.labels.ndim != 1 or pool.vectors.shape != (len(pool.labels), width):
        raise Refused("It was sent candidates of the wrong shape.")
    if pool.vectors.dtype != np.int16 or is_too_long(pool.vectors).any():
        raise Refused("It was sent candidates that are not quantized embeddings.")
    if not np.isin(pool.labels, np.arange(labels)).all():
        raise Refused("It was sent candidates whose labels are not listed.")


def release_centrally(job: ReleaseJob[Settings]) -> Arrays:
    """Run the rounds on the texts that `embed` left in this vault, and return the arrays to store."""
    allowance = Allowance.of(job.noise["votes"])
    return _release_rounds(job, CentralVoters(Points(**job.inputs["embed"]), job.settings.votes, allowance))


def release_across_sites(job: ReleaseJob[Settings]) -> Arrays:
    """Run the rounds with a secure sum over the sites in each, and return the arrays to store."""
    allowance = Allowance.of(job.noise["votes"])
    federation = job.sites.begin(job.records, allowance, job.settings.federation.colluders)
    return _release_rounds(job, FederatedVoters(federation, job.settings.votes))


def _release_rounds(job: ReleaseJob[Settings], voters: Voters) -> Arrays:
    """Run every round of writing and voting. The loop reaches the private texts only through `voters`."""
    # A resumed round gets the same batch, which the sites' stored votes are about.
    cache = Cache(job.checkpoints) if job.checkpoints else None
    generators = build_generators(job.settings, job.models, cache)
    embedder = QuantizedEmbedder(job.settings, job.models["embed.model"])
    return encode_rounds(
        run_voting_rounds(job.settings, generators, embedder.embed_records, voters, job.rounds)
    )
