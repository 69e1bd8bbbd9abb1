"""`data.record_column`: the records' ids stand for the units, and are no part of the table."""

import pytest
from table_helpers import settings_with, stays, write_csv

from hushtune.engine.pipeline import PrivateFile
from hushtune.pipelines.tables.cells.reading import USER, get_column_names
from hushtune.pipelines.tables.ingest import read_private_table


@pytest.mark.parametrize(("unit", "ids"), [("record", ["s0", "s1"]), ("user", ["u", "u"])])
def test_ids_are_read_as_the_units_and_left_out_of_the_table(tmp_path, unit, ids):
    rows = [row | {"Stay No": f"s{number}", "user_id": "u"} for number, row in enumerate(stays(2))]
    settings = settings_with({"data.schema": None, "data.record_column": "stay_no", "privacy.unit": unit})
    read = read_private_table(settings, PrivateFile(write_csv(tmp_path / "rows.csv", rows)))
    assert get_column_names(read) == ["age", "ward", "coin", "ill"]
    assert [row[USER] for row in read] == ids


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"data.record_column": "Coin"}, "data.schema"),
        ({"data.record_column": "ill", "data.schema": None}, "data.target"),
        (
            {"data.record_column": "coin", "data.schema": None, "marginals.workload": [["age", "coin"]]},
            "marginals.workload",
        ),
    ],
)
def test_a_setting_that_would_publish_the_ids_is_refused(table, command, changes, key):
    table.set(changes)
    assert f"{key} lists" in command("plan", status=2)
