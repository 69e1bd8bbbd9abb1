"""The coordinator's part in FLAIM. It never sees a count without its noise."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.engine.jobs import Rounds
from hushtune.pipelines.tables import aim, queries
from hushtune.pipelines.tables.descent import refitted
from hushtune.pipelines.tables.measurements import Findings, Measurement
from hushtune.pipelines.tables.model import Model
from hushtune.pipelines.tables.picking import shares_of_turn
from hushtune.pipelines.tables.scaling import scaled
from hushtune.pipelines.tables.schema import schema_from, sizes_of
from hushtune.pipelines.tables.settings import Settings
from hushtune.pipelines.tables.workload import candidates_for
from hushtune.privacy.mechanisms.marginals import Clique
from hushtune.sites.coordinator import Federation

ONE_WAYS = 0.3
"""The part of a site's allowance that pays for its single columns, which it sends once."""
PICKS_PER_COLUMN = 3


@dataclass(frozen=True)
class Variant:
    """What corrects for sites that differ. Naive FLAIM has none of it."""

    subtracts_skew: bool
    counts_every_site: bool
    """Every site sends its single columns, and not only those of the first round."""
    weighs_by_rows: bool


VARIANTS = {"flaim": Variant(True, True, True), "naive-flaim": Variant(False, False, False)}


@dataclass(frozen=True)
class Turn:
    number: int
    cohort: list[str]
    newcomers: list[str]
    """Those that send their single columns."""
    share: float


def turns_of(cohorts: list[list[str]], variant: Variant) -> list[Turn]:
    """No site's shares add up to more than 1."""
    visits = Counter(name for cohort in cohorts for name in cohort)
    counted = set(visits if variant.counts_every_site else cohorts[0])
    turns, seen = [], set[str]()
    for number, cohort in enumerate(cohorts, 1):
        share = min((1 - ONE_WAYS * (name in counted)) / visits[name] for name in cohort)
        turns.append(Turn(number, cohort, [name for name in cohort if name in counted - seen], share))
        seen.update(cohort)
    return turns


def run(
    settings: Settings, federation: Federation, rounds: Rounds, variant: Variant | None = None
) -> list[Findings]:
    server = _Server(settings, federation, variant or VARIANTS[settings.marginals.method])
    found = []
    for turn in turns_of(
        federation.cohorts(settings.federation.rounds, settings.federation.rate), server.variant
    ):
        found.append(Findings.from_arrays(rounds(partial(server.play, turn))))
        server.measured += found[-1].measurements
    return found


def independent(settings: Settings, federation: Federation, rounds: Rounds) -> list[Findings]:
    model = Model(sizes_of(schema_from(settings.data.schema)))

    def play() -> Arrays:
        names = federation.present(federation.names, essential=True)
        measured = measured_by(federation, "columns", names, 1, model, _columns(model), essential=True)
        return Findings(measured, federation.end_round()).to_arrays()

    return [Findings.from_arrays(rounds(play))]


