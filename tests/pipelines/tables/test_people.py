"""Columns of people in a table without a schema, and the notice of what may be published."""

import datetime
import random

import pytest
from table_helpers import find_stage, settings_with, stays, write_csv

import hushtune
from hushtune.engine.checks import RecordsCheck
from hushtune.engine.findings import PrivateData
from hushtune.pipelines.tables.cells.reading import USER
from hushtune.pipelines.tables.checks.people import find_people
from hushtune.privacy.boundary.checks import NOTICE, PEOPLE_COLUMN


def word(rng):
    return "".join(rng.choice("bdklmnrst") + rng.choice("aeiou") for _ in range(3)).title()


def visits(name_of, people=40, rows=lambda rng: rng.randint(200, 400), traits=("diagnosis",)):
    rng, table = random.Random(0), []
    for number in range(people):
        person = {"x": name_of(number, rng)} | {trait: rng.choice("ABCD") for trait in traits}
        table += [person | {"pulse": str(rng.randint(50, 99))} for _ in range(rows(rng))]
    return rng.sample(table, len(table))


def diaries():
    """As REDCap exports a repeating form."""
    rng, table = random.Random(0), []
    for record in range(4100, 4120):
        table.append({"x": str(record), "instance": "", "group": rng.choice("ab"), "weight": ""})
        weight = f"{rng.uniform(50, 100):.1f}"
        table += [{"x": str(record), "instance": str(n), "group": "", "weight": weight} for n in range(1, 20)]
    return table


def with_a_regular(name_of, count):
    return [row | {"x": name_of(max(number, count - 1))} for number, row in enumerate(stays(1000))]


PEOPLE = {
    "full names": lambda: visits(lambda n, rng: f"{word(rng)} {word(rng)}"),
    "first names, 300 rows each": lambda: visits(lambda n, rng: word(rng), rows=lambda rng: 300),
    "first names, two traits": lambda: visits(lambda n, rng: word(rng), people=20, traits=("ill", "job")),
    "serial numbers": lambda: visits(lambda n, rng: str(4100 + n)),
    "serials with a prefix": lambda: visits(lambda n, rng: f"P-{n:03}"),
    "long numbers": lambda: visits(lambda n, rng: str(rng.randrange(10**8, 10**9))),
    "hashes with few rows": lambda: visits(
        lambda n, rng: rng.randbytes(16).hex(), people=2000, rows=lambda rng: rng.randint(1, 4)
    ),
    "numbered diaries": diaries,
    "an address twice": lambda: with_a_regular(lambda n: f"p{n}@example.invalid", 2),
    "a regular by name": lambda: with_a_regular(lambda n: f"guest{n}", 10),
    "a regular by number": lambda: with_a_regular(lambda n: str(5000 + n), 150),
}


@pytest.mark.parametrize("case", PEOPLE)
def test_people_are_found_whatever_their_column_is_called(case):
    rows = PEOPLE[case]()
    assert find_people(rows, list(rows[0])).column == "x"


def test_lookups_dates_and_amounts_are_not_taken_for_people():
    rng = random.Random(0)
    schools = [{"education": word(rng), "education_num": str(n)} for n in range(1, 17)]
    wards = [{"ward": f"W{n:02}", "speciality": rng.choice("ABCDE")} for n in range(24)]
    countries = []
    for _ in range(80):
        region = rng.randrange(12)
        names = {"country": word(rng), "iso": word(rng)}
        countries.append(names | {"region": f"r{region}", "continent": f"c{region // 3}"})
    towns = [word(rng) for _ in range(30)]
    postcodes = [{"postcode": str(10115 + n), "town": towns[n // 10]} for n in range(300)]
    days = [datetime.date(2025, 1, 1) + datetime.timedelta(n) for n in range(365)]
    dates = [{"day": str(day), "weekday": f"{day:%a}", "weather": rng.choice("ABC")} for day in days]
    rows = []
    for row in stays(6000):
        for lookup in (schools, wards, countries, postcodes, dates):
            row |= rng.choice(lookup)
        rows.append(row | {"gain": "0" if rng.random() < 0.2 else str(rng.randrange(10**6))})
    assert find_people(rows, list(rows[0])) is None


def test_people_are_refused_until_they_are_the_unit_or_left_out(table, command):
    rows = visits(lambda n, rng: f"{word(rng)} {word(rng)}", rows=lambda rng: 300)
    write_csv(table.root / "private/rows.csv", rows)
    table.set({"data.schema": None, "data.target": "diagnosis"})
    said = hushtune.plan().refusal
    assert all(named in said for named in ("[people-column]", "'x'", "data.user_column"))
    assert not any(row["x"] in said for row in rows)
    table.set({"data.schema": {"diagnosis": {"type": "category", "values": list("ABCD")}}})
    command("approve")


def findings(rows, changes):
    settings = settings_with({"privacy.epsilon": 2} | changes)
    checks, private = (
        find_stage(settings, "ingest").select_checks(RecordsCheck),
        [PrivateData("", None, rows)],
    )
    found = [finding for check in checks for finding in check.run(settings, private, set(rows[0]))]
    return [finding for finding in found if finding.check in (NOTICE, PEOPLE_COLUMN)]


def test_the_operator_is_told_which_values_may_be_published():
    rows = [row | {"town": f"T{n % 7}", "note": f"only {n}"} for n, row in enumerate(stays(3000))]
    (notice,) = findings(rows, {"data.schema": None})
    assert notice.check is NOTICE and "'ward' ('west', 'east')" in notice.text
    assert "'town' (7, such as 'T0', 'T1', 'T2')" in notice.text and "note" not in notice.text
    assert findings(rows, {}) == []


def test_under_the_user_unit_a_value_needs_many_users():
    rows = [row | {"ill": "no", USER: row["x"]} for row in PEOPLE["full names"]()]
    (notice,) = findings(rows, {"data.schema": None, "privacy.unit": "user"})
    assert "'x'" not in notice.text and "'ill' ('no')" in notice.text
