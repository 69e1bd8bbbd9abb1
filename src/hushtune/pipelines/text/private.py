"""How the text pipeline's release uses private texts. They reach a result only through `privacy.mechanisms`.

It is top-Q voting (Zou et al., 2025). A text gives 2^-r to the r-th nearest candidate of its own label, for r
from 0 to Q - 1, and in a second histogram to the r-th furthest. A user's votes are clipped together, to the
length of one text's. The claim assumes that a text's point and ranking depend on that text and the pool
alone: see `points` and `ranking`. Across sites, `sites.site` adds the noise to `Client.total`.
"""

import math
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput, Refused
from hushtune.base.files import Json
from hushtune.engine.jobs import ReleaseJob, SiteJob
from hushtune.engine.pipeline import PrivateFile
from hushtune.pipelines.text.evolution import AcrossSites
from hushtune.pipelines.text.history import Tally
from hushtune.pipelines.text.points import Placer, Points
from hushtune.pipelines.text.ranking import ranked_by_likeness
from hushtune.pipelines.text.records import read_texts
from hushtune.pipelines.text.release import released
from hushtune.pipelines.text.settings import Settings, Votes
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.clipping import BoundedSum, clipped_sums
from hushtune.privacy.mechanisms.sums import noisy_total


def ingest(settings: Settings, file: PrivateFile) -> list[Json]:
    data, by_user = settings.data, settings.privacy.unit == "user"
    if by_user and data.user_column is None:
        raise BadInput("privacy.unit is user, and that needs data.user_column.")
    return read_texts(file.source, data, data.user_column if by_user else None)


def embed(settings: Settings, records: list[Json], models: dict[str, Path]) -> Arrays:
    """The votes get these numbers, and never the texts."""
    return Placer(settings, models["embed.model"]).placed(records)._asdict()


def l2_clip_norm(rule: Votes) -> float:
    """The length of one text's votes."""
    return math.sqrt((1 + rule.furthest) * 4 / 3 * (1 - 4.0**-rule.top))


def tally(voters: Points, pool: Points, rule: Votes) -> BoundedSum:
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


class Central:
    def __init__(self, voters: Points, rule: Votes, allowance: Allowance) -> None:
        self._voters, self._rule, self._allowance = voters, rule, allowance

    def vote(self, number: int, pool: Points) -> tuple[Tally, Json]:
        noisy, sigma = noisy_total(
            tally(self._voters, pool, self._rule), self._allowance, 1 / self._rule.rounds
        )
        return Tally(noisy.reshape(-1, len(pool.labels)), sigma), {}

    def replayed(self) -> None:
        self._allowance.debit(1 / self._rule.rounds)


class Client:
    """A site's part. It is first made before the charge, so that later its embeddings are in its cache."""

    def __init__(self, job: SiteJob[Settings]) -> None:
        self._voters = Placer(job.settings, job.models["embed.model"]).placed(job.records)
        self._rule = job.settings.votes

    def total(self, query: Arrays) -> BoundedSum:
        return tally(self._voters, Points(**query), self._rule)

    def answer(self, query: Arrays, allowance: Allowance, share: float) -> Arrays:
        raise Refused("A site of the text pipeline sends nothing but its part of a sum.")


def central(job: ReleaseJob[Settings]) -> Arrays:
    voting = Central(Points(**job.inputs["embed"]), job.settings.votes, Allowance.of(job.noise["votes"]))
    return released(voting, job.settings, job.models, job.checkpoints, job.rounds)


def across_sites(job: ReleaseJob[Settings]) -> Arrays:
    federation = job.sites.begin(
        job.records, Allowance.of(job.noise["votes"]), job.settings.federation.colluders
    )
    voting = AcrossSites(federation, job.settings.votes)
    return released(voting, job.settings, job.models, job.checkpoints, job.rounds)
