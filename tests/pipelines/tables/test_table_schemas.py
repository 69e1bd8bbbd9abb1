"""Reading a table, its schema, the rule for values outside it, and estimating one."""

import datetime
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from table_helpers import allowance, stays, write_csv

from hushtune.base.errors import BadInput
from hushtune.pipelines.tables.cells.coding import decode_bins, encode_rows, list_bin_names
from hushtune.pipelines.tables.cells.reading import read_table
from hushtune.pipelines.tables.cells.schema import dump_schema, parse_schema
from hushtune.pipelines.tables.cells.values import cell_to_text
from hushtune.pipelines.tables.estimate.private import estimate_schema

KINDS = {
    "integer": {"type": "integer", "min": -5, "max": 14, "bins": 4, "missing": True},
    "decimal": {"type": "decimal", "min": 0, "max": 1, "places": 2, "edges": [0.01, 0.29]},
    "date": {"type": "date", "min": "2020-01-01", "max": "2020-12-31", "bins": 2, "format": "%d/%m/%Y"},
    "category": {"type": "category", "values": ["Male", 1, True, "250.10", "250.1"], "missing": True},
    "open": {"type": "category", "values": ["a"], "other": "rest", "missing": True},
}


@pytest.mark.parametrize(
    ("kind", "text", "name"),
    [
        ("integer", "-900", "-5 to -1"),
        ("integer", "1e300", "10 to 14"),
        ("integer", "4.6", "5 to 9"),
        ("integer", "many", "(missing)"),
        ("integer", "inf", "(missing)"),
        ("decimal", "0", "0.0"),
        ("decimal", "0,29", "0.29 to 1.0"),
        ("date", "01/12/2020", "2020-07-02 to 2020-12-31"),
        ("date", "1999-01-12T10:00", "2020-01-01 to 2020-07-01"),
        ("category", "male", "Male"),
        ("category", "\uff4dale.", "Male"),
        ("category", "1.0", "1"),
        ("category", "TRUE", "true"),
        ("category", "250.1", "250.1"),
        ("category", "Female", "(missing)"),
        ("open", "b", "rest"),
        ("open", "", "(missing)"),
    ],
)
def test_the_rule_for_a_value(kind, text, name):
    schema = parse_schema({"x": KINDS[kind]})
    assert list_bin_names(schema["x"])[encode_rows([{"x": text}], schema)[0, 0]] == name


@given(st.lists(st.text(max_size=6) | st.floats().map(str), min_size=5, max_size=5))
def test_any_record_gets_valid_bins_whoever_is_beside_it(texts):
    schema, row = parse_schema(KINDS), dict(zip(KINDS, texts, strict=True))
    alone, second = (
        encode_rows([row], schema)[:, 0],
        encode_rows([dict.fromkeys(KINDS, "?"), row], schema)[:, 1],
    )
    assert list(alone) == list(second) and all(
        0 <= n < c.size for n, c in zip(alone, schema.values(), strict=True)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_decoded_value_falls_in_its_bin(kind):
    (column,) = (schema := parse_schema({"x": KINDS[kind]})).values()
    codes = np.arange(500) % column.size
    values = decode_bins(codes, column, np.random.default_rng(0))
    assert list(encode_rows([{"x": cell_to_text(value)} for value in values], schema)[0]) == list(codes)


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ({"type": "integer", "min": 0}, "needs min and max"),
        ({"type": "integer", "min": 3, "max": 2}, "must rise"),
        ({"type": "integer", "min": 0, "max": 5, "edges": [7]}, "must rise"),
        ({"type": "integer", "min": 0.5, "max": 5}, "decimal places"),
        ({"type": "integer", "min": 0, "max": 5, "values": [1]}, "takes no values"),
        ({"type": "decimal", "min": 0, "max": float("inf")}, "not a number"),
        ({"type": "date", "min": "1/2/2020", "max": "2021-01-01"}, "not a date"),
        ({"type": "category", "values": [1, "1"]}, "twice"),
        ({"type": "category", "values": ["a", None]}, "missing: true"),
        ({"type": "category", "value": ["a"]}, "Did you mean values"),
        ({"type": "text"}, "'category', 'integer'"),
        ("integer", "keys and values"),
    ],
)
def test_a_bad_schema_names_the_column_and_the_cause(column, cause):
    with pytest.raises(BadInput, match=f"column 'x'.*{cause}"):
        parse_schema({"x": column})


