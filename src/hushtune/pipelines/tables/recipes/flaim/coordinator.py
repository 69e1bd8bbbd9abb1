"""The coordinator's part in FLAIM. It sees the sites' noisy sums, and each site's noisy picks.

Only `distaim` gets counts without noise, by calling `measure_at_sites` with a share of 0.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.engine.jobs import Rounds
from hushtune.pipelines.tables.cells.schema import list_bin_counts, parse_schema
from hushtune.pipelines.tables.marginals.descent import refit_model
from hushtune.pipelines.tables.marginals.measurements import Estimates, Measurement, MeasurementSet
from hushtune.pipelines.tables.marginals.model import Model
from hushtune.pipelines.tables.marginals.steps import FIT_STEPS
from hushtune.pipelines.tables.marginals.workload import build_candidates
from hushtune.pipelines.tables.recipes.flaim import queries
from hushtune.pipelines.tables.recipes.flaim.picking import split_turn_share
from hushtune.pipelines.tables.recipes.flaim.scaling import scale_naively, scale_to_whole_table
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.mechanisms.marginals import Clique
from hushtune.sites.coordinator import Federation

ONE_WAY_SHARE = 0.3
"""The part of a site's allowance that pays for its single columns, which it sends once."""
PICKS_PER_COLUMN = 3


@dataclass(frozen=True)
class Corrections:
    """The ways in which FLAIM corrects for sites that differ. Naive FLAIM has none of them."""

    subtracts_skew: bool
    """Whether a site takes its single columns' distance from everybody's off its errors, before it picks."""
    counts_every_site: bool
    """Whether every site sends its single columns, and not only those of the first round."""
    scale: Callable[[Sequence[Measurement], int], Estimates]
    """From sums over some sites, and the number of all sites, to estimates for the whole table."""


ALL_CORRECTIONS = Corrections(subtracts_skew=True, counts_every_site=True, scale=scale_to_whole_table)
NO_CORRECTIONS = Corrections(subtracts_skew=False, counts_every_site=False, scale=scale_naively)


@dataclass(frozen=True)
class Turn:
    """The plan for one round: who takes part, and what it costs each of them."""

    number: int
    cohort: list[str]
    newcomers: list[str]
    """Those that send their single columns."""
    share: float
    """The part of each site's allowance that pays for this round's picks and sums."""


def plan_turns(cohorts: list[list[str]], corrections: Corrections) -> list[Turn]:
    """Plan each round's cost, so that no site's shares add up to more than its whole allowance."""
    visits = Counter(name for cohort in cohorts for name in cohort)
    counted = set(visits if corrections.counts_every_site else cohorts[0])
    for_rounds = {name: 1 - ONE_WAY_SHARE if name in counted else 1.0 for name in visits}
    turns, seen = [], set[str]()
    for number, cohort in enumerate(cohorts, 1):
        share = min(for_rounds[name] / visits[name] for name in cohort)
        newcomers = [name for name in cohort if name in counted and name not in seen]
        turns.append(Turn(number, cohort, newcomers, share))
        seen.update(cohort)
    return turns


def run_flaim(
    settings: Settings, federation: Federation, rounds: Rounds, corrections: Corrections = ALL_CORRECTIONS
) -> list[MeasurementSet]:
    """Run FLAIM's rounds from the coordinator's side.

    Args:
        settings: The settings, with the schema's columns in the order of their names.
        federation: The sites, which hold the allowance.
        rounds: Stores each round, and replays those that a killed run stored.
        corrections: What corrects for sites that differ.

    Returns:
        Each round's noisy sums, with its traffic and dropouts as facts.

    Raises:
        HushtuneError: No site answers, or one that the first sum needs does not. The run can be resumed.
    """
    coordinator = _Coordinator(settings, federation, corrections)
    cohorts = federation.schedule_cohorts(settings.federation.rounds, settings.federation.rate)
    found = []
    for turn in plan_turns(cohorts, corrections):
        found.append(MeasurementSet.from_arrays(rounds(partial(coordinator.draw_round, turn))))
        coordinator.measured += found[-1].measurements
    return found


def run_independent(settings: Settings, federation: Federation, rounds: Rounds) -> list[MeasurementSet]:
    """Count each column alone over all sites, in one round that spends each site's whole allowance."""
    model = Model(list_bin_counts(parse_schema(settings.data.schema)))

    def draw_round() -> Arrays:
        """Take the one secure sum, for which every site must be up."""
        names, cliques = federation.roll_call(federation.names, essential=True), _list_one_way_cliques(model)
        measured = measure_at_sites(federation, "columns", names, 1, model, cliques, essential=True)
        return MeasurementSet(measured, federation.end_round()).to_arrays()

    return [MeasurementSet.from_arrays(rounds(draw_round))]


