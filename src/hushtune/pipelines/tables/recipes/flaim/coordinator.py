"""The coordinator's part in FLAIM. It never sees a count without its noise."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.engine.jobs import Rounds
from hushtune.pipelines.tables.cells.schema import list_bin_counts, parse_schema
from hushtune.pipelines.tables.marginals.descent import refit_model
from hushtune.pipelines.tables.marginals.measurements import Measurement, MeasurementSet
from hushtune.pipelines.tables.marginals.model import Model
from hushtune.pipelines.tables.marginals.workload import build_candidates
from hushtune.pipelines.tables.recipes.aim import algorithm
from hushtune.pipelines.tables.recipes.flaim import queries
from hushtune.pipelines.tables.recipes.flaim.picking import split_turn_share
from hushtune.pipelines.tables.recipes.flaim.scaling import scale_to_whole_table
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.mechanisms.marginals import Clique
from hushtune.sites.coordinator import Federation

ONE_WAY_SHARE = 0.3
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


def plan_turns(cohorts: list[list[str]], variant: Variant) -> list[Turn]:
    """No site's shares add up to more than 1."""
    visits = Counter(name for cohort in cohorts for name in cohort)
    counted = set(visits if variant.counts_every_site else cohorts[0])
    turns, seen = [], set[str]()
    for number, cohort in enumerate(cohorts, 1):
        share = min((1 - ONE_WAY_SHARE * (name in counted)) / visits[name] for name in cohort)
        turns.append(Turn(number, cohort, [name for name in cohort if name in counted - seen], share))
        seen.update(cohort)
    return turns


def run_flaim(
    settings: Settings, federation: Federation, rounds: Rounds, variant: Variant | None = None
) -> list[MeasurementSet]:
    server = _Coordinator(settings, federation, variant or VARIANTS[settings.marginals.method])
    found = []
    for turn in plan_turns(
        federation.schedule_cohorts(settings.federation.rounds, settings.federation.rate), server.variant
    ):
        found.append(MeasurementSet.from_arrays(rounds(partial(server.play, turn))))
        server.measured += found[-1].measurements
    return found


def run_independent(settings: Settings, federation: Federation, rounds: Rounds) -> list[MeasurementSet]:
    model = Model(list_bin_counts(parse_schema(settings.data.schema)))

    def play() -> Arrays:
        names = federation.roll_call(federation.names, essential=True)
        measured = measure_at_sites(
            federation, "columns", names, 1, model, _list_one_way_cliques(model), essential=True
        )
        return MeasurementSet(measured, federation.end_round()).to_arrays()

    return [MeasurementSet.from_arrays(rounds(play))]


class _Coordinator:
    def __init__(self, settings: Settings, federation: Federation, variant: Variant) -> None:
        self.variant = variant
        self.measured: list[Measurement] = []
        self._settings, self._federation = settings, federation
        self._model = Model(list_bin_counts(parse_schema(settings.data.schema)))
        self._weights = build_candidates(settings, list(settings.data.schema))
        # Where all count every pick, each further one adds to the noise on the others.
        most = math.ceil(PICKS_PER_COLUMN * len(self._model.sizes) / settings.federation.rounds)
        self._most_picks = most if settings.federation.measured_by == "everyone" else math.inf

    def play(self, turn: Turn) -> Arrays:
        federation, model = self._federation, self._model
        label, is_first = f"{turn.number}/columns", not self.measured
        cohort = federation.roll_call(turn.cohort, essential=is_first)
        newcomers = [name for name in turn.newcomers if name in cohort]
        found = measure_at_sites(
            federation,
            label,
            newcomers,
            ONE_WAY_SHARE,
            model,
            _list_one_way_cliques(model),
            essential=is_first,
        )
        if cohort:
            asked = self._picking(turn, self.measured + found)
            answers = federation.ask(f"{turn.number}/pick", cohort, turn.share, asked.to_arrays())
            picks = {name: queries.decode_cliques(answer) for name, answer in answers.items()}
            found += self._measure(turn, self._groups(picks, asked.megabytes), list(picks))
        return MeasurementSet(found, federation.end_round()).to_arrays()

    def _picking(self, turn: Turn, measured: list[Measurement]) -> queries.PickRequest:
        asked, sites = self._settings.federation, len(self._federation.names)
        estimates, total = scale_to_whole_table(measured, sites, self.variant.weighs_by_rows)
        self._model = refit_model(self._model, estimates, total, 2 * algorithm.FIT_STEPS)
        return queries.PickRequest(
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
            turn.share * split_turn_share(asked.local_steps)[1]
        )
        if asked.measured_by == "pickers":
            return sigma
        cohorts = sites / len(turn.cohort)
        in_a_sum = (
            min(self._most_picks, len(turn.cohort) * asked.local_steps) * (min(cohorts, asked.rounds) + 1) / 2
        )
        return sigma * math.sqrt(in_a_sum * cohorts / asked.local_steps) / sites

    def _one_ways(self) -> list[Floats]:
        return [self._model.marginal(clique) for clique in _list_one_way_cliques(self._model)]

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
        share = turn.share * split_turn_share(asked.local_steps)[1]
        if asked.measured_by == "everyone":
            cliques = sorted({*groups, *self._new_to(cohort)})
            sums = {f"{turn.number}/all": (cohort, share * asked.local_steps, cliques)} if cliques else {}
        else:
            sums = {f"{turn.number}/{clique}": (names, share, [clique]) for clique, names in groups.items()}
        return [
            measurement
            for label, (names, cost, cliques) in sums.items()
            for measurement in measure_at_sites(self._federation, label, names, cost, self._model, cliques)
        ]


def measure_at_sites(
    federation: Federation,
    label: str,
    names: Sequence[str],
    share: float,
    model: Model,
    cliques: list[Clique],
    essential: bool = False,
) -> list[Measurement]:
    """The cliques' counts over those sites, in one secure sum. Empty if it is lost."""
    summed = federation.secure_sum(label, names, share, queries.encode_cliques(cliques), essential)
    if summed is None:
        return []
    parts = np.split(summed.total, np.cumsum([model.cells(clique) for clique in cliques])[:-1])
    return [
        Measurement(c, counts, summed.sigma, summed.sites) for c, counts in zip(cliques, parts, strict=True)
    ]


def _list_one_way_cliques(model: Model) -> list[Clique]:
    return [(column,) for column in range(len(model.sizes))]
