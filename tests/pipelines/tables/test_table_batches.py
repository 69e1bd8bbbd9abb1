"""Later batches of a table: a wider schema, earlier counts carried over, and cells that stay outside."""

import csv
import datetime
import html
import json
import random
from dataclasses import replace

import numpy as np
import pytest
from helpers import spent, write_jsonl
from ruamel.yaml import YAML
from table_helpers import SCHEMA, allowance, find_stage, released, seeded, settings_with, stays, write_csv

import hushtune
from hushtune.base.formats import json_to_array
from hushtune.engine.checks import BatchCheck
from hushtune.engine.findings import PrivateData
from hushtune.engine.jobs import BaseRelease, ReleaseJob, draw_without_storing
from hushtune.pipelines.tables.cells.coding import list_bin_names
from hushtune.pipelines.tables.cells.reading import read_header
from hushtune.pipelines.tables.cells.schema import list_bin_counts, parse_schema
from hushtune.pipelines.tables.estimate import outside, widening
from hushtune.pipelines.tables.estimate.private import estimate_schema
from hushtune.pipelines.tables.evaluation import summary
from hushtune.pipelines.tables.marginals import pgm, tails
from hushtune.pipelines.tables.marginals.carrying import carry_over
from hushtune.pipelines.tables.marginals.measurements import Measurement, MeasurementSet, estimate_row_count
from hushtune.pipelines.tables.marginals.releases import renumber_by_name
from hushtune.pipelines.tables.marginals.steps import measure_marginal
from hushtune.pipelines.tables.recipes.aim import batches, private
from hushtune.privacy.events import AllowanceEvent
from hushtune.privacy.mechanisms.gaussian import spending
from hushtune.privacy.mechanisms.histograms import noisy_sparse_histograms
from hushtune.privacy.mechanisms.marginals import NoisyMarginals

WARDS = ["east", "west", "north"]
FIRST_SCHEMA = {
    "admitted": {"type": "date", "min": "2025-01-01", "max": "2025-12-31", "bins": 12},
    "ward": {"type": "category", "values": WARDS},
    "nights": {"type": "integer", "min": 1, "max": 20, "bins": 4},
    "ill": {"type": "category", "values": [0, 1]},
}
ESTIMATED = {"data.schema": None, "privacy.epsilon": 2}


def patients(count, start="2025-01-01", days=365, wards=WARDS, seed=0):
    rng, first_day = random.Random(f"{start} {seed}"), datetime.date.fromisoformat(start)
    return [
        {
            "admitted": str(first_day + datetime.timedelta(rng.randrange(days))),
            "ward": rng.choice(wards),
            "nights": str(rng.randint(1, 20)),
            "ill": rng.choice("01"),
        }
        for _ in range(count)
    ]


class Series:
    """A first release of 5,000 patients, whose estimate gave `schema`, and the batches that follow it."""

    def __init__(self, changes=ESTIMATED, schema=FIRST_SCHEMA):
        self.settings, self._draws = settings_with({"marginals.method": "independent"} | changes), 0
        self._stage = find_stage(self.settings, "marginals")
        self._inputs = {"schema": {"schema": json_to_array(schema)}}
        self.arrays = self._draw(
            private.calibrate_release_events(self.settings)["marginals"],
            self._stage.run,
            patients(5000),
        )

    def add(self, rows, events=None, rounds=draw_without_storing):
        earlier, events = (
            BaseRelease(self.arrays, []),
            events or private.calibrate_batch_events(self.settings)["marginals"],
        )
        self.arrays = self._draw(events, lambda job: self._stage.merge_batch(job, earlier), rows, rounds)
        return self

    def _draw(self, events, run, rows, rounds=draw_without_storing):
        self._draws += 1
        job = ReleaseJob(self.settings, self._inputs, {}, rows, rounds=rounds)
        return spending(events, seeded(self._draws), lambda noise: run(replace(job, noise=noise)))

    @property
    def release(self):
        return MeasurementSet.from_arrays(self.arrays)

    @property
    def schema(self):
        return parse_schema(self.release.facts["schema"])

    def counts(self, name):
        counted = tails.estimate_one_way(
            self.release.measurements, list(self.schema).index(name), list_bin_counts(self.schema)
        )
        return dict(zip(list_bin_names(self.schema[name]), counted.counts, strict=True))

    def rows_between(self, name, least, greatest):
        """Counts the rows as they would be drawn, evenly within each bin."""
        column = self.schema[name]
        below = np.cumsum([0, *list(self.counts(name).values())[: column.value_bins]])
        ends = [column.to_tick(least), column.to_tick(greatest) + 1]
        return np.diff(np.interp(ends, column.cuts, below)).item()


