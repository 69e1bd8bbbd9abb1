"""What the synthetic rows keep: tails, rules and conditions, and no value that the noise made up."""

import datetime
from collections import Counter
from functools import partial

import numpy as np
import pytest
from helpers import spent
from ruamel.yaml import YAML
from table_helpers import SCHEMA, allowance, stays, write_csv

from hushtune.base.errors import BadInput
from hushtune.base.formats import read_parquet
from hushtune.base.settings import validate
from hushtune.pipelines.tables import rules
from hushtune.pipelines.tables.cells import kinds
from hushtune.pipelines.tables.cells.coding import assign_bins, decode_bins
from hushtune.pipelines.tables.cells.schema import Column, list_bin_counts, parse_schema
from hushtune.pipelines.tables.estimate import binning
from hushtune.pipelines.tables.estimate.private import estimate_schema
from hushtune.pipelines.tables.evaluation import comparison
from hushtune.pipelines.tables.generation import synthesis
from hushtune.pipelines.tables.generation.fitting import fit_model
from hushtune.pipelines.tables.marginals import tails
from hushtune.pipelines.tables.marginals.measurements import Measurement, MeasurementSet
from hushtune.pipelines.tables.recipes.aim import algorithm, private
from hushtune.pipelines.tables.settings import Rows
from hushtune.privacy.mechanisms.marginals import NoisyMarginals


def gains(rng, count=30_000):
    """Mostly 0, with a spike, and with half of the sum in 150 rows."""
    return rng.permutation(
        [*[0] * (count - 2150), *rng.integers(1000, 9000, 1500), *[7688] * 500, *[99_999] * 150]
    )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("seed", range(3))
def test_an_estimate_keeps_a_thin_tail_and_a_spike_and_makes_up_neither(seed, sign):
    rng = np.random.default_rng(seed)
    amounts, ages = sign * gains(rng), rng.integers(18, 90, 30_000)
    rows = [{"gain": str(gain), "age": str(age)} for gain, age in zip(amounts, ages, strict=True)]
    schema = estimate_schema(rows, ["gain", "age"], 16, allowance(9, seed, 5e-7))
    again = np.array(
        decode_bins(assign_bins([row["gain"] for row in rows], schema["gain"]), schema["gain"], rng)
    )
    assert again.mean() == pytest.approx(amounts.mean(), rel=0.1) and (again == sign * 7688).sum() >= 500
    assert 16 <= schema["age"].min < schema["age"].max < 100 and not schema["age"].missing


def estimate_of(amounts, seed):
    """Beside five other columns, with the noise that a schema gets at epsilon 2."""
    others = np.random.default_rng(seed).integers(18, 90, (5, len(amounts)))
    rows = [dict(zip("abcdef", map(str, row), strict=True)) for row in zip(amounts, *others, strict=True)]
    return estimate_schema(rows, list("abcdef"), 16, allowance(5, seed, 4e-7))["a"]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("seed", range(4))
def test_an_amount_that_is_nearly_always_zero_keeps_the_rest(seed, sign):
    amounts = [*[0] * 2890, *range(sign * 1500, sign * 1610, sign)]
    column = estimate_of(amounts, seed)
    again = np.abs(
        decode_bins(assign_bins(list(map(str, amounts)), column), column, np.random.default_rng(0))
    )
    assert column.type == "integer" and (again == 0).sum() == 2890 and 1500 < again.max() < 4096
    near, far = sorted([abs(column.min), abs(column.max)])
    # Three spare bins may each double the far bound.
    assert near == 0 and 1500 < far < 8 * 4096


class Opened(Exception):
    """It ends AIM after its first round."""


