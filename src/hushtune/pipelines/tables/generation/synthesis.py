"""The public stages that turn noisy marginals into rows. mbi fits the model, and samples from it."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML

from hushtune.base.arrays import Arrays, Flags, Floats, Integers
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.formats import array_to_json, encode_arrays, json_to_array, read_arrays
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.tables import rules
from hushtune.pipelines.tables.cells.coding import decode_bins
from hushtune.pipelines.tables.cells.dates import EXCEL
from hushtune.pipelines.tables.cells.schema import Column, Schema, list_bin_counts, parse_schema
from hushtune.pipelines.tables.cells.values import cell_to_text
from hushtune.pipelines.tables.generation.tapering import SubBins, split_end_bins
from hushtune.pipelines.tables.marginals import pgm, tails
from hushtune.pipelines.tables.marginals.measurements import Measurement, MeasurementSet
from hushtune.pipelines.tables.marginals.model import Model, expand_axes
from hushtune.pipelines.tables.marginals.pgm import mbi
from hushtune.pipelines.tables.recipes.flaim.scaling import estimate_whole_table
from hushtune.pipelines.tables.settings import Condition, Rule, Settings
from hushtune.privacy.mechanisms.marginals import Clique
from hushtune.readers.layouts.exports import format_csv

_MOST_ROWS = 10**7
# A logarithm whose exponential is 0. Minus infinity would give NaN where it is subtracted.
_NEVER = -1e4
_LEAST_DRAW, _MOST_DRAWS = 20_000, 50
_ARROW = {"integer": pa.int64(), "decimal": pa.float64(), "date": pa.date32()}


def run_fit_stage(job: PublicJob[Settings]) -> None:
    release = MeasurementSet.from_arrays(read_arrays(job.inputs["releases/marginals.safetensors"]))
    (job.output / "model.safetensors").write_bytes(encode_arrays(fit_model(release, job.settings.fit.steps)))
    (job.output / "schema.yaml").write_text(_dump_yaml(release.facts["schema"]), "utf-8")


def fit_model(release: MeasurementSet, steps: int) -> Arrays:
    sizes = list_bin_counts(schema := parse_schema(release.facts["schema"]))
    estimates, total = estimate_whole_table(release)
    measured = list(map(_convert_for_mbi, estimates))
    model = mbi.estimation.MirrorDescent().estimate(pgm.build_domain(sizes), measured, total, iters=steps)
    # A column that was never measured is uniform.
    tables: dict[Clique, Floats] = {(column,): np.zeros(size) for column, size in enumerate(sizes)}
    tables |= {clique: np.asarray(model.potentials[clique].values) for clique in model.cliques}
    cliques = pgm.find_maximal_cliques(tables)
    for number, column in enumerate(schema.values()):
        if counts := tails.estimate_one_way(estimates, number, sizes):
            _weigh_bins(tables, cliques, number, ~tails.find_empty_bins(column, counts))
    about = {"schema": release.facts["schema"], "rows": total, "cliques": cliques}
    return {"about": json_to_array(about), **{str(number): tables[c] for number, c in enumerate(cliques)}}


def _weigh_bins(
    tables: dict[Clique, Floats], cliques: Sequence[Clique], column: int, weights: Flags | Floats
) -> None:
    logs = np.where(weights > 0, np.log(np.maximum(weights, 1e-300)), _NEVER)
    clique = next(clique for clique in cliques if column in clique)
    tables[clique] = tables[clique] + expand_axes(logs, (column,), clique)


def _convert_for_mbi(measurement: Measurement) -> mbi.LinearMeasurement:
    counts = measurement.counts
    clique = measurement.clique
    sigma = measurement.sigma
    trust = measurement.trust
    if trust is None:
        return mbi.LinearMeasurement(counts, clique, sigma)
    return mbi.LinearMeasurement(counts * trust, clique, sigma, query=mbi.WeightedQuery(trust))


def run_rows_stage(job: PublicJob[Settings]) -> None:
    model = read_arrays(job.inputs["model.safetensors"])
    schema = parse_schema(array_to_json(model["about"])["schema"])
    wanted = job.settings.rows
    rules.check_rules(wanted.rules or (), wanted.given or {}, schema)
    job.notes += rules.list_unknown_values(wanted.rules or (), schema)
    columns = sample_rows(model, wanted.count, job.settings.seed, wanted.rules or (), wanted.given)
    pq.write_table(
        pa.table({n: _convert_to_arrow(columns[n], c) for n, c in schema.items()}),
        job.output / "rows.parquet",
    )
    cells = zip(*(_format_for_csv(columns[name], column) for name, column in schema.items()), strict=True)
    # Many readers would take a byte order mark for a part of the first name, and ASCII needs none.
    text = format_csv(list(schema), cells)
    (job.output / "rows.csv").write_bytes((text[1:] if text[1:].isascii() else text).encode())


def sample_rows(
    model: Arrays, count: int | None, seed: int, kept: Sequence[Rule] = (), given: Condition | None = None
) -> rules.Columns:
    """Without `count`, as many rows as the noisy counts say that there are in all."""
    about = array_to_json(model["about"])
    schema, count = parse_schema(about["schema"]), count or min(round(about["rows"]), _MOST_ROWS)
    tables = {tuple(clique): model[str(number)] for number, clique in enumerate(about["cliques"])}
    draw = _build_sampler(tables, schema, given or {}, rng := np.random.default_rng(seed))
    with _seed_global_generator(seed):
        return (
            _sample_with_rules(kept, given or {}, draw, schema, count, rng) if kept or given else draw(count)
        )


def _condition_model(
    tables: dict[Clique, Floats], schema: Schema, given: Condition
) -> tuple[dict[Clique, Floats], dict[str, SubBins]]:
    """The model and each column's parts, among the rows that meet the condition."""
    before, tables, parts = Model(list_bin_counts(schema), tables), dict(tables), {}
    for number, (name, column) in enumerate(schema.items()):
        parts[name] = own = split_end_bins(column, law := before.marginal((number,)))
        if name in given:
            parts[name] = own._replace(
                shares=own.shares * rules.compute_matching_shares(own.column, given[name])
            )
            shares = np.bincount(own.bins, parts[name].shares).astype(np.float64)
            if law[shares > 0].sum() < 1e-12:
                raise BadInput(f"The model has no rows whose {name!r} is as rows.given asks.")
            _weigh_bins(tables, list(tables), number, shares)
    return tables, parts


