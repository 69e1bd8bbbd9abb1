"""A table's cells keep what they mean, however they are spelt. A doubt is refused before a charge."""

import csv
import datetime
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import spent
from savers import delimited, saved, workbook
from table_helpers import ACROSS_SITES, allowance, stays, write_csv

import hushtune
from hushtune import BadInput
from hushtune.base.records import hash_records
from hushtune.base.settings import parse_yaml
from hushtune.pipelines.tables.cells.coding import parse_ticks
from hushtune.pipelines.tables.cells.reading import get_column_names, get_typed_cells, read_table
from hushtune.pipelines.tables.cells.schema import dump_schema, parse_schema
from hushtune.pipelines.tables.checks import schema_violations
from hushtune.pipelines.tables.estimate.private import estimate_schema

MONEY = {"type": "decimal", "min": -(10**7), "max": 10**7}
WHOLE = {"type": "integer", "min": 0, "max": 3000}
KILOS = {"type": "decimal", "min": 0, "max": 6, "places": 3}
BORN = {"type": "date", "min": "1930-01-01", "max": "2005-12-31"}
DAYS = [datetime.date(2023, 1, 1) + datetime.timedelta(n * 7 % 730) for n in range(800)]


def column_of(spec):
    return parse_schema({"x": spec})["x"]


def value_of(text, spec):
    (tick,) = parse_ticks([text], column := column_of(spec))
    return None if tick != tick else column.from_tick(tick)


@pytest.mark.parametrize(
    ("spec", "value", "texts"),
    [
        (
            MONEY,
            1234.5,
            ["1,234.50", "1.234,5", "1 234,50", "1\u202f234.5", "1'234.50", "1234,5", "1,2345E+03"],
        ),
        (
            MONEY,
            1234.5,
            ["$1,234.50", "1.234,50 €", "CHF 1\u2019234.50", "R$ 1.234,50", "1 234,50 zł", "kr. 1234,50"],
        ),
        (MONEY, -12.5, ["\u221212,5", "(12.50)", "-$12.50", "$-12.50", "($12.50)", "12,50-"]),
        (MONEY, 12.5, ["12.5%", "12,5 %", "12.5 kg", "<12.5", "\uff11\uff12.\uff15"]),
        (MONEY, 1234567, ["1.234.567", "12,34,567", "1.234.567,-"]),
        (MONEY | {"locale": "de"}, 1986, ["1.986", "1986"]),
        (
            MONEY | {"missing": [-999]},
            None,
            ["-999.0", "#N/A", "12k", "12B", "1,23,4", "1.2.3", "ALL-12", "1e999"],
        ),
        (WHOLE, 1986, ["1.986", "1,986", "1 986", "1986.0"]),
        (KILOS, 4.143, ["4,143", "4.143"]),
        (BORN, datetime.date(1952, 4, 3), ["03.04.1952", "3. 4. 52", "19520403", "1952/4/3", "1952年4月3日"]),
        (
            BORN,
            datetime.date(1952, 4, 3),
            ["3 April 1952", "Apr 3rd, 1952", "03-Apr-52", "03APR1952", "3 avr. 1952"],
        ),
        (
            BORN,
            datetime.date(1952, 4, 3),
            ["Thursday, April 3, 1952 at 9:15 PM", "3 de abril de 1952", "1952-04-03T23:00Z"],
        ),
        (
            BORN | {"format": "%d/%m/%y"},
            datetime.date(1952, 4, 3),
            ["03/04/52", "03/04/52 10:30", "1952-04-03"],
        ),
        (BORN | {"locale": "en-US"}, datetime.date(2003, 4, 15), ["4/15/03", "04152003"]),
        (BORN | {"format": "excel"}, datetime.date(1952, 4, 3), ["19087", "19087.5"]),
        (BORN | {"locale": "pl"}, datetime.date(1952, 4, 3), ["3 kwietnia 1952", "03/04/1952"]),
        (BORN | {"locale": "en_GB"}, None, ["04/15/1952", "31/02/1952", "April 1952", "19452"]),
        (BORN | {"min": "1900-01-01", "max": "2024-01-01"}, None, ["03/04/1952", "03.04.10"]),
    ],
)
def test_a_spelling(spec, value, texts):
    assert [value_of(text, spec) for text in texts] == [value] * len(texts)


@pytest.mark.parametrize(
    ("spec", "texts", "cause"),
    [
        (MONEY, ["1.986", "950"], "which mark is decimal"),
        (MONEY, ["1.986", "950,50"], "which mark is decimal"),
        (WHOLE, ["1.986", "2.5"], "which mark is decimal"),
        (WHOLE | {"max": 999}, ["1,986", "950"], "which mark is decimal"),
        (MONEY | {"locale": "de"}, ["1.986", "2.5"], "another decimal mark"),
        (MONEY, ["3 kg", "7 lb"], "several units"),
        (MONEY, ["3", ""], "missing: true"),
        (KILOS, ["45%", "80%"], "beyond its min and max"),
        (BORN, ["03/04/1952", "23/04/1952"], "a format, or a locale"),
        ({"type": "category", "values": ["male"], "missing": True}, ["male", "F"], "List them"),
        ({"type": "category", "values": ["male"], "other": "rest"}, ["M", "F"], "none of the values"),
        (MONEY, ["1.986", "2.5", "$3"], None),
        (WHOLE | {"missing": True}, ["1.986", "950", "NULL"], None),
    ],
)
def test_what_a_schema_leaves_in_doubt(spec, texts, cause):
    fault = schema_violations.find_column_fault(
        texts, column := column_of(spec), schema_violations.count_violations(texts, column)
    )
    assert fault is None if cause is None else cause in fault