def test_a_later_year_and_a_new_ward_come_out(table, command):
    def write(rows):
        write_csv(table.root / "private/rows.csv", [row | {"user_id": n} for n, row in enumerate(rows)])

    hushtune.open_budget("patients", epsilon=8, delta=1e-5, unit="user")
    table.set({"data.schema": None, "data.name": "patients", "privacy.unit": "user"})
    write(patients(5000))
    command("run", "--spend", "--until", "marginals")
    write(patients(5000) + patients(5000, "2026-01-01", wards=WARDS + ["oncology"] * 3))
    command("approve", "--refresh", "--new-only")
    printed = command("run")

    with (table.root / "out/rows.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    later = [row for row in rows if row["admitted"] >= "2026"]
    assert len(later) == pytest.approx(5000, abs=400)
    assert sum(row["admitted"].startswith("2025-12") for row in rows) < 800
    assert sum(row["ward"] == "oncology" for row in rows) == pytest.approx(2500, abs=250)
    assert sum(row["ward"] == "oncology" for row in later) > 2000
    assert "oncology" in YAML(typ="safe").load(table.root / "out/schema.yaml")["ward"]["values"]
    assert {"admitted", "ward"} <= set(table.json("out/metrics.json")["widened"]) and "widened" in printed
    assert "oncology" in (table.root / "out/report.html").read_text()
    assert table.json("out/privacy.json")["epsilon"] == 2


def test_earlier_dates_further_numbers_and_first_missing_values_come_out():
    rows = patients(2000, "2021-01-01")
    for number, row in enumerate(rows):
        row["nights"] = [str(500 + number % 100), str(-1 - number % 10), "", "NA"][number % 4]
        row["ill"] = "2"
    series = Series().add(rows)
    assert series.rows_between("admitted", "2020-12-01", "2022-01-31") == pytest.approx(2000, abs=150)
    assert series.rows_between("admitted", "2025-01-01", "2025-12-31") == pytest.approx(5000, abs=100)
    assert series.rows_between("nights", 300, 700) == pytest.approx(500, abs=60)
    assert series.rows_between("nights", -15, 0) == pytest.approx(500, abs=60)
    assert series.counts("nights")["(missing)"] == pytest.approx(1000, abs=40)
    assert series.schema["ill"].labels == [0, 1, 2]
    assert outside.list_clear_counts(series.release.facts) == {}


def test_values_too_rare_to_list_go_to_other_or_missing():
    rows = [row | {"ward": f"ward {n}", "ill": f"code {n}"} for n, row in enumerate(patients(1000, seed=1))]
    series = Series().add(rows)
    assert series.schema["ward"].values == WARDS and series.schema["ill"].labels == [0, 1]
    assert series.counts("ward")["(other)"] == pytest.approx(1000, abs=30)
    assert series.counts("ill")["(missing)"] == pytest.approx(1000, abs=30)
    assert list(outside.list_clear_counts(series.release.facts)) == ["ill"]


def test_the_first_estimate_has_a_bin_for_values_too_rare_to_list():
    rows = patients(5000, wards=[f"ward {number}" for number in range(20)])
    for number, row in enumerate(rows[:150]):
        row["ward"] = f"rare {number}"
    found = estimate_schema(rows, list(rows[0]), 8, allowance(5, threshold_delta=1e-6))
    assert found["ward"].other == "(other)" and not found["ward"].missing


def test_a_cell_without_a_bin_is_dealt_to_no_value():
    rows = [{"ward": "east"}, {"ward": "oncology"}, {"ward": ""}, {}]
    assert list(private.count_fitting_rows(rows, parse_schema({"ward": FIRST_SCHEMA["ward"]}))[0,]) == [
        1,
        0,
        0,
    ]


def test_a_trickle_of_unlisted_values_gets_its_bin():
    series = Series()
    for week in range(16):
        series.add(patients(15, wards=[f"ward of week {week}"], seed=week))
    assert series.schema["ward"].labels == [*WARDS, "(other)"]


def test_earlier_rows_stay_where_they_were_counted():
    ward = {"type": "category", "values": ["a"], "other": "(other)", "missing": True}
    narrow = parse_schema({"ward": ward, "x": {"type": "integer", "min": 0, "max": 29, "edges": [10, 20]}})
    wide = parse_schema(
        {
            "ward": ward | {"values": ["a", "b"]},
            "x": {"type": "integer", "min": -9, "max": 99, "edges": [0, 20, 30], "missing": True},
        }
    )
    (carried,) = carry_over([Measurement((0, 1), np.arange(1.0, 10), 1.0)], narrow, wide)
    assert carried.counts.reshape(4, 5).tolist() == [
        [0, 3, 3, 0, 0],
        [0, 0, 0, 0, 0],
        [0, 9, 6, 0, 0],
        [0, 15, 9, 0, 0],
    ]


def test_a_year_of_small_weekly_batches_comes_out_in_few_bins():
    series = Series()
    for week in range(52):
        series.add(patients(100, str(datetime.date(2026, 1, 1) + datetime.timedelta(weeks=week)), days=7))
    assert series.schema["admitted"].value_bins == 12 + widening.MORE_BINS
    assert series.rows_between("admitted", "2026-01-01", "2026-06-30") == pytest.approx(2600, abs=400)
    assert series.rows_between("admitted", "2026-07-01", "2027-01-15") == pytest.approx(2600, abs=400)


def test_later_dates_are_not_spread_over_years_that_noise_gave_the_estimate():
    edges = [f"2025-{month:02}-01" for month in range(2, 13)] + ["2026-01-01"]
    stretched = {"type": "date", "min": "2025-01-01", "max": "2039-03-24", "edges": edges}
    series = Series(schema=FIRST_SCHEMA | {"admitted": stretched}).add(patients(3000, "2026-01-01"))
    assert series.rows_between("admitted", "2026-01-01", "2027-01-31") == pytest.approx(3000, abs=150)


def test_marginals_that_outgrow_the_model_are_dropped():
    sizes, cliques = (200, 200, 200), [(0,), (1,), (2,), (0, 1), (1, 2), (0, 2)]
    table = NoisyMarginals({c: np.zeros(200 ** len(c)) for c in cliques}, allowance())
    kept = [m.clique for m in batches.measure_again(table, sizes, cliques, megabytes=8, searches=False)]
    assert kept == cliques[:-1] and pgm.compute_megabytes(sizes, pgm.find_maximal_cliques(kept)) <= 8


@pytest.mark.parametrize("changes", [ESTIMATED, {"data.schema": FIRST_SCHEMA}], ids=["estimated", "given"])
@pytest.mark.parametrize(
    "rows", [[], [{}], [{"admitted": "9999-12-31", "ward": "(other)", "nights": "1e300", "ill": "x"}] * 300]
)
def test_no_batch_makes_a_release_fail(changes, rows):
    series = Series(changes | {"marginals.method": "aim", "data.holdout": 0.2}).add(rows).add(rows)
    assert 3800 < estimate_row_count(series.release.measurements) < 4700


def test_an_empty_batch_leaves_the_schema_as_it_was():
    assert Series().add([]).release.facts["schema"] == FIRST_SCHEMA


def test_only_an_estimated_schema_pays_for_a_threshold():
    given, estimated = (
        private.calibrate_batch_events(settings_with(c))["marginals"][0] for c in ({}, ESTIMATED)
    )
    assert given.threshold_delta == 0 < estimated.threshold_delta < 1e-6


def test_a_batch_that_was_charged_for_no_threshold_finishes():
    rows = patients(2000, "2026-01-01", wards=["oncology"])
    series = Series().add(rows, events=[AllowanceEvent("marginals", 2.3)])
    assert series.schema["ward"].labels == [*WARDS, "(other)"]
    assert series.counts("ward")["(other)"] == pytest.approx(2000, abs=30)
    assert series.rows_between("admitted", "2026-01-01", "2027-01-31") == pytest.approx(2000, abs=100)


def test_a_first_round_that_an_earlier_version_stored_is_replayed():
    series, rows = Series(ESTIMATED | {"marginals.method": "aim"}), patients(5000, seed=1)
    counts = private.count_marginals(rows, parse_schema(dict(sorted(FIRST_SCHEMA.items()))))
    table, event = NoisyMarginals(counts, allowance(2.3)), AllowanceEvent("marginals", 2.3)
    cliques = {m.clique for m in renumber_by_name(series.release)}
    measured = [measure_marginal(table, clique, 0.84 / len(cliques)) for clique in sorted(cliques)]
    stored = [MeasurementSet(measured, {"share": 0.84}).to_arrays()]
    series.add(rows, [event], rounds=lambda draw: stored.pop() if stored else draw())
    assert series.release.facts["schema"] == FIRST_SCHEMA
    assert estimate_row_count(series.release.measurements) == pytest.approx(10_000, abs=100)


def test_a_resumed_batch_keeps_the_schema_that_it_drew():
    stored, rows = [], patients(2000, "2026-01-01", wards=["oncology"])

    def storing(draw):
        stored.append(draw())
        return stored[-1]

    changes = ESTIMATED | {"marginals.method": "aim"}
    whole = Series(changes).add(rows, rounds=storing)
    resumed = Series(changes).add([], rounds=lambda draw: stored.pop(0))
    assert resumed.arrays.keys() == whole.arrays.keys()
    assert all(np.array_equal(resumed.arrays[name], whole.arrays[name]) for name in whole.arrays)


def test_a_given_schema_stays_and_the_run_tells_what_is_outside_it(table, command):
    table.set({"marginals.method": "independent", "data.record_column": "stay"})
    rows = stays(3000) + stays(3000, seed=1)
    for row in rows[3000:3800]:
        row["age"] = "95"
    for row in rows[3800:4050]:
        row["coin"] = "2"
    rows = [row | {"stay": number} for number, row in enumerate(rows)]
    write_csv(table.root / "private/rows.csv", rows[:3000])
    command("run", "--spend", "--until", "marginals")
    write_csv(table.root / "private/rows.csv", rows)
    command("approve", "--refresh", "--new-only")
    printed, found = command("run"), table.json("out/metrics.json")["outside"]
    assert [(each["column"], each["case"]) for each in found] == [("age", "above"), ("coin", "unknown")]
    assert [each["noisy_cells"] for each in found] == pytest.approx([800, 250], abs=70)
    assert [each["counted_as"] for each in found] == ["bound", None]
    lines = summary.describe_outside_cells({"outside": found})
    for text in (printed, html.unescape((table.root / "out/report.html").read_text())):
        assert len(lines) == 2 and all(line in text for line in lines)
    assert YAML(typ="safe").load(table.root / "out/schema.yaml") == SCHEMA and spent() == 2


def test_an_unattended_batch_takes_a_column_that_a_row_lacks_as_missing(table, command):
    def write(rows):
        lines = (json.dumps(row | {"stay": number}) for number, row in enumerate(rows))
        (table.root / "private/rows.jsonl").write_text("\n".join(lines))

    table.set({"data.schema": None, "data.private": "private/rows.jsonl", "data.record_column": "stay"})
    table.set({"marginals.method": "independent"})
    write(stays(3000))
    command("run", "--spend", "--until", "marginals")
    command("approve", "--standing", "--every", "0")
    write(stays(4000) + [{"age": "30", "ward": "east", "ill": "no"}] * 500)
    command("run", "--until", "marginals")
    assert estimate_row_count(released(table).measurements) == pytest.approx(4500, abs=150)
    assert released(table).facts["schema"]["coin"]["missing"]


def test_a_unit_moves_the_counts_of_cells_outside_by_one():
    def counted(bins):
        return noisy_sparse_histograms(np.array(bins).T, 2, allowance(seed=1), 1)

    crowd = [[0, -1, -1, 1]] * 5
    for unit in ([1, -1, -1, -1], [0, 1, 0, 1]):
        assert np.linalg.norm(counted([*crowd, unit]) - counted(crowd)) == pytest.approx(1, abs=1e-4)


def test_only_a_header_can_stop_an_unattended_batch_for_a_lost_column(tmp_path):
    def refusals(file, records=()):
        earlier = {"schema": {"schema": json_to_array(FIRST_SCHEMA)}}
        (check,) = find_stage(settings_with(ESTIMATED), "ingest").select_checks(BatchCheck)
        return [f.text for f in check.run(earlier, PrivateData("", file, records))]

    lacking = {"admitted": "2026-01-01", "nights": "1", "ill": "0"}
    lines, bare_header = write_jsonl(tmp_path / "rows.jsonl", [lacking]), tmp_path / "header.csv"
    bare_header.write_text("admitted,nights,ill\n")
    assert refusals(lines) == refusals(write_csv(tmp_path / "whole.csv", patients(1))) == []
    assert "'ward'" in refusals(lines, [lacking])[0]
    assert (
        refusals(bare_header)
        == refusals(write_csv(tmp_path / "rows.csv", [lacking]))
        == refusals(lines, [lacking])
    )


def test_an_unattended_batch_reads_no_further_than_the_header(tmp_path):
    first = write_csv(tmp_path / "parts/a.csv", patients(3))
    (tmp_path / "parts/b.csv").write_bytes(b"PAR1 and nothing that can be read")
    assert read_header(first.parent) == tuple(FIRST_SCHEMA)
    first.write_text(f"{','.join(FIRST_SCHEMA)}\n")
    assert read_header(first.parent) == tuple(FIRST_SCHEMA)