def _build_sampler(
    tables: dict[Clique, Floats], schema: Schema, given: Condition, rng: np.random.Generator
) -> Callable[[int], rules.Columns]:
    domain, (tables, parts) = (
        pgm.build_domain(list_bin_counts(schema)),
        _condition_model(tables, schema, given),
    )
    factors = {c: mbi.Factor(domain.project(c), pgm.jax.numpy.asarray(table)) for c, table in tables.items()}
    potentials = mbi.CliqueVector(domain, list(tables), factors)
    # Sampling works the marginals out for itself.
    field = mbi.MarkovRandomField(potentials=potentials, marginals=mbi.CliqueVector.zeros(domain, ()))

    def values(codes: Integers, name: str) -> list[Any]:
        codes, column = parts[name].drawn(codes, rng), parts[name].column
        if name in given and column.type != "category":
            return rules.decode_within_condition(codes, column, given[name], rng)
        return decode_bins(codes, column, rng)

    def draw(count: int) -> rules.Columns:
        codes: dict[int, Integers] = field.synthetic_data(count).to_dict()
        return {name: values(np.asarray(codes[number], np.int64), name) for number, name in enumerate(schema)}

    return draw


def _sample_with_rules(
    kept: Sequence[Rule],
    given: Condition,
    draw: Callable[[int], rules.Columns],
    schema: Schema,
    count: int,
    rng: np.random.Generator,
) -> rules.Columns:
    """A row that breaks a rule is drawn again, which gives the model's law among the rows that keep them."""
    follower, found = rules.DerivedColumnFiller(kept, schema), {name: list[Any]() for name in schema}
    lacking = count
    for _ in range(_MOST_DRAWS):
        drawn = follower.filled(draw(max(count, _LEAST_DRAW)))
        is_sound = rules.find_matching_rows(drawn, given, schema)
        for forbidden in filter(None, (rule.never for rule in kept)):
            is_sound &= ~rules.find_matching_rows(drawn, forbidden, schema)
        if not is_sound.any():
            break
        taken = rng.permutation(np.flatnonzero(is_sound))[:lacking].tolist()
        for name, values in drawn.items():
            found[name] += [values[row] for row in taken]
        if not (lacking := lacking - len(taken)):
            return found
    raise BadInput("Almost none of the model's rows keeps to the rules and to rows.given. Loosen them.")


@contextmanager
def _seed_global_generator(seed: int) -> Iterator[None]:
    """mbi draws from NumPy's global generator."""
    before = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(before)


def _convert_to_arrow(values: list[Any], column: Column) -> Any:
    if column.type != "category":
        return pa.array(values, _ARROW[column.type])
    # A rule may give a value that the column does not list.
    labels = [*column.labels, *set(values) - {None}]
    if set(map(type, labels)) in ({bool}, {int}, {float}, {int, float}):
        return pa.array(values, pa.array(labels).type)
    return pa.array([None if value is None else cell_to_text(value) for value in values], pa.string())


def _format_for_csv(values: list[Any], column: Column) -> list[Any]:
    if column.type == "date":
        form = None if column.format == EXCEL else column.format
        return [day and (day.strftime(form) if form else day.isoformat()) for day in values]
    return [cell_to_text(value) if isinstance(value, bool) else value for value in values]


def _dump_yaml(document: Json) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.width, yaml.sort_base_mapping_type_on_output = 110, False  # type: ignore[assignment]
    yaml.dump(document, text := io.StringIO())
    return text.getvalue()
