"""Who votes: one vault's texts, or several sites'. Every round takes an equal share of the budget."""

from pathlib import Path

from hushtune.data.tables import Arrays
from hushtune.errors import Refused
from hushtune.federation.coordinator import Federation
from hushtune.files import Json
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
    def __init__(self, federation: Federation, rule: Votes) -> None:
        self._federation, self._rule = federation, rule

    def vote(self, number: int, pool: Points) -> tuple[Tally | None, Json]:
        federation, is_first = self._federation, number == 1
        names = federation.present(federation.names, essential=is_first)
        share, query = 1 / self._rule.rounds, pool._asdict()
        summed = federation.secure_sum(f"{number}/votes", names, share, query, essential=is_first)
        tally = Tally(summed.total.reshape(-1, len(pool.labels)), summed.sigma) if summed else None
        return tally, {"sites": len(federation.names), **federation.end_round()}

    def replayed(self) -> None:
        """Each site keeps its own count."""


class Party:
    """A site's part. It is first made before the charge, so that later its embeddings are in its cache."""

    def __init__(self, settings: Settings, records: list[Json], embedder: Path) -> None:
        self._voters, self._rule = Placer(settings, embedder).placed(records), settings.votes

    def total(self, query: Arrays) -> tuple[Floats, float]:
        return votes.tally(self._voters, Points(**query), self._rule).ravel(), votes.l2_sensitivity(
            self._rule
        )

    def answer(self, query: Arrays, allowance: Allowance, share: float) -> Arrays:
        raise Refused("A site of the text pipeline sends nothing but its part of a sum.")
