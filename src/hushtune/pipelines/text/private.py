"""How the text pipeline's release uses private texts. They reach a result only through `privacy.mechanisms`.

It is top-Q voting (Zou et al., 2025). A text gives 2^-r to the r-th nearest candidate of its own label, for r
from 0 to Q - 1, and in a second histogram to the r-th furthest. A user's votes are clipped together, to the
length of one text's. The claim assumes that a text's point and ranking depend on that text and the pool
alone, which for its embedding is up to `models.embedding`. Across sites, `sites.site` adds the noise to
`Client.total`.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hushtune.base.arrays import Arrays, Integers
from hushtune.base.cache import Cache
from hushtune.base.errors import Refused
from hushtune.base.files import Json
from hushtune.engine.jobs import ReleaseJob, SiteJob
from hushtune.engine.pipeline import PrivateFile
from hushtune.pipelines.text.evolution import AcrossSites, Voters, evolved
from hushtune.pipelines.text.generators import generators_of
from hushtune.pipelines.text.history import Points, Tally, arrays_of
from hushtune.pipelines.text.records import joined, read_texts
from hushtune.pipelines.text.settings import Settings, Votes
from hushtune.privacy.accounting import calibrated
from hushtune.privacy.events import AllowanceEvent, GaussianEvent
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.clipping import BoundedSum, clipped_sums
from hushtune.privacy.mechanisms.sums import noisy_total
from hushtune.privacy.units import unit_numbers

RADIUS = 2048
"""Every part of a dot product stays below 2^24, so float32 gives it exactly, in any order of adding.
If it did not, a record's place in the file could break another record's tie."""
_PRODUCT_CELLS = 2**23
# Few enough to stay in a core's own cache through all the passes.
_SCANNED_CELLS = 2**17


def events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """Gaussian rounds compose exactly: together they are one sum with this multiplier."""
    privacy = settings.privacy
    return {"votes": calibrated(lambda m: [AllowanceEvent("votes", m)], privacy.epsilon, privacy.delta)}


def ingest(settings: Settings, file: PrivateFile) -> list[Json]:
    return read_texts(file.source, settings.data, settings.protected_column())


def embed(settings: Settings, records: Sequence[Json], models: dict[str, Path]) -> list[Arrays]:
    """The votes get these numbers, and never the texts."""
    return [Placer(settings, models["embed.model"]).placed(list(records))._asdict()]


class Placer:
    def __init__(self, settings: Settings, embedder: Path) -> None:
        from hushtune.models.embedding import Embedder

        self._fields, self._numbers = settings.data.fields, {n: i for i, n in enumerate(settings.labels)}
        self._embedder = Embedder(embedder, settings.embed.max_tokens, prompt=settings.embed.prompt)

    def placed(self, records: Sequence[Json]) -> Points:
        vectors = self._embedder.embed([""] * len(records), [joined(r, self._fields) for r in records])
        units = unit_numbers(record.get("user") for record in records)
        labels = [self._numbers.get(record["label"], -1) for record in records]
        return Points(on_sphere(vectors), np.array(labels, np.int64), units)


def on_sphere(vectors: NDArray[np.float32]) -> NDArray[np.int16]:
    """For rows of length 1. Any other becomes zero."""
    is_sound = np.einsum("nd,nd->n", vectors, vectors) < 1.1
    return np.rint(np.where(is_sound[:, None], vectors, 0) * RADIUS).astype(np.int16)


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
    return _released(job, voting)


def across_sites(job: ReleaseJob[Settings]) -> Arrays:
    federation = job.sites.begin(
        job.records, Allowance.of(job.noise["votes"]), job.settings.federation.colluders
    )
    return _released(job, AcrossSites(federation, job.settings.votes))


def _released(job: ReleaseJob[Settings], voting: Voters) -> Arrays:
    """The loop and its generators reach the private texts only through `voting`."""
    # A resumed round gets the same batch, which the sites' stored votes are about.
    generators = generators_of(job.settings, job.models, Cache(job.checkpoints) if job.checkpoints else None)
    place = Placer(job.settings, job.models["embed.model"]).placed
    return arrays_of(evolved(job.settings, generators, place, voting, job.rounds))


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