class _Coordinator:
    """The coordinator's state between rounds: the noisy sums so far, and the model that is fitted to them."""

    def __init__(self, settings: Settings, federation: Federation, corrections: Corrections) -> None:
        """Start with no measurements and a uniform model."""
        self.measured: list[Measurement] = []
        self._settings, self._federation, self._corrections = settings, federation, corrections
        self._model = Model(list_bin_counts(parse_schema(settings.data.schema)))
        self._weights = build_candidates(settings, list(settings.data.schema))
        # Where all count every pick, each further one adds to the noise on the others.
        most = math.ceil(PICKS_PER_COLUMN * len(self._model.sizes) / settings.federation.rounds)
        self._most_picks = most if settings.federation.measured_by == "everyone" else math.inf

    def draw_round(self, turn: Turn) -> Arrays:
        """Run one round: count the newcomers' columns, ask the cohort for picks, and count the picks."""
        federation, model = self._federation, self._model
        label, is_first = f"{turn.number}/columns", not self.measured
        cohort = federation.roll_call(turn.cohort, essential=is_first)
        newcomers = [name for name in turn.newcomers if name in cohort]
        cliques = _list_one_way_cliques(model)
        found = measure_at_sites(federation, label, newcomers, ONE_WAY_SHARE, model, cliques, is_first)
        if cohort:
            request = self._refit_and_build_request(turn, self.measured + found)
            answers = federation.ask(f"{turn.number}/pick", cohort, turn.share, request.to_arrays())
            picks = {name: queries.decode_cliques(answer) for name, answer in answers.items()}
            found += self._measure_picks(turn, self._select_picks(picks, request.megabytes), list(picks))
        return MeasurementSet(found, federation.end_round()).to_arrays()

    def _refit_and_build_request(self, turn: Turn, measured: list[Measurement]) -> queries.PickRequest:
        """Refit the model to the sums so far, and return what the sites need to pick marginals."""
        sites = len(self._federation.names)
        estimates, total = self._corrections.scale(measured, sites)
        self._model = refit_model(self._model, estimates, total, 2 * FIT_STEPS)
        one_ways: list[Floats] = []
        if self._corrections.subtracts_skew:
            one_ways = [self._model.marginal(clique) for clique in _list_one_way_cliques(self._model)]
        return queries.PickRequest(
            self._model.potentials,
            one_ways,
            self._estimate_noise_on_pick(turn),
            total / sites,
            self._settings.marginals.model_mb * turn.number / self._settings.federation.rounds,
        )

    def _estimate_noise_on_pick(self, turn: Turn) -> float:
        """Estimate the noise that a picked marginal will end up with, for each site that counts it."""
        plan, sites = self._settings.federation, len(self._federation.names)
        _, measuring = split_turn_share(plan.local_steps)
        sigma = self._federation.noise_multiplier / math.sqrt(turn.share * measuring)
        if plan.measured_by == "pickers":
            return sigma
        cohorts = sites / len(turn.cohort)
        picks = min(self._most_picks, len(turn.cohort) * plan.local_steps)
        in_a_sum = picks * (min(cohorts, plan.rounds) + 1) / 2
        return sigma * math.sqrt(in_a_sum * cohorts / plan.local_steps) / sites

    def _select_picks(self, picks: dict[str, list[Clique]], megabytes: float) -> dict[Clique, list[str]]:
        """Keep the most picked marginals that fit in the model together, each with the sites that picked it.

        Each pick had room by itself, and together they may not.
        """
        pickers = defaultdict(list)
        for name, cliques in picks.items():
            for clique in cliques:
                pickers[clique].append(name)
        kept: dict[Clique, list[str]] = {}
        earlier = {measurement.clique for measurement in self.measured}
        for clique in sorted(pickers, key=lambda c: (-len(pickers[c]), -self._weights[c], c)):
            if len(kept) >= self._most_picks:
                break
            if self._model.has_room(clique, megabytes, besides=earlier.union(kept)):
                kept[clique] = pickers[clique]
        return kept

    def _list_uncounted_picks(self, cohort: list[str]) -> list[Clique]:
        """List the marginals of earlier rounds that most of these sites have not counted."""
        counted: dict[Clique, set[str]] = defaultdict(set)
        for measurement in self.measured:
            counted[measurement.clique].update(measurement.sites)
        return [
            clique
            for clique, sites in counted.items()
            if len(clique) > 1 and 2 * len(sites & set(cohort)) < len(cohort)
        ]

    def _measure_picks(
        self, turn: Turn, pickers: dict[Clique, list[str]], cohort: list[str]
    ) -> list[Measurement]:
        """Count the picked marginals: in one secure sum over the cohort, or each over its own pickers."""
        plan, federation, model = self._settings.federation, self._federation, self._model
        _, measuring = split_turn_share(plan.local_steps)
        share = turn.share * measuring
        if plan.measured_by == "everyone":
            cliques = sorted({*pickers, *self._list_uncounted_picks(cohort)})
            if not cliques:
                return []
            label = f"{turn.number}/all"
            return measure_at_sites(federation, label, cohort, share * plan.local_steps, model, cliques)
        measured = []
        for clique, names in pickers.items():
            measured += measure_at_sites(federation, f"{turn.number}/{clique}", names, share, model, [clique])
        return measured


def measure_at_sites(
    federation: Federation,
    label: str,
    names: Sequence[str],
    share: float,
    model: Model,
    cliques: list[Clique],
    essential: bool = False,
) -> list[Measurement]:
    """Count the cliques over the named sites in one secure sum, which costs each of them `share`.

    If a site drops out, the sum is lost and the result is empty. An `essential` sum stops the run instead.
    """
    summed = federation.secure_sum(label, names, share, queries.encode_cliques(cliques), essential)
    if summed is None:
        return []
    parts = np.split(summed.total, np.cumsum([model.count_cells(clique) for clique in cliques])[:-1])
    return [
        Measurement(c, counts, summed.sigma, summed.sites) for c, counts in zip(cliques, parts, strict=True)
    ]


def _list_one_way_cliques(model: Model) -> list[Clique]:
    """Return the clique of each column alone."""
    return [(column,) for column in range(len(model.sizes))]