def test_every_container_gives_the_same_rows(tmp_path):
    typed = [{"n": 3, "x": 1.5, "day": datetime.date(2020, 1, 2), "ok": True, "who": None}] * 2
    pq.write_table(pa.Table.from_pylist(typed), tmp_path / "a.parquet")
    write_jsonl(tmp_path / "b.jsonl", [row | {"day": "2020-01-02", "n": 3.0} for row in typed])
    (tmp_path / "c.csv").write_text("Stays\n\nn;x;day;ok;who\n" + " 3;1.5;2020-01-02;true;\n" * 2)
    expected = [{"n": "3", "x": "1.5", "day": "2020-01-02", "ok": "true", "who": ""}] * 2
    assert all(read_table(file, None) == expected for file in tmp_path.iterdir())
    assert read_table(tmp_path / "c.csv", ["Day"]) == [{"Day": "2020-01-02"}] * 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": 1}\n{"a": 1, "Ann Lee": 2}\n', "differ in their columns"),
        ('{"a": ["Ann Lee"], "b": 1}\n', "holds a list"),
        ("a,b\n", "no rows"),
    ],
)
def test_without_a_schema_no_record_can_become_a_name(tmp_path, content, cause):
    (tmp_path / "rows").write_text(content)
    with pytest.raises(BadInput, match=cause) as error:
        read_table(tmp_path / "rows", None)
    assert "Ann" not in str(error.value.for_logs())


def test_the_user_column_is_never_a_column_of_the_table(tmp_path):
    file = write_csv(tmp_path / "rows.csv", [row | {"User ID": "7.0"} for row in stays(2)])
    assert list(read_table(file, None, leave_out=["user_id"])[0]) == ["age", "ward", "coin", "ill"]
    assert list(read_table(file, None, leave_out=["user_id", "Coin"])[0]) == ["age", "ward", "ill"]
    assert read_table(file, ["age"], "user_id")[0][""] == "7"


def test_an_estimate_finds_types_values_and_bounds_and_nothing_rare():
    rng = random.Random(0)
    rows = [
        {
            "year": str(rng.randrange(1990, 2021)),
            "gain": str(rng.randrange(1000, 9000)) if rng.random() < 0.2 else "0",
            "depth": f"{rng.uniform(-3, -1):.3f}" if rng.random() < 0.8 else "NA",
            "day": str(datetime.date(2021, 1, 1) + datetime.timedelta(rng.randrange(365))),
            "zip": rng.choice(["00501", "90210"]),
            "name": f"person {number}",
            "blank": "",
        }
        for number in range(8000)
    ]
    rows[0] |= {"zip": "Planted", "gain": "987654321", "day": "1066-10-14"}
    found = dump_schema(estimate_schema(rows, list(rows[0]), 8, budget := allowance(4, threshold_delta=1e-6)))
    assert budget.left < 1e-9 and "Planted" not in json.dumps(found)
    assert 1985 <= found["year"]["min"] <= 1992 and 2018 <= found["year"]["max"] <= 2025
    assert (found["gain"]["min"], found["gain"]["edges"][0]) == (0, 1)
    # The last three bins are spare.
    assert 7000 < (end := found["gain"]["edges"][-3]) < 17000 and found["gain"]["max"] == 8 * end - 1
    assert (found["depth"]["places"], found["depth"]["missing"]) == (3, True) and found["depth"]["min"] > -3.3
    assert "2020-11" < found["day"]["min"] < "2021-02" and "missing" not in found["day"]
    assert found["zip"] == {"type": "category", "values": ["00501", "90210"]}
    assert found["name"] == {"type": "category", "other": "(other)"}
    assert found["blank"]["missing"] and "values" not in found["blank"]


def test_an_estimate_that_is_no_valid_column_does_not_fail():
    found = estimate_schema([{"x": "a"}, {"x": "a "}] * 500, ["x"], 4, allowance(threshold_delta=1e-6))
    assert dump_schema(found) == {"x": {"type": "category", "other": "(other)"}}


def test_a_header_is_found_past_an_unnamed_column_and_may_hold_a_number(tmp_path):
    (file := tmp_path / "rows.csv").write_text(",diagnosis\nAnn Lee,flu\nBo Wu,cold\n")
    assert read_table(file, None) == [{"diagnosis": "flu"}, {"diagnosis": "cold"}]
    file.write_text("2024,smoker\n30,no\n50,smoker\n")
    assert len(read_table(file, None)) == 2


cells = st.text(max_size=4) | st.floats().map(str) | st.integers().map(str) | st.dates().map(str)


@given(st.lists(cells, min_size=1, max_size=3), st.sampled_from([1, 30, 400]), st.sampled_from([0.1, 3, 300]))
def test_an_estimate_is_a_valid_schema_for_any_cells(texts, copies, multiplier):
    rows = [{"x": cell_to_text(text)} for text in texts] * copies
    schema = estimate_schema(rows, ["x"], 4, allowance(multiplier, threshold_delta=1e-6))
    assert len(decode_bins(encode_rows(rows, schema)[0], schema["x"], np.random.default_rng(0))) == len(rows)
