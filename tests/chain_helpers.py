"""A small table with ids, and what a test of batches or schedules reads off its vault."""

import random

from helpers import NAME
from table_helpers import SCHEMA, stays, write_csv

import hushtune
from hushtune import cli
from hushtune.privacy.boundary import snapshots, vault

RUN = ("run", "--until", "marginals")
NEW_ONLY = ("approve", "--refresh", "--new-only")
EVERY_RUN = ("approve", "--standing", "--every", "0")
_QUICK = {
    "marginals.method": "independent",
    "data.schema": SCHEMA | {"cost": {"type": "integer", "min": 0, "max": 10**6, "bins": 4}},
}


def people(start, end):
    """Return one row for each id in the range. The cost makes nearly every row unlike the others."""
    rows = stays(end)[start:]
    return [
        {"id": f"{number:05}", **row, "cost": str(random.Random(number).randrange(10**6))}
        for number, row in enumerate(rows, start)
    ]


def save(site, rows):
    """Write the rows as the site's private file."""
    return write_csv(site.root / "private/rows.csv", rows)


def start_toy(site, rows, unit="user", spend=True):
    """Point the `toy` fixture at these rows, with `id` as the key of its units."""
    site.set({"data.private": "private/rows.csv", "data.fields": [*SCHEMA, "cost"]})
    site.set({"privacy.unit": unit, f"data.{unit}_column": "id"})
    save(site, rows)
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5, unit=unit)
    if spend:
        hushtune.run(until="mean", spend=True)
    return site


def start(site, rows, unit="user", spend=True):
    """Point the `table` fixture at these rows, with `id` as the key of its units."""
    site.set(_QUICK | {"privacy.unit": unit, f"data.{unit}_column": "id"})
    save(site, rows)
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5, unit=unit)
    if spend:
        hushtune.run(until="marginals", spend=True)
    return site


def paid_ids():
    """Return the ids in each snapshot that was paid for, oldest first."""
    account = vault.require_account(NAME)
    copies = (snapshots.read_verified_records(account, snapshot) for snapshot in snapshots.list_paid(account))
    return [{row.get("") or row["user"] for row in records} for records in copies]


def ids_of(rows):
    return {row["id"] for row in rows}


def observe(capsys, *arguments):
    """Run a command, and return all that a log shows: its exit status, its output and each charge's cost."""
    capsys.readouterr()
    status = cli.main(arguments)
    return status, *capsys.readouterr(), [charge["epsilon"] for charge in hushtune.show_budget(NAME).charges]