def first_round_on(amounts, seed):
    """The column's schema, and its counts from a release at epsilon 2 beside ten other columns."""
    column = estimate_of(amounts, seed)
    schema = {"a": column} | dict.fromkeys("bcdefghijk", Column(type="category", values=[0]))
    rows = [dict.fromkeys(schema, "0") | {"a": str(amount)} for amount in amounts]
    table = NoisyMarginals(private.count_marginals(rows, schema), allowance(2.5, seed))

    def rounds(draw):
        raise Opened(MeasurementSet.from_arrays(draw()).measurements)

    with pytest.raises(Opened) as opened:
        algorithm.run_aim(
            table,
            list_bin_counts(schema),
            {},
            8,
            rounds,
            partial(tails.choose_column_to_recount, list(schema.values())),
        )
    return column, tails.estimate_one_way(opened.value.args[0], 0, list_bin_counts(schema))


@pytest.mark.parametrize(("far", "least", "most"), [(22, 6, 8), (0, 0, 0)])
def test_a_small_table_keeps_a_tail_too_thin_for_its_schema_and_makes_up_none(far, least, most):
    amounts = [*[0] * 4500, *range(2000, 8000, 12), *[40_000] * far]
    found = (first_round_on(amounts, seed) for seed in range(8))
    ends = [
        column.cuts[1:][~tails.find_empty_bins(column, counts)[: column.value_bins]]
        for column, counts in found
    ]
    assert least <= sum(each.max() > 16_384 for each in ends) <= most


def test_spare_bins_fit_in_the_limit_and_go_only_to_a_skewed_column_of_a_small_table():
    skewed = [*[0] * 2700, *range(1100, 2000, 3)]
    assert estimate_of(skewed, 0).value_bins <= 16 and estimate_of(skewed, 0).max > 8000
    assert estimate_of(skewed * 12, 0).max < 2048 and estimate_of(list(range(1000, 2000)) * 3, 0).max < 2048


@pytest.mark.parametrize("count", [300, 450])
def test_a_column_is_not_skewed_because_noise_hides_its_usual_size(count):
    heights = np.random.default_rng(0).integers(130, 250, count).tolist()
    assert max(estimate_of(heights, seed).max for seed in range(20)) < 512


@pytest.mark.parametrize("seed", range(4))
def test_an_amount_that_is_always_zero_gains_no_other_value(seed):
    column = estimate_of([0] * 3000, seed)
    assert set(decode_bins(np.arange(column.size), column, np.random.default_rng(0))) == {0}


@pytest.mark.parametrize("other", ["0.25", "refused"])
def test_a_frequent_value_beside_zero_is_kept(other):
    assert other in map(str, estimate_of([*[0] * 19_700, *[other] * 300], 0).values)


def test_numbers_beyond_a_schemas_limit_do_not_stretch_the_bounds():
    assert estimate_of([*range(20, 90)] * 110 + ["1e30"] * 240, 0).max < 128


def test_columns_of_zeros_do_not_cost_another_column_its_tail():
    gains = [*[0] * 2220, *range(100, 300, 2)] + [*range(101, 300)] * 3 + [9000] * 100
    rows = [{"gain": str(gain)} | dict.fromkeys("abcdefgh", "0") for gain in gains]
    schemas = [estimate_schema(rows, list(rows[0]), 16, allowance(5, seed, 4e-7)) for seed in range(6)]
    assert all(schema["gain"].max >= 9000 for schema in schemas)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_tail_beside_zeros_needs_the_same_evidence_on_either_side(sign):
    def counts(cuts, share):
        low, end = np.array([cuts["a"][:-1], cuts["a"][1:]])
        return [5000.0 * (low == 0) + 45.0 * ((low <= sign * 100) & (sign * 100 < end))]

    start = binning.build_initial_ranges({"0": 5000}, "integer", [0.0])
    cuts = binning.refine_bins(counts, {"a": start}, 16, allowance(10, 0, 4e-7))["a"]
    assert cuts[0] <= sign * 100 < cuts[-1]