class _Server:
    def __init__(self, settings: Settings, federation: Federation, variant: Variant) -> None:
        self.variant = variant
        self.measured: list[Measurement] = []
        self._settings, self._federation = settings, federation
        self._model = Model(sizes_of(schema_from(settings.data.schema)))
        self._weights = candidates_for(settings, list(settings.data.schema))
        # Where all count every pick, each further one adds to the noise on the others.
        most = math.ceil(PICKS_PER_COLUMN * len(self._model.sizes) / settings.federation.rounds)
        self._most_picks = most if settings.federation.measured_by == "everyone" else math.inf

    def play(self, turn: Turn) -> Arrays:
        federation, model = self._federation, self._model
        label, is_first = f"{turn.number}/columns", not self.measured
        cohort = federation.present(turn.cohort, essential=is_first)
        newcomers = [name for name in turn.newcomers if name in cohort]
        found = measured_by(
            federation, label, newcomers, ONE_WAYS, model, _columns(model), essential=is_first
        )
        if cohort:
            asked = self._picking(turn, self.measured + found)
            answers = federation.ask(f"{turn.number}/pick", cohort, turn.share, asked.to_arrays())
            picks = {name: queries.named_in(answer) for name, answer in answers.items()}
            found += self._measure(turn, self._groups(picks, asked.megabytes), list(picks))
        return Findings(found, federation.end_round()).to_arrays()

    def _picking(self, turn: Turn, measured: list[Measurement]) -> queries.Picking:
        asked, sites = self._settings.federation, len(self._federation.names)
        estimates, total = scaled(measured, sites, self.variant.weighs_by_rows)
        self._model = refitted(self._model, estimates, total, 2 * aim.STEPS)
        return queries.Picking(
            self._model.potentials,
            self._one_ways() if self.variant.subtracts_skew else [],
            self._noise_on_pick(turn),
            total / sites,
            self._settings.marginals.model_mb * turn.number / asked.rounds,
        )

    def _noise_on_pick(self, turn: Turn) -> float:
        """About the noise that a picked marginal will end up with, over the number of sites that count it."""
        asked, sites = self._settings.federation, len(self._federation.names)
        sigma = self._federation.noise_multiplier / math.sqrt(
            turn.share * shares_of_turn(asked.local_steps)[1]
        )
        if asked.measured_by == "pickers":
            return sigma
        cohorts = sites / len(turn.cohort)
        in_a_sum = (
            min(self._most_picks, len(turn.cohort) * asked.local_steps) * (min(cohorts, asked.rounds) + 1) / 2
        )
        return sigma * math.sqrt(in_a_sum * cohorts / asked.local_steps) / sites

    def _one_ways(self) -> list[Floats]:
        return [self._model.marginal(clique) for clique in _columns(self._model)]

    def _groups(self, picks: dict[str, list[Clique]], megabytes: float) -> dict[Clique, list[str]]:
        """Who picked what. Each pick had room by itself, and together they may not."""
        groups = defaultdict(list)
        for name, cliques in picks.items():
            for clique in cliques:
                groups[clique].append(name)
        kept: dict[Clique, list[str]] = {}
        earlier = {measurement.clique for measurement in self.measured}
        for clique in sorted(groups, key=lambda c: (-len(groups[c]), -self._weights[c], c)):
            if len(kept) >= self._most_picks:
                break
            if self._model.has_room(clique, megabytes, besides=earlier.union(kept)):
                kept[clique] = groups[clique]
        return kept

    def _new_to(self, cohort: list[str]) -> list[Clique]:
        """The earlier picks that most of these sites have not counted."""
        counted: dict[Clique, set[str]] = defaultdict(set)
        for measurement in self.measured:
            counted[measurement.clique].update(measurement.sites)
        return [
            c for c, sites in counted.items() if len(c) > 1 and 2 * len(sites & set(cohort)) < len(cohort)
        ]

    def _measure(self, turn: Turn, groups: dict[Clique, list[str]], cohort: list[str]) -> list[Measurement]:
        asked = self._settings.federation
        share = turn.share * shares_of_turn(asked.local_steps)[1]
        if asked.measured_by == "everyone":
            cliques = sorted({*groups, *self._new_to(cohort)})
            sums = {f"{turn.number}/all": (cohort, share * asked.local_steps, cliques)} if cliques else {}
        else:
            sums = {f"{turn.number}/{clique}": (names, share, [clique]) for clique, names in groups.items()}
        return [
            measurement
            for label, (names, cost, cliques) in sums.items()
            for measurement in measured_by(self._federation, label, names, cost, self._model, cliques)
        ]


def measured_by(
    federation: Federation,
    label: str,
    names: Sequence[str],
    share: float,
    model: Model,
    cliques: list[Clique],
    essential: bool = False,
) -> list[Measurement]:
    """The cliques' counts over those sites, in one secure sum. Empty if it is lost."""
    summed = federation.secure_sum(label, names, share, queries.naming(cliques), essential)
    if summed is None:
        return []
    parts = np.split(summed.total, np.cumsum([model.cells(clique) for clique in cliques])[:-1])
    return [
        Measurement(c, counts, summed.sigma, summed.sites) for c, counts in zip(cliques, parts, strict=True)
    ]


def _columns(model: Model) -> list[Clique]:
    return [(column,) for column in range(len(model.sizes))]