def test_a_schemas_codes_are_as_written():
    schema = parse_schema(parse_yaml("x: {type: category, values: [02116, 3.10, 3.1, +1, 7, 2.0]}", "it"))
    assert schema["x"].values == ["02116", "3.10", 3.1, "+1", 7, 2.0]


def doubt_of(texts, locale=None):
    return schema_violations.find_ambiguity_without_schema([(text, False) for text in texts], locale, 3)


def estimate_of(cells, locale=None):
    return dump_schema(
        estimate_schema([{"x": c} for c in cells], ["x"], 8, allowance(0.5, threshold_delta=1e-6), locale)
    )["x"]


@pytest.mark.parametrize("form", ["%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y %H:%M", "%Y%m%d", "%d%m%Y", "%b %d, %Y"])
def test_an_estimate_finds_how_dates_are_spelt(form):
    cells = [day.strftime(form) for day in DAYS]
    assert doubt_of(cells) is None
    found = estimate_of(cells)
    assert [value_of(cell, found) for cell in cells] == DAYS


@pytest.mark.parametrize(
    ("spell", "places"),
    [
        (lambda n: f"{n:,.0f}".replace(",", "."), 0),
        (lambda n: f"{n:,.0f}", 0),
        (lambda n: f"${n:,.2f}", 2),
        (lambda n: f"{n:_.1f} €".replace(".", ",").replace("_", "."), 1),
    ],
)
def test_an_estimate_finds_how_numbers_are_spelt(spell, places):
    numbers = [round(random.Random(n).uniform(300, 2400), places) for n in range(800)]
    cells = list(map(spell, numbers))
    assert doubt_of(cells) is None
    found = estimate_of([*cells, *["#N/A"] * 80])
    assert found["missing"] and [value_of(cell, found) for cell in cells] == pytest.approx(numbers)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["10001", "30301", "94103"], [10001, 30301, 94103]),
        (["3.10", "3.9"], ["3.10", "3.9"]),
        (["None", "1", "2"], ["1", "2", "None"]),
        (["NA", "1.0", "2.0"], [1.0, 2.0]),
        (["true", "false"], [False, True]),
    ],
)
def test_a_column_with_a_few_values_keeps_to_them(cells, values):
    found = estimate_of(cells * 200)
    assert repr(found["values"]) == repr(values) and "other" not in found


@pytest.mark.parametrize(
    ("cells", "cause", "locale"),
    [
        ([f"01/{n % 12 + 1:02}/2024" for n in range(99)], "estimate.locale", "en_GB"),
        ([f"{n % 9 + 1},{n + 101}" for n in range(99)], "estimate.locale", "de"),
        ([f"{n % 9 + 1}.{n + 101}" for n in range(99)], "estimate.locale", "de"),
        ([f"23.04.{n}" for n in range(55, 66)], "two digits", None),
    ],
)
def test_what_no_estimate_could_tell(cells, cause, locale):
    assert cause in doubt_of(cells)
    assert locale is None or doubt_of(cells, locale) is None


@pytest.mark.parametrize(
    ("cells", "locale", "cause"),
    [
        (["23/04/2024", "03/04/2024"], "en", "another order than estimate.locale"),
        (["04/23/2024", "03/04/2024"], "de", "another order than estimate.locale"),
        (["23/04/2024"] * 3 + ["04/23/2024"], None, "another order than the rest"),
        (["3,094", "3,09"], "en_GB", "another decimal mark"),
    ],
)
def test_a_locale_or_a_majority_does_not_overrule_the_cells(cells, locale, cause):
    assert cause in doubt_of(cells * 50, locale)


def test_parquets_own_types(tmp_path):
    rng, count = random.Random(0), 900
    table = {
        "zip": [rng.choice(["10001", "30301"]) for _ in range(count)],
        "ok": [rng.random() < 0.5 for _ in range(count)],
        "fever": pa.array([rng.randrange(350, 410) / 10 for _ in range(count)], pa.float32()),
        "dose": [Decimal(rng.randrange(1000, 9000)).scaleb(-3) for _ in range(count)],
    }
    pq.write_table(pa.table(table), tmp_path / "rows")
    rows = read_table(tmp_path / "rows", None, notes_types=True)
    found = estimate_schema(rows, get_column_names(rows), 8, allowance(0.3, threshold_delta=1e-6))
    assert (found["zip"].values, found["ok"].values) == (["10001", "30301"], [False, True])
    assert (found["fever"].places, found["dose"].places) == (1, 3)
    assert schema_violations.find_ambiguity_without_schema(get_typed_cells(rows, "dose"), None, 3) is None
    assert "another decimal mark" in schema_violations.find_ambiguity_without_schema(
        get_typed_cells(rows, "dose"), "de", 3
    )
    assert hash_records(rows) == hash_records(read_table(tmp_path / "rows", None))