def test_a_range_that_passed_the_threshold_stays_though_the_zooms_miss_it():
    def only_zeros(cuts, share):
        return [5000.0 * (np.array(cuts["a"][:-1]) == 0)]

    start = binning.build_initial_ranges({"0": 5000, "11": 200}, "integer", [0.0])
    cuts = binning.refine_bins(only_zeros, {"a": start}, 16, allowance(5, 0, 4e-7))["a"]
    assert cuts[0] == 0 and 1024 < cuts[-1] <= 2048


def test_a_count_that_noise_could_give_adds_no_decimal_places():
    counts = np.zeros(kinds.KINDS)
    counts[kinds.WHOLE], counts[kinds.classify_text("0.1234")] = 5000, 220
    assert [kinds.draft_column(counts, sigma, None).get("places") for sigma in (50, 10)] == [None, 4]


def test_only_a_mean_that_far_bins_sway_is_counted_again():
    columns = [Column(type="integer", min=0, max=top, edges=[10, 20]) for top in (10**5, 30)]
    counts = [Measurement((n,), np.array([9000.0, 9000, 50]), 30) for n in range(2)]
    assert tails.choose_column_to_recount(columns, counts) == 0
    assert tails.choose_column_to_recount(columns[1:], [Measurement((0,), counts[1].counts, 30)]) is None


@pytest.mark.parametrize(("far", "again"), [(10, None), (50, 0), (150, None)])
def test_a_far_bin_is_counted_until_it_is_plainly_empty_or_plainly_not(far, again):
    column = Column(type="integer", min=0, max=10**4, edges=[100, 200])
    assert (
        tails.choose_column_to_recount([column], [Measurement((0,), np.array([2000.0, 2000, far]), 30)] * 2)
        == again
    )


def model_of(document, *measured):
    return fit_model(MeasurementSet(list(measured), {"schema": document}), 300)


def test_noise_fills_no_bin_for_missing_other_or_far_values():
    document = {
        "gain": {"type": "integer", "min": 0, "max": 10**6, "edges": [100, 1000], "missing": True},
        "ward": {"type": "category", "values": ["east"], "other": "else", "missing": True},
    }
    counts = np.array([3000.0, 2000, 15, 25]), np.array([4900.0, 25, 100])
    drawn = synthesis.sample_rows(
        model_of(document, *(Measurement((n,), counts[n], 10) for n in (0, 1))), 5000, 0
    )
    assert None not in drawn["gain"] and max(drawn["gain"]) < 1000
    assert "else" not in drawn["ward"] and 70 < drawn["ward"].count(None) < 130


@pytest.fixture(scope="module")
def model():
    """Noise has blurred a grade that follows from the school, and nothing else is related."""
    document = {
        "school": {"type": "category", "values": ["none", "some"]},
        "grade": {"type": "category", "values": [1, 2]},
        "age": {"type": "integer", "min": 0, "max": 99, "bins": 2},
        "total": {"type": "decimal", "min": 0, "max": 200, "bins": 1},
        "day": {"type": "date", "min": "2024-01-01", "max": "2024-12-31", "bins": 2},
    }
    return model_of(document, Measurement((0, 1), np.array([450.0, 50, 50, 450]), 1))


def rows_of(model, **settings):
    wanted = validate(Rows, settings)
    columns = synthesis.sample_rows(model, 2000, 0, wanted.rules or (), wanted.given)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def test_every_row_keeps_the_rules(model):
    stated = [
        {"never": {"age": {"max": 17}, "school": ["Some"]}},
        {"column": "grade", "follows": "school"},
        {"column": "total", "sum_of": ["age", "grade"]},
    ]
    rows = rows_of(model, rules=stated)
    assert len(rows) == 2000 and all(row["total"] == row["age"] + row["grade"] for row in rows)
    assert {(row["school"], row["grade"]) for row in rows} == {("none", 1), ("some", 2)}
    assert [min(r["age"] for r in rows if r["school"] == school) for school in ("none", "some")] == [0, 18]
    turned = rows_of(model, rules=[{"column": "school", "follows": ["grade"], "by": {1: "some", 2: "none"}}])
    assert {(row["school"], row["grade"]) for row in turned} == {("none", 2), ("some", 1)}


