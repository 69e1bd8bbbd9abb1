"""Judging the synthetic rows: by a holdout with noise, and by a test file whose values stay out of out/."""

import re

import numpy as np
import pytest
from helpers import spent
from table_helpers import ACROSS_SITES, SCHEMA, allowance, released, settings_with, stays, write_csv
from test_table_batches import ESTIMATED, WARDS, Series, patients

import hushtune
from hushtune.base.formats import array_to_json
from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.tables.cells.coding import compute_bin_codes
from hushtune.pipelines.tables.cells.reading import USER
from hushtune.pipelines.tables.cells.schema import Column, parse_schema
from hushtune.pipelines.tables.evaluation import comparison, holdout_figures
from hushtune.pipelines.tables.marginals.measurements import Measurement, MeasurementSet, estimate_row_count
from hushtune.pipelines.tables.marginals.releases import HOLDOUT_PREFIX
from hushtune.pipelines.tables.recipes.aim import holdout, private
from hushtune.privacy.accounting import compute_epsilon
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.gaussian import spending
from hushtune.privacy.noise import Noise

SORTED = parse_schema(dict(sorted(SCHEMA.items())))
HELD = {"data.holdout": 0.25}


def test_no_value_of_the_test_file_that_the_release_lacks_is_published(table, command):
    rows = [row | {"name": f"Private Person{number}"} for number, row in enumerate(stays(3000))]
    test = [row | {"name": f"Tested Person{number % 22}"} for number, row in enumerate(stays(500, 9))]
    test[0]["age"], test[1]["age"] = "987654", "-876543"
    test[2]["ward"] = "Tested ward"
    write_csv(table.root / "private/rows.csv", rows)
    write_csv(table.root / "data/test.csv", test)
    table.set({"data.schema": None, "data.public_test": "data/test.csv", "marginals.method": "independent"})
    printed = command("run", "--spend")
    published = printed.encode() + b"".join(p.read_bytes() for p in (table.root / "out").rglob("*.*"))
    # Those digits may also occur within a hash or a long fraction.
    assert not re.search(rb"Tested|(?<![\w.])(987,?654|876,?543)\b", published)
    assert table.json("out/metrics.json")["numbers"]["age"]["real"]["beyond_bounds"] > 0


@pytest.mark.parametrize(("others", "is_described"), [(1, False), (9, False), (10, True)])
def test_no_mean_gives_away_a_few_values_among_many_that_are_alike(others, is_described):
    real = ["0"] * 499 + [str(987654 + number) for number in range(others)]
    found = comparison.compare_statistics(["1", "2"], real, Column(type="integer", min=0, max=10))
    assert (found is not None) == is_described


def test_a_run_with_a_holdout_reports_its_error_and_auc_within_epsilon(table, command):
    write_csv(table.root / "private/rows.csv", stays(8000))
    table.set(HELD)
    printed = command("run", "--spend")
    held = table.json("out/metrics.json")["holdout"]
    assert spent() == 2 and f"{held['error']:.3f}" in printed
    assert [e["name"] for e in table.json("out/releases/marginals.json")["events"]] == [
        "marginals",
        "holdout",
    ]
    assert held["noisy_rows"] == pytest.approx(2000, abs=200)
    assert estimate_row_count(released(table).measurements) == pytest.approx(6000, abs=200)
    assert held["error"] < 2 * held["expected"] < 0.3 and len(held["marginals"]) == 7
    # The rule that the rows were made by has an AUC of 0.88.
    assert held["auc"]["value"] == pytest.approx(0.88, abs=0.1)
    assert f"{held['marginals'][-1]['error']:.3f}" in (table.root / "out/report.html").read_text()
    assert hushtune.plan(overrides={"data.holdout": None}).epsilon == 2


@pytest.mark.parametrize("changes", [HELD, HELD | {"data.schema": None}])
@pytest.mark.parametrize("priced", [private.calibrate_release_events, private.calibrate_batch_events])
def test_the_holdout_is_paid_from_the_plans_epsilon(changes, priced):
    events = [event for some in priced(settings_with(changes)).values() for event in some]
    assert events[-1].name == "holdout" and 0.99 < compute_epsilon(events, 1e-6, 1) <= 1


def test_a_holdout_is_refused_across_sites(table, command):
    table.set(ACROSS_SITES | HELD)
    assert "data.holdout" in command("plan", status=2)


def test_a_user_is_held_out_whole_whoever_else_is_there():
    rows = [row | {USER: f"u{number % 400}"} for number, row in enumerate(stays(2000))]
    kept, held = ({row[USER] for row in part} for part in holdout.split_rows(rows, 0.25))
    assert kept.isdisjoint(held) and 70 < len(held) < 130
    assert {row[USER] for row in holdout.split_rows(rows[200:400], 0.25)[1]} == held - {
        f"u{n}" for n in range(200)
    }


