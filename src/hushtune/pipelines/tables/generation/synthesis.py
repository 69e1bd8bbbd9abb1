"""The `rows` stage: drawing synthetic rows from the fitted model, and writing them as CSV and Parquet."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hushtune.base.arrays import Arrays, Floats, Integers
from hushtune.base.errors import BadInput
from hushtune.base.formats import array_to_json, read_arrays
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.tables import rules
from hushtune.pipelines.tables.cells.coding import decode_bins
from hushtune.pipelines.tables.cells.dates import EXCEL
from hushtune.pipelines.tables.cells.schema import Column, Schema, list_bin_counts, parse_schema
from hushtune.pipelines.tables.cells.values import cell_to_text
from hushtune.pipelines.tables.generation.fitting import weigh_bins
from hushtune.pipelines.tables.generation.tapering import SubBins, split_end_bins
from hushtune.pipelines.tables.marginals import pgm
from hushtune.pipelines.tables.marginals.model import Model
from hushtune.pipelines.tables.marginals.pgm import mbi
from hushtune.pipelines.tables.settings import Condition, Rule, Settings
from hushtune.privacy.mechanisms.marginals import Clique
from hushtune.readers.layouts.exports import format_csv

_MOST_ROWS = 10**7
_LEAST_DRAW, _MOST_DRAWS = 20_000, 50
_ARROW = {"integer": pa.int64(), "decimal": pa.float64(), "date": pa.date32()}


def run_rows_stage(job: PublicJob[Settings]) -> None:
    """Draw the synthetic rows that the settings ask for, and write `rows.parquet` and `rows.csv`."""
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
    """Draw synthetic rows from a fitted model.

    Args:
        model: The arrays that `fit_model` gave.
        count: The number of rows. None is as many as the noisy counts say that there are.
        seed: Settles every draw.
        kept: The rules that every row must keep.
        given: A condition that every row must meet.

    Returns:
        Each column's values, by its name. A missing value is None.

    Raises:
        BadInput: The model has next to no rows that keep the rules and meet the condition.
    """
    about = array_to_json(model["about"])
    schema, count = parse_schema(about["schema"]), count or min(round(about["rows"]), _MOST_ROWS)
    tables = {tuple(clique): model[str(number)] for number, clique in enumerate(about["cliques"])}
    rng = np.random.default_rng(seed)
    draw = _build_sampler(tables, schema, given or {}, rng)
    with _seed_global_generator(seed):
        if kept or given:
            return _sample_with_rules(kept, given or {}, draw, schema, count, rng)
        return draw(count)


def _condition_model(
    tables: dict[Clique, Floats], schema: Schema, given: Condition
) -> tuple[dict[Clique, Floats], dict[str, SubBins]]:
    """Restrict the model to the rows that meet `given`. Return its potentials, and each column's sub-bins."""
    before, tables, parts = Model(list_bin_counts(schema), tables), dict(tables), {}
    for number, (name, column) in enumerate(schema.items()):
        distribution = before.marginal((number,))
        parts[name] = own = split_end_bins(column, distribution)
        if name in given:
            matching = rules.compute_matching_shares(own.column, given[name])
            parts[name] = own._replace(shares=own.shares * matching)
            shares = np.bincount(own.bins, parts[name].shares).astype(np.float64)
            if distribution[shares > 0].sum() < 1e-12:
                raise BadInput(f"The model has no rows whose {name!r} is as rows.given asks.")
            weigh_bins(tables, list(tables), number, shares)
    return tables, parts


def _build_sampler(
    tables: dict[Clique, Floats], schema: Schema, given: Condition, rng: np.random.Generator
) -> Callable[[int], rules.Columns]:
    """Return a function that draws so many rows from the model, given the condition, as lists by column."""
    domain, (tables, parts) = (
        pgm.build_domain(list_bin_counts(schema)),
        _condition_model(tables, schema, given),
    )
    factors = {c: mbi.Factor(domain.project(c), pgm.jax.numpy.asarray(table)) for c, table in tables.items()}
    potentials = mbi.CliqueVector(domain, list(tables), factors)
    # Sampling works the marginals out for itself.
    field = mbi.MarkovRandomField(potentials=potentials, marginals=mbi.CliqueVector.zeros(domain, ()))

    def values(codes: Integers, name: str) -> list[Any]:
        """Draw a value of the named column within each of these bins."""
        codes, column = parts[name].draw(codes, rng), parts[name].column
        if name in given and column.type != "category":
            return rules.decode_within_condition(codes, column, given[name], rng)
        return decode_bins(codes, column, rng)

    def draw(count: int) -> rules.Columns:
        """Draw `count` rows of bin numbers, and then a value for each cell."""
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
    """Draw `count` rows that keep the rules and meet the condition, by rejection sampling.

    A row that breaks a rule is drawn again, which gives the model's distribution among those that keep them.
    """
    filler, found = rules.DerivedColumnFiller(kept, schema), {name: list[Any]() for name in schema}
    lacking = count
    for _ in range(_MOST_DRAWS):
        drawn = filler.fill(draw(max(count, _LEAST_DRAW)))
        is_sound = rules.find_matching_rows(drawn, given, schema)
        for forbidden in filter(None, (rule.never for rule in kept)):
            is_sound &= ~rules.find_matching_rows(drawn, forbidden, schema)
        if not is_sound.any():
            break
        taken = rng.permutation(np.flatnonzero(is_sound))[:lacking].tolist()
        for name, values in drawn.items():
            found[name] += [values[row] for row in taken]
        lacking -= len(taken)
        if not lacking:
            return found
    raise BadInput("Almost none of the model's rows keeps to the rules and to rows.given. Loosen them.")


@contextmanager
def _seed_global_generator(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, which mbi draws from, and restore it after the block."""
    before = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(before)


def _convert_to_arrow(values: list[Any], column: Column) -> Any:
    """Convert a column's values to an Arrow array of the column's own type."""
    if column.type != "category":
        return pa.array(values, _ARROW[column.type])
    # A rule may give a value that the column does not list.
    labels = [*column.labels, *set(values) - {None}]
    if set(map(type, labels)) in ({bool}, {int}, {float}, {int, float}):
        return pa.array(values, pa.array(labels).type)
    return pa.array([None if value is None else cell_to_text(value) for value in values], pa.string())


def _format_for_csv(values: list[Any], column: Column) -> list[Any]:
    """Return a column's values as the CSV spells them: dates in their format, and booleans in lower case."""
    if column.type == "date":
        form = None if column.format == EXCEL else column.format
        return [day and (day.strftime(form) if form else day.isoformat()) for day in values]
    return [cell_to_text(value) if isinstance(value, bool) else value for value in values]