def test_given_some_columns_the_others_follow_the_model(model):
    rows = rows_of(model, given={"school": "some", "age": 71, "day": {"min": datetime.date(2024, 12, 1)}})
    assert {(row["school"], row["age"], row["day"].month) for row in rows} == {("some", 71, 12)}
    assert Counter(row["grade"] for row in rows)[2] / 2000 == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"given": {"school": "much"}}, "no rows whose 'school'"),
        ({"given": {"age": 500}}, "no rows whose 'age'"),
        ({"given": {"grade": 1}, "rules": [{"never": {"grade": 1}}]}, "Almost none"),
        ({"rules": [{"column": "age"}]}, "A rule is"),
        ({"rules": [{"column": "age", "follows": "age"}]}, "from itself"),
        ({"rules": [{"never": {"age": {"least": 3}}}]}, "min, max or both"),
    ],
)
def test_what_cannot_be_drawn_is_refused(model, settings, message):
    with pytest.raises(BadInput, match=message):
        rows_of(model, **settings)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"never": {"agee": 3}}, "Did you mean 'age'"),
        ({"never": {"age": "old"}}, "cannot be compared"),
        ({"never": {"ward": {"min": 2}}}, "cannot be compared"),
        ({"column": "age", "sum_of": ["ward"]}, "must hold numbers"),
    ],
)
def test_a_rule_must_fit_the_columns(rule, message):
    with pytest.raises(BadInput, match=message):
        rules.check_rules(validate(Rows, {"rules": [rule]}).rules, {}, parse_schema(SCHEMA))


def test_rules_in_the_schemas_file_are_free(table, command):
    def save(*stated):
        YAML().dump(SCHEMA | {"rules": list(stated)}, table.root / "schema.yaml")

    save({"never": {"ward": "north"}})
    table.set({"data.schema": "schema.yaml", "marginals.method": "independent"})
    assert "'ward'" in command("run", "--spend", status=2) and spent() == 0
    save()
    command("approve")
    command("run")
    save({"never": {"ward": "east", "ill": "yes"}})
    command("run")
    pairs = {(row["ward"], row["ill"]) for row in read_parquet(table.root / "out/rows.parquet")}
    assert ("east", "no") in pairs and ("east", "yes") not in pairs and spent() == 2
    assert "rows.given" in command("run", "--set", "rows.given={coin: 1}") and spent() == 2


def test_the_report_shows_a_tail_that_the_bounds_cut_off(table, command):
    test = [row | {"age": "9000" if number < 9 else row["age"]} for number, row in enumerate(stays(500, 9))]
    write_csv(table.root / "data/test.csv", [row | {"age": str(int(row["age"]) + 30)} for row in test])
    table.set({"data.public_test": "data/test.csv", "marginals.method": "independent"})
    printed = command("run", "--spend", "--allow", "public-input", "--reason", "made up")
    metrics = table.json("out/metrics.json")
    assert metrics["drifted"] == ["age"] and "'age'" in printed
    assert metrics["numbers"]["age"]["real"]["beyond_bounds"] == pytest.approx(0.5, abs=0.1)
    assert metrics["real_auc"] > 0.75 > metrics["auc"]
    assert "over 79" in (table.root / "out/report.html").read_text()


def test_a_comparison_shows_what_the_release_lacks_without_naming_it():
    numbers = comparison.bin_both_sides(
        ["1", "2", ""], ["1", "500"], Column(type="integer", min=0, max=9, bins=1)
    )
    assert numbers.labels[numbers.synthetic[-1]] == comparison.MISSING
    assert [numbers.labels[code] for code in numbers.real] == ["0 to 9", "over 9"]
    words = comparison.bin_both_sides(["a"], ["A", "rare", "?"], Column(type="category", values=["a"]))
    assert [words.labels[code] for code in words.real] == ["a", comparison.UNLISTED, comparison.MISSING]