def test_a_workbooks_cells_are_what_it_shows(tmp_path):
    def formats(book):
        for cell, form in (("B2", "00000"), ("C2", "0.0%"), ("D2", r"000\-00\-0000")):
            book.active[cell].number_format = form

    cells = [
        ["day", "zip", "rate", "code", "kg"],
        [datetime.datetime(2024, 9, 18), 6520, 0.125, 12345678, "#N/A"],
    ]
    (row,) = read_table(saved(tmp_path, workbook(cells, change=formats)), None)
    assert list(row.values()) == ["2024-09-18", "06520", "12.5%", "012-34-5678", ""]


NIGHTS = [[n % 9 + 1, "ab"[n % 2]] for n in range(20)]
SUM = sum(n for n, _ in NIGHTS)


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ([*NIGHTS, [SUM, "Total"]], 22),
        ([*NIGHTS, [4.7, "Mean:"]], 22),
        ([*NIGHTS, [SUM, ""], [20, "count"]], 22),
        ([[SUM, "All"], *NIGHTS], 2),
        ([*NIGHTS, [3, "Total knee"]], None),
        ([*[[0, "a"]] * 20, *[[1, "a"]] * 3, [3, "b"]], None),
        ([*NIGHTS, [SUM, "Summe Nord"], *NIGHTS, [SUM, "Summe Süd"], *NIGHTS], 22),
        ([[3, "Total"], *NIGHTS, [2, "Total"], *NIGHTS, [5, "Total"]], None),
    ],
)
def test_a_row_of_totals_is_no_record(tmp_path, rows, line):
    path = saved(tmp_path, delimited([["nights", "ward"], *rows]))
    for names in (None, ["nights", "ward"]):
        if line is None:
            assert len(read_table(path, names)) == len(rows)
        else:
            with pytest.raises(BadInput, match=rf"row of totals.*line {line}"):
                read_table(path, names)


def test_many_cells_that_do_not_fit_are_refused_and_a_few_are_told_of(table, command):
    def with_unfit(count):
        write_csv(
            table.root / "private/rows.csv", stays(900) + [row | {"age": "Zxq"} for row in stays(count, 5)]
        )

    with_unfit(90)
    said = command("run", "--spend", status=2)
    assert "[unfit-cells]" in said and "'age'" in said and "Zxq" not in said and spent() == 0
    command("approve", "--allow", "unfit-cells", "--reason", "They are test rows")
    with_unfit(9)
    with pytest.warns(UserWarning, match="'age'"):
        hushtune.plan(refresh=True)


def test_a_run_keeps_signed_codes_and_names_the_columns_that_it_lost(table, command):
    rows = [{"ill": "-2" if n % 2 else "-1.5%", "name": f"p{n}", "site": "=1+1"} for n in range(2000)]
    write_csv(table.root / "private/rows.csv", rows)
    said = command("run", "--spend", "--set", "data.schema=null", "--set", "privacy.epsilon=8")
    assert table.json("out/metrics.json")["lost_columns"] == {"name": "mostly (other)", "site": "constant"}
    assert "'name'" in said and "'site'" in said
    assert "mostly (other)" in (table.root / "out/report.html").read_text()
    with (table.root / "out/rows.csv").open() as file:
        assert {(row["ill"], row["site"]) for row in csv.DictReader(file)} == {
            ("-2", "'=1+1"),
            ("-1.5%", "'=1+1"),
        }


def test_a_release_that_read_codes_as_numbers_replays_and_is_not_bought_again(table, command):
    def with_codes(codes):
        (table.root / "schema.yaml").write_text(
            f"ill: {{type: category, values: ['no', 'yes']}}\ncoin: {{type: category, values: [{codes}]}}"
        )

    table.set({"data.schema": "schema.yaml"})
    with_codes("0, 1")
    command("run", "--spend", "--until", "marginals")
    with_codes("00, 01")
    assert hushtune.plan().epsilon == 0
    assert "data.schema" in command("plan", "--set", "privacy.epsilon=1", status=2)
    with_codes("'00', '01'")
    assert hushtune.plan().epsilon == 2


def test_sites_read_in_the_named_encoding_and_only_once(table, command, monkeypatch):
    for path in (table.root / "private/sites").iterdir():
        path.write_bytes(path.read_text().encode("utf-16"))
    table.set(ACROSS_SITES | {"data.encoding": "utf-16"})
    command("run", "--spend", "--until", "marginals")
    monkeypatch.setattr(
        "hushtune.pipelines.tables.ingest.read_table",
        lambda *given, **more: pytest.fail("it was parsed"),
    )
    assert hushtune.plan().epsilon == 0
