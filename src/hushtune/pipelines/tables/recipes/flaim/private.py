"""How `flaim` and its baselines use private rows, which never leave their sites.

A site's worker holds its rows' exact counts. They go out as `CountingWorker.total`, to which
`hushtune.sites.site` adds noise and a mask, and through the noisy picks of `PickingWorker.answer`. The
`release_*` functions run at the coordinator, whose `job.records` only name each site's snapshot. Under
`distaim` alone, the coordinator is trusted with sums that have no noise. The modules that load JAX are
imported where they are used.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from hushtune.base.arrays import Arrays
from hushtune.base.errors import Refused
from hushtune.base.files import Json
from hushtune.engine.jobs import ReleaseJob, Rounds, SiteJob
from hushtune.pipelines.tables.cells.coding import encode_rows
from hushtune.pipelines.tables.cells.reading import USER
from hushtune.pipelines.tables.cells.schema import Schema, list_bin_counts, parse_schema
from hushtune.pipelines.tables.forecast import Events
from hushtune.pipelines.tables.marginals.measurements import MeasurementSet
from hushtune.pipelines.tables.marginals.releases import build_release
from hushtune.pipelines.tables.marginals.workload import build_candidates
from hushtune.pipelines.tables.recipes.flaim import queries
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.accounting import calibrate_events
from hushtune.privacy.events import AllowanceEvent, GaussianEvent
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.clipping import BoundedSum
from hushtune.privacy.mechanisms.marginals import Clique, ExactMarginals, NoisyMarginals, stack_marginals
from hushtune.privacy.units import number_units
from hushtune.sites.coordinator import Federation


def calibrate_release_events(settings: Settings) -> Events:
    """Return the one allowance of the `marginals` stage, with the noise that `privacy.epsilon` buys."""

    def build_events(multiplier: float) -> list[GaussianEvent]:
        """Return the allowance with this noise multiplier."""
        return [AllowanceEvent("marginals", multiplier)]

    return {"marginals": calibrate_events(build_events, settings.privacy.epsilon, settings.privacy.delta)}


def count_site_rows(rows: Sequence[Json], schema: Schema, by_user: bool) -> ExactMarginals:
    """Return the exact marginals of a site's rows, in which all the rows of one unit weigh 1 together.

    With `by_user`, every row must name its user, as the reader has it do. Otherwise a row is its own unit,
    unless it shares a key from `data.record_column` with another.
    """
    units = number_units(row[USER] if by_user else row.get(USER) for row in rows)
    return ExactMarginals(encode_rows(rows, schema), list_bin_counts(schema), units)


class CountingWorker:
    """The part of a site that adds its counts to secure sums, and sends nothing else."""

    def __init__(self, job: SiteJob[Settings]) -> None:
        """Put the site's rows in their bins, with the columns numbered in the order of their names."""
        self._settings = job.settings.with_sorted_schema(job.settings.data.schema)
        schema = parse_schema(self._settings.data.schema)
        self._counts = count_site_rows(job.records, schema, by_user=job.settings.privacy.unit == "user")

    def total(self, query: Arrays) -> BoundedSum:
        """Return the exact counts of the marginals asked for, with their sensitivity. The site adds noise."""
        return stack_marginals(self._counts, queries.decode_cliques(query))

    def answer(self, query: Arrays, allowance: Allowance, share: float) -> Arrays:
        """Refuse a request to pick marginals, which this method never makes."""
        raise Refused("Under this method, a site sends nothing but its part of a sum.")


class PickingWorker(CountingWorker):
    """The part of a site that also picks marginals, by the exponential mechanism."""

    def answer(self, query: Arrays, allowance: Allowance, share: float) -> Arrays:
        """Pick marginals on which the coordinator's model is wrong about this site, and name them."""
        from hushtune.pipelines.tables.recipes.flaim.picking import pick_marginals

        table, request = NoisyMarginals(self._counts, allowance), queries.PickRequest.from_arrays(query)
        steps = self._settings.federation.local_steps
        picks = pick_marginals(table, self._counts.sizes, request, self._candidates, steps, share)
        return queries.encode_cliques(picks)

    @cached_property
    def _candidates(self) -> dict[Clique, float]:
        """The marginals that the site may pick, each with its weight in the workload."""
        return build_candidates(self._settings, list(self._settings.data.schema))


def release_flaim(job: ReleaseJob[Settings]) -> Arrays:
    """Run the `marginals` stage of `flaim`: rounds of picks and noisy secure sums."""
    from hushtune.pipelines.tables.recipes.flaim import coordinator

    return _release_noisy_sums(job, partial(coordinator.run_flaim, corrections=coordinator.ALL_CORRECTIONS))


def release_naive_flaim(job: ReleaseJob[Settings]) -> Arrays:
    """Run the `marginals` stage of `naive-flaim`: FLAIM's rounds, as if all sites were alike."""
    from hushtune.pipelines.tables.recipes.flaim import coordinator

    return _release_noisy_sums(job, partial(coordinator.run_flaim, corrections=coordinator.NO_CORRECTIONS))


def release_independent(job: ReleaseJob[Settings]) -> Arrays:
    """Run the `marginals` stage of `independent` across sites: one noisy secure sum of each column alone."""
    from hushtune.pipelines.tables.recipes.flaim import coordinator

    return _release_noisy_sums(job, coordinator.run_independent)


def _release_noisy_sums(
    job: ReleaseJob[Settings], run: Callable[[Settings, Federation, Rounds], list[MeasurementSet]]
) -> Arrays:
    """Hand the allowance to the sites, which add all the noise, and release the rounds that `run` draws."""
    allowance = Allowance.of(job.noise["marginals"])
    settings = job.settings.with_sorted_schema(job.settings.data.schema)
    federation = job.sites.begin(job.records, allowance, settings.federation.colluders)
    return _bundle_rounds(job.settings, federation, run(settings, federation, job.rounds))


def release_distaim(job: ReleaseJob[Settings]) -> Arrays:
    """Run the `marginals` stage of `distaim`: the coordinator gets exact sums, and adds the noise itself."""
    from hushtune.pipelines.tables.recipes.flaim.distaim import run_distaim

    allowance = Allowance.of(job.noise["marginals"])
    settings = job.settings.with_sorted_schema(job.settings.data.schema)
    federation = job.sites.begin(job.records, allowance, trusted=True)
    return _bundle_rounds(job.settings, federation, run_distaim(settings, federation, allowance, job.rounds))


def _bundle_rounds(settings: Settings, federation: Federation, rounds: list[MeasurementSet]) -> Arrays:
    """Return the release's arrays: all the rounds' measurements, the sites' names, and the traffic."""
    return build_release(
        [measurement for found in rounds for measurement in found.measurements],
        settings.data.schema,
        method=settings.marginals.method,
        sites=federation.names,
        rounds=[found.facts for found in rounds],
    ).to_arrays()
