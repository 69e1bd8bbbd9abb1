"""Who votes: one vault's texts, or several sites'. Every round takes an equal share of the budget."""

from functools import lru_cache
from pathlib import Path

from hushtune.data.tables import Arrays, json_array, json_in
from hushtune.errors import Refused
from hushtune.federation.coordinator import Federation
from hushtune.files import Json
from hushtune.models import hub
from hushtune.privacy.allowance import Allowance
from hushtune.privacy.gaussian import Floats
from hushtune.text import votes
from hushtune.text.history import Tally
from hushtune.text.points import Placer, Points
from hushtune.text.settings import Settings, Votes


class Central:
    def __init__(self, voters: Points, rule: Votes, allowance: Allowance) -> None:
        self._voters, self._rule, self._allowance = voters, rule, allowance

    def vote(self, number: int, pool: Points) -> tuple[Tally, Json]:
        share, sensitivity = 1 / self._rule.rounds, votes.l2_sensitivity(self._rule)
        noisy = self._allowance.add_noise(votes.tally(self._voters, pool, self._rule), sensitivity, share)
        return Tally(noisy, self._allowance.sigma(share, sensitivity)), {}

    def replayed(self) -> None:
        self._allowance.debit(1 / self._rule.rounds)


class AcrossSites:
    def __init__(self, federation: Federation, rule: Votes, embedder: Path) -> None:
        self._federation, self._rule, self._embedder = federation, rule, hub.portable_name(embedder)

    def vote(self, number: int, pool: Points) -> tuple[Tally | None, Json]:
        federation, is_first = self._federation, number == 1
        names = federation.present(federation.names, essential=is_first)
        query = {"embedder": json_array(self._embedder), **pool._asdict()}
        summed = federation.secure_sum(f"{number}/votes", names, 1 / self._rule.rounds, query, is_first)
        tally = summed and Tally(summed.total.reshape(-1, len(pool.labels)), summed.sigma)
        return tally, {"sites": len(federation.names), **federation.end_round()}

    def replayed(self) -> None:
        """Each site keeps its own count."""


class Party:
    """A site's part. It embeds its texts with the very revision that the coordinator names."""

    def __init__(self, settings: Settings, records: list[Json]) -> None:
        self._settings, self._records = settings, records
        self._voters = lru_cache(maxsize=1)(self._placed)

    def total(self, query: Arrays) -> tuple[Floats, float]:
        voters, rule = self._voters(json_in(query["embedder"])), self._settings.votes
        pool = Points(*(query[name] for name in Points._fields))
        return votes.tally(voters, pool, rule).ravel(), votes.l2_sensitivity(rule)

    def answer(self, query: Arrays, allowance: Allowance, share: float) -> Arrays:
        raise Refused("A site of the text pipeline sends nothing but its part of a sum.")

    def _placed(self, embedder: str) -> Points:
        return Placer(self._settings, hub.fetch(embedder, Path())).placed(self._records)