def test_equal_records_are_parted_and_one_more_changes_one_side_by_one():
    sizes = np.array([list(map(len, holdout.split_rows([{"a": "1"}] * n, 0.25))) for n in range(200)])
    assert 30 < sizes[-1, 1] < 70 and np.all(np.abs(np.diff(sizes, axis=0)).sum(axis=1) == 1)


def test_held_out_units_reach_neither_the_schema_nor_the_marginals():
    rows = [row | {USER: str(number)} for number, row in enumerate(stays(4000))]
    for row in holdout.split_rows(rows, 0.25)[1]:
        row["ward"] = "held"
    settings = settings_with(HELD | {"data.schema": None, "privacy.epsilon": 4})

    def estimate(noise):
        return private.release_schema(ReleaseJob(settings, {}, noise, rows))

    document = array_to_json(
        spending(private.calibrate_release_events(settings)["schema"], Noise(), estimate)["schema"]
    )
    assert document["ward"]["values"] == ["east", "west"]


def test_a_user_moves_each_of_the_holdouts_sums_by_at_most_its_sensitivity(monkeypatch):
    sums, add_noise = [], Allowance.add_noise

    def recording(self, total, l2_sensitivity, share):
        sums.append((total, l2_sensitivity))
        return add_noise(self, total, l2_sensitivity, share)

    monkeypatch.setattr(Allowance, "add_noise", recording)
    exact = private.count_marginals(stays(5000), SORTED)
    measured = [Measurement(clique, exact[clique], 1.0) for clique in [(0, 2), (1,), (3,)]]
    for extra in ([], stays(1, 5) * 50):
        units = np.minimum(np.arange(500 + len(extra)), 500)
        held = holdout.Holdout(compute_bin_codes(stays(500, 1) + extra, SORTED), units, SORTED, allowance())
        held.count_first(settings_with(HELD), measured)
    for (without, bound), (within, _) in zip(sums[:2], sums[2:], strict=True):
        assert np.linalg.norm(within - without) == pytest.approx(bound)


def test_the_error_stands_out_only_where_the_synthetic_rows_are_wrong():
    exact = private.count_marginals(stays(5000), SORTED)
    held = holdout.Holdout(compute_bin_codes(stays(2000, 1), SORTED), np.arange(2000), SORTED, allowance(3))
    found = held.count_first(settings_with(HELD), [Measurement((n,), exact[n,], 1.0) for n in range(4)])
    found.facts["schema"] = list(SORTED)
    unrelated = [row | {"ill": other["ill"]} for row, other in zip(stays(5000), stays(5000, 2), strict=True)]
    right = holdout_figures.compare_with_holdout(found, exact, 5000)
    wrong = holdout_figures.compare_with_holdout(found, private.count_marginals(unrelated, SORTED), 5000)
    assert right["error"] == pytest.approx(right["expected"], rel=0.5)
    assert [m["columns"] for m in wrong["marginals"] if m["error"] > 4 * m["expected"]] == [["age", "ill"]]
    # A model of single columns cannot predict.
    assert right["auc"]["interval"][0] < 0.5 < right["auc"]["interval"][1]


def test_the_aucs_interval_covers_the_truth_and_noise_alone_gives_none():
    counts, rng = np.array([[[900, 100], [300, 700]]], float), np.random.default_rng(0)
    truth = (700 * 900 + (100 * 900 + 700 * 300) / 2) / (800 * 1200)
    found = [holdout_figures.estimate_auc(rng.normal(rng.poisson(counts), 30), 30) for _ in range(200)]
    assert 0.9 <= np.mean([low < truth < high for low, high in (each["interval"] for each in found)]) < 1
    assert holdout_figures.estimate_auc(counts, 300) is None


def test_a_batchs_held_out_rows_join_the_earlier_ones_in_the_wider_schema():
    series = Series(ESTIMATED | HELD).add(patients(4000, "2026-01-01", wards=["oncology"]))
    held = MeasurementSet.from_arrays(series.arrays, HOLDOUT_PREFIX)
    assert held.facts["schema"] == series.release.facts["schema"]
    assert series.schema["ward"].values == [*WARDS, "oncology"]
    wards = next(m.counts for m in held.measurements if m.clique == (1,))
    assert list(wards) == pytest.approx([417, 417, 417, 1000], abs=120)
    assert np.sum(held.facts["scores"]["counts"]) == pytest.approx(2250, abs=300)
