"""The `fit` stage: mbi fits a graphical model to the released marginals."""

import io
from collections.abc import Sequence

import numpy as np
from ruamel.yaml import YAML

from hushtune.base.arrays import Arrays, Flags, Floats
from hushtune.base.files import Json
from hushtune.base.formats import encode_arrays, json_to_array, read_arrays
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.tables.cells.schema import list_bin_counts, parse_schema
from hushtune.pipelines.tables.marginals import pgm, tails
from hushtune.pipelines.tables.marginals.measurements import (
    Estimator,
    Measurement,
    MeasurementSet,
    estimate_at_one_site,
)
from hushtune.pipelines.tables.marginals.model import expand_axes
from hushtune.pipelines.tables.marginals.pgm import mbi
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.mechanisms.marginals import Clique

# A logarithm whose exponential is 0. Minus infinity would give NaN where it is subtracted.
_NEVER = -1e4


def run_fit_stage(job: PublicJob[Settings], estimator: Estimator) -> None:
    """Fit a model to the released marginals, and write it and the release's schema."""
    release = MeasurementSet.from_arrays(read_arrays(job.inputs["releases/marginals.safetensors"]))
    model = fit_model(release, job.settings.fit.steps, estimator)
    (job.output / "model.safetensors").write_bytes(encode_arrays(model))
    (job.output / "schema.yaml").write_text(_dump_yaml(release.facts["schema"]), "utf-8")


def fit_model(release: MeasurementSet, steps: int, estimator: Estimator = estimate_at_one_site) -> Arrays:
    """Fit a graphical model to a release, and empty the bins whose counts the noise could explain.

    Args:
        release: The noisy marginals, with their schema among the facts.
        steps: The steps of mirror descent.
        estimator: The recipe's way from its release to marginals of the whole table.

    Returns:
        Each clique's log potentials by its index, and under `about` the schema, row count and cliques.
    """
    schema = parse_schema(release.facts["schema"])
    sizes = list_bin_counts(schema)
    estimates, total = estimator(release)
    measured = list(map(_convert_for_mbi, estimates))
    model = mbi.estimation.MirrorDescent().estimate(pgm.build_domain(sizes), measured, total, iters=steps)
    # A column that was never measured is uniform.
    tables: dict[Clique, Floats] = {(column,): np.zeros(size) for column, size in enumerate(sizes)}
    tables |= {clique: np.asarray(model.potentials[clique].values) for clique in model.cliques}
    cliques = pgm.find_maximal_cliques(tables)
    for number, column in enumerate(schema.values()):
        if counts := tails.estimate_one_way(estimates, number, sizes):
            weigh_bins(tables, cliques, number, ~tails.find_empty_bins(column, counts))
    about = {"schema": release.facts["schema"], "rows": total, "cliques": cliques}
    return {"about": json_to_array(about), **{str(number): tables[c] for number, c in enumerate(cliques)}}


def weigh_bins(
    tables: dict[Clique, Floats], cliques: Sequence[Clique], column: int, weights: Flags | Floats
) -> None:
    """Multiply the model's probability of each of a column's bins by its weight, by changing `tables`."""
    logs = np.where(weights > 0, np.log(np.maximum(weights, 1e-300)), _NEVER)
    clique = next(clique for clique in cliques if column in clique)
    tables[clique] = tables[clique] + expand_axes(logs, (column,), clique)


def _convert_for_mbi(measurement: Measurement) -> mbi.LinearMeasurement:
    """Convert a measurement to mbi's own type, with its cells weighted by their trust if it has any."""
    counts = measurement.counts
    clique = measurement.clique
    sigma = measurement.sigma
    trust = measurement.trust
    if trust is None:
        return mbi.LinearMeasurement(counts, clique, sigma)
    return mbi.LinearMeasurement(counts * trust, clique, sigma, query=mbi.WeightedQuery(trust))


def _dump_yaml(document: Json) -> str:
    """Return a document as YAML text, with its keys in their own order."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.width, yaml.sort_base_mapping_type_on_output = 110, False  # type: ignore[assignment]
    yaml.dump(document, text)
    return text.getvalue()