def test_real_values_settle_the_bins_of_a_distance():
    column = Column(type="integer", min=0, max=9, bins=1)
    synthetic, real = comparison.encode_in_real_bins(["1", "5", ""], ["1", "500", ""], column)
    assert list(synthetic == real) == [True, False, True]


def test_a_rule_waits_for_the_rules_that_it_reads(model):
    stated = [{"column": "total", "sum_of": ["age", "grade"]}, {"column": "grade", "follows": "school"}]
    assert all(row["total"] == row["age"] + row["grade"] for row in rows_of(model, rules=stated))
    for more, message in (
        ({"column": "school", "follows": "total"}, "from itself"),
        (stated[1], "Two rules"),
    ):
        with pytest.raises(BadInput, match=message):
            rows_of(model, rules=[*stated, more])


def test_a_condition_may_be_far_narrower_than_a_bin_and_keeps_codes_apart():
    document = {
        "pay": {"type": "integer", "min": 0, "max": 10**9 - 1, "bins": 2},
        "code": {"type": "category", "values": ["01", "1"]},
    }
    wide, edge = model_of(document, Measurement((0,), np.array([500.0, 500]), 1)), 5 * 10**8
    rows = rows_of(wide, given={"pay": [5, 7], "code": "01"})
    assert {(row["pay"], row["code"]) for row in rows} == {(5, "01"), (7, "01")}
    counts = Counter(row["pay"] for row in rows_of(wide, given={"pay": {"min": edge - 1.5, "max": edge + 2}}))
    assert sorted(counts) == list(range(edge - 1, edge + 3)) and min(counts.values()) > 400


def drawn_from(column, counts, given=None):
    model = model_of({"x": column}, Measurement((0,), np.array(counts, float), 1))
    return synthesis.sample_rows(model, 20_000, 0, given=given)["x"]


AGES = {"type": "integer", "min": 48, "max": 127, "edges": [56, 64], "missing": True}


@pytest.mark.parametrize(
    ("column", "counts", "unit"),
    [
        (AGES, [500, 400, 250, 100], 1),
        ({"type": "integer", "min": -127, "max": -48, "edges": [-63, -55]}, [250, 400, 500], -1),
        (
            {"type": "decimal", "places": 1, "min": 4.8, "max": 12.7, "edges": [5.6, 6.4]},
            [500, 400, 250],
            0.1,
        ),
        (AGES | {"edges": [55, 63, 64]}, [500, 400, 900, 250, 100], 1),
    ],
)
def test_values_thin_out_within_a_wide_end_bin(column, counts, unit):
    ages = np.rint([value / unit for value in drawn_from(column, counts) if value is not None])
    old = ages[ages >= 64]
    assert len(old) / 20_000 == pytest.approx(250 / sum(counts), abs=0.01)
    assert 67 < old.mean() < 71 and 0 < np.mean(old > 90) < 0.03


def test_an_end_bin_that_is_dense_or_far_stays_even():
    dense = drawn_from(AGES, [500, 400, 3000, 0])
    far = drawn_from(AGES | {"min": 0, "edges": [1, 56, 64]}, [20_000, 500, 400, 250, 0])
    for ages in (dense, far):
        assert np.mean([age for age in ages if age >= 64]) == pytest.approx(95.5, abs=3)


def test_a_condition_within_a_wide_end_bin_follows_its_taper():
    over_60, over_110 = (np.array(drawn_from(AGES, [500, 400, 250, 0], {"x": {"min": m}})) for m in (60, 110))
    assert over_60.min() == 60 and np.mean(over_60 >= 64) == pytest.approx(250 / 450, abs=0.02)
    assert np.mean(over_60 > 90) < 0.02 and set(over_110) == set(range(110, 128))
